//! The callers that wait for outcomes.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::{
    engine::ticket::{Ticket, Work},
    machine::Input,
    model::{Command, CommandId, DeviceId},
};

#[derive(Default)]
pub struct Waiters(HashMap<CommandId, Awaited>);

struct Awaited {
    device: DeviceId,
    slots: Vec<(Weak<Ticket>, usize)>,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn awaits(&self, id: &CommandId) -> bool {
        self.0.contains_key(id)
    }

    pub fn add(&mut self, command: &Command, work: &Work) {
        let new = || Awaited { device: command.spec.device.clone(), slots: Vec::with_capacity(1) };
        self.0
            .entry(command.id().clone())
            .or_insert_with(new)
            .slots
            .push((Arc::downgrade(&work.ticket), work.slot));
    }

    pub fn finish(&mut self, outcome: &Command) {
        for (ticket, slot) in self.0.remove(outcome.id()).into_iter().flat_map(|awaited| awaited.slots) {
            if let Some(ticket) = ticket.upgrade() {
                ticket.finish(slot, outcome.clone());
            }
        }
    }

    /// Inputs that find any outcome that the log did not tell us of.
    pub fn looks(&self) -> Vec<(DeviceId, Input)> {
        let mut awaited: Vec<_> = self.0.iter().collect();
        awaited.sort_by_key(|(id, _)| *id);
        awaited.into_iter().map(|(id, awaited)| (awaited.device.clone(), Input::Look(id.clone()))).collect()
    }

    pub fn forget_the_gone(&mut self) {
        self.0.retain(|_, awaited| {
            awaited.slots.retain(|(ticket, _)| ticket.strong_count() > 0);
            !awaited.slots.is_empty()
        });
    }
}
