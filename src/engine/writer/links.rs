//! The worker streams that are attached to this replica, and the devices that wait on them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::{sync::mpsc, time::Instant};

use crate::{
    engine::Outgoing,
    machine::Outlet,
    model::{DeviceId, Instruction, Roster, StreamId, Timestamp},
};

/// A device that is not ready is looked at again after this, doubling to the second figure.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const SLOWEST_LOOK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Links {
    pub outlets: BTreeMap<StreamId, Outlet>,
    /// Devices to decide on again when the settings change.
    pub blocked: BTreeSet<DeviceId>,
    /// Bounded by the worker's capacity, since a stream that stops reading is dropped.
    senders: BTreeMap<StreamId, mpsc::UnboundedSender<Outgoing>>,
    /// Devices that are not ready: when each is next looked at, and the pause before that.
    unready: HashMap<DeviceId, (Instant, Duration)>,
    looks: BTreeSet<(Instant, DeviceId)>,
}

impl Links {
    pub fn attach(&mut self, outlet: Outlet, sender: mpsc::UnboundedSender<Outgoing>) {
        let (worker, stream) = (outlet.witness.worker.clone(), outlet.witness.stream);
        self.senders.insert(stream, sender);
        self.outlets.insert(stream, outlet);
        let of_worker = self.outlets.iter().filter(|(_, outlet)| outlet.witness.worker == worker);
        let older: Vec<_> = of_worker.rev().skip(1).map(|(stream, _)| *stream).collect();
        for stream in older {
            self.close(stream, Outgoing::Replaced);
        }
    }

    pub fn drain(&mut self, stream: StreamId, notice: Outgoing) {
        if let Some((outlet, sender)) = self.outlets.get_mut(&stream).zip(self.senders.get(&stream)) {
            outlet.draining = true;
            outlet.closing |= matches!(notice, Outgoing::Draining);
            let _ = sender.send(notice);
        }
    }

    pub fn detach(&mut self, stream: StreamId) {
        self.outlets.remove(&stream);
        self.senders.remove(&stream);
    }

    pub fn close_replaced(&mut self, roster: Option<&Roster>) {
        let replaced = self.outlets.iter().filter(|(stream, outlet)| {
            let newest = roster.and_then(|roster| roster.0.get(&outlet.witness.worker));
            outlet.outdated || newest.is_some_and(|newest| newest.stream > **stream)
        });
        for stream in replaced.map(|(stream, _)| *stream).collect::<Vec<_>>() {
            self.close(stream, Outgoing::Replaced);
        }
    }

    pub fn close_all(&mut self) {
        self.outlets.clear();
        self.senders.clear();
    }

    fn close(&mut self, stream: StreamId, notice: Outgoing) {
        self.drain(stream, notice);
        self.detach(stream);
    }

    pub fn serves(&self, device: &DeviceId) -> bool {
        self.outlets.values().any(|outlet| outlet.serves(device))
    }

    /// If a stream has gone, its attempts meet their deadlines like any that go unanswered.
    pub fn instruct(&mut self, instructions: impl Iterator<Item = (StreamId, Instruction)>) {
        let now = Instant::now();
        let mut by_stream: BTreeMap<StreamId, Vec<Instruction>> = BTreeMap::new();
        for (stream, instruction) in instructions {
            // The answer to a probe is an input, and must not set off the next probe at once.
            if let Instruction::Probe(device) = &instruction
                && self.unready.get(device).is_some_and(|(next, _)| now < *next)
            {
                continue;
            }
            by_stream.entry(stream).or_default().push(instruction);
        }
        for (stream, instructions) in by_stream {
            if let Some(sender) = self.senders.get(&stream) {
                let _ = sender.send(Outgoing::Instructions(instructions));
            }
        }
    }

    /// Notes what a device's commands are waiting for.
    pub fn remember(&mut self, device: &DeviceId, blocked: bool, look_again: bool) {
        if blocked {
            self.blocked.insert(device.clone());
        } else {
            self.blocked.remove(device);
        }
        if !look_again {
            if !self.unready.is_empty() {
                self.unready.remove(device);
            }
            return;
        }
        let now = Instant::now();
        let pause = match self.unready.get(device) {
            Some((next, _)) if now < *next => return,
            Some((_, pause)) => (*pause * 2).min(SLOWEST_LOOK),
            None => FIRST_LOOK,
        };
        self.unready.insert(device.clone(), (now + pause, pause));
        self.looks.insert((now + pause, device.clone()));
    }

    /// Pokes the devices whose turn at a worker has come, and those that are due another look.
    pub fn call_devices(&mut self, now: Timestamp, pokes: &mut BTreeSet<DeviceId>) {
        for outlet in self.outlets.values_mut() {
            pokes.extend(outlet.call_next(now).cloned());
        }
        while self.looks.first().is_some_and(|(time, _)| *time <= Instant::now()) {
            pokes.extend(self.looks.pop_first().map(|(_, device)| device));
        }
    }

    pub fn next_alarm(&self, now: Timestamp) -> Option<Instant> {
        let call = self.outlets.values().filter_map(Outlet::next_call).min();
        let call = call.map(|time| Instant::now() + time.since(now));
        call.into_iter().chain(self.looks.first().map(|(time, _)| *time)).min()
    }
}
