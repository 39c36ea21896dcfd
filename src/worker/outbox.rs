//! Packs reports and device updates into requests, and tracks which the server has saved.

use std::{collections::VecDeque, sync::Arc};

use prost::Message;

use super::{Devices, journal::Record};
use crate::wire::pb::{self, worker_event::Event};

const REQUEST_EVENTS: usize = 2000;
const REQUEST_BYTES: usize = 1 << 20;

pub(super) struct Outgoing {
    pub report: pb::Report,
    /// The record that has nothing more to say once this report is saved.
    pub record: Option<Arc<Record>>,
}

/// Belongs to one stream. While there is none, reports are dropped: the next stream gets a replay.
#[derive(Default)]
pub(super) struct Outbox {
    open: bool,
    waiting: VecDeque<Outgoing>,
    sent_events: u64,
    saved_events: u64,
    /// Records, each with the number of the event that reports it.
    unconfirmed: VecDeque<(u64, Arc<Record>)>,
}

impl Outbox {
    pub fn opened() -> Self {
        Self { open: true, ..Self::default() }
    }

    pub fn push(&mut self, outgoing: Outgoing) {
        if self.open {
            self.waiting.push_back(outgoing);
        }
    }

    /// Sends a report that no record waits on.
    pub fn say(&mut self, report: pb::Report) {
        self.push(Outgoing { report, record: None });
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_saved(&self) -> bool {
        self.waiting.is_empty() && self.saved_events >= self.sent_events
    }

    /// The events of the next request. Device updates go last, so state never overtakes an outcome.
    pub fn take(&mut self, devices: &Devices) -> Vec<pb::WorkerEvent> {
        let mut events = Vec::with_capacity(self.waiting.len().min(REQUEST_EVENTS));
        let mut bytes = 0;
        while events.len() < REQUEST_EVENTS && bytes < REQUEST_BYTES {
            let mut add = |event: Event| {
                let event = pb::WorkerEvent { event: Some(event) };
                bytes += event.encoded_len();
                events.push(event);
            };
            if let Some(Outgoing { report, record }) = self.waiting.pop_front() {
                add(Event::Report(report));
                self.unconfirmed
                    .extend(record.map(|record| (self.sent_events + events.len() as u64, record)));
            } else if let Some(updates) = devices.table().take() {
                updates.into_iter().map(Event::Device).for_each(add);
            } else {
                break;
            }
        }
        self.sent_events += events.len() as u64;
        events
    }

    /// The next record whose report is among the first `saved_events`.
    pub fn next_saved(&mut self, saved_events: u64) -> Option<Arc<Record>> {
        self.saved_events = self.saved_events.max(saved_events);
        self.unconfirmed.pop_front_if(|(number, _)| *number <= saved_events).map(|(_, record)| record)
    }
}
