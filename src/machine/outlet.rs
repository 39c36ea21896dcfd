//! A local worker stream's capacity, and the fair order in which devices get it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use crate::model::{DeviceId, Fence, Timestamp, Witness};

/// How a device treated its last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conduct {
    Answers,
    Untried,
    Silent,
}

#[derive(Debug)]
struct Served {
    conduct: Conduct,
    attempts_out: usize,
    in_line: bool,
    fences: Fences,
}

/// Where a stream stands among a device's attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fences {
    /// The fleet's highest when the stream was last asked to probe the device while nothing acted on it.
    pub probed: Fence,
    /// The last attempt with side effects that the stream was given.
    pub given: Fence,
}

#[derive(Debug)]
pub struct Outlet {
    pub witness: Arc<Witness>,
    /// It takes no more deliveries.
    pub draining: bool,
    /// It takes no more instructions at all.
    pub closing: bool,
    /// Its updates no longer count, so it must end and its worker attach again.
    pub outdated: bool,
    capacity: usize,
    start_interval: Duration,
    next_start: Timestamp,
    devices: HashMap<DeviceId, Served>,
    /// The slots in use, by `Conduct`.
    taken: [usize; 3],
    /// The devices that wait for a slot, by `Conduct`, each with its ticket.
    lines: [VecDeque<(u64, DeviceId)>; 3],
    next_ticket: u64,
    /// Devices that a slot is being kept for, each with the line that it was called from.
    called: BTreeMap<DeviceId, usize>,
    /// The slots kept for them, by `Conduct`.
    kept: [usize; 3],
}

impl Outlet {
    pub fn new(witness: Arc<Witness>, capacity: u32, start_interval: Duration) -> Self {
        Self {
            witness,
            draining: false,
            closing: false,
            outdated: false,
            capacity: capacity as usize,
            start_interval,
            next_start: Timestamp::default(),
            devices: HashMap::default(),
            taken: [0; 3],
            lines: Default::default(),
            next_ticket: 0,
            called: BTreeMap::new(),
            kept: [0; 3],
        }
    }

    pub fn serves(&self, device: &DeviceId) -> bool {
        self.devices.contains_key(device)
    }

    /// In no particular order.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceId> {
        self.devices.keys()
    }

    /// The devices whose turn has come. A slot is kept for each until this is called again.
    pub fn call_next(&mut self, now: Timestamp) -> impl Iterator<Item = &DeviceId> {
        self.called.clear();
        self.kept = [0; 3];
        while let Some(line) = self.next_line(self.spoken_for()).filter(|_| self.may_start(now)) {
            let Some((_, device)) = self.lines[line].pop_front() else { break };
            if self.devices.get_mut(&device).is_some_and(|served| std::mem::take(&mut served.in_line)) {
                self.kept[line] += 1;
                self.called.insert(device, line);
            }
        }
        self.called.keys()
    }

    /// When a device in line will next be called, if only time stands in its way.
    pub fn next_call(&self) -> Option<Timestamp> {
        self.next_line(self.taken).filter(|_| !self.draining).map(|_| self.next_start)
    }

    pub(super) fn serve(&mut self, device: &DeviceId, serves: bool) {
        if !serves {
            self.recount(device, 0);
            self.devices.remove(device);
        } else if !self.serves(device) {
            self.devices.insert(
                device.clone(),
                Served {
                    conduct: Conduct::Untried,
                    attempts_out: 0,
                    in_line: false,
                    fences: Fences::default(),
                },
            );
        }
    }

    pub(super) fn fences(&mut self, device: &DeviceId) -> Option<&mut Fences> {
        self.devices.get_mut(device).map(|served| &mut served.fences)
    }

    pub(super) fn judge(&mut self, device: &DeviceId, conduct: Conduct) {
        if let Some(served) = self.devices.get_mut(device) {
            self.taken[served.conduct as usize] -= served.attempts_out;
            self.taken[conduct as usize] += served.attempts_out;
            served.conduct = conduct;
        }
    }

    pub(super) fn recount(&mut self, device: &DeviceId, attempts_out: usize) {
        if let Some(served) = self.devices.get_mut(device) {
            let taken = &mut self.taken[served.conduct as usize];
            *taken = *taken + attempts_out - served.attempts_out;
            served.attempts_out = attempts_out;
        }
    }

    /// In thousandths of its capacity.
    pub(super) fn load(&self) -> usize {
        self.taken.iter().sum::<usize>() * 1000 / self.capacity.max(1)
    }

    /// Takes a slot, or puts the device in line for one.
    pub(super) fn claim(&mut self, device: &DeviceId, now: Timestamp) -> bool {
        let Some(line) = self.devices.get(device).map(|served| served.conduct as usize) else { return false };
        let was_called = self.called.remove(device).inspect(|line| self.kept[*line] -= 1).is_some();
        let taken = self.spoken_for();
        let may_go = self.may_start(now)
            && self.has_room(taken, line)
            && (was_called || self.next_line(taken).is_none());
        let Some(served) = self.devices.get_mut(device) else { return false };
        if may_go {
            served.attempts_out += 1;
            self.taken[line] += 1;
            if !self.start_interval.is_zero() {
                self.next_start = now + self.start_interval;
            }
        } else if !std::mem::replace(&mut served.in_line, true) {
            self.next_ticket += 1;
            self.lines[line].push_back((self.next_ticket, device.clone()));
        }
        may_go
    }

    fn spoken_for(&self) -> [usize; 3] {
        std::array::from_fn(|line| self.taken[line] + self.kept[line])
    }

    fn may_start(&self, now: Timestamp) -> bool {
        !self.draining
            && (self.start_interval.is_zero() || (self.next_start <= now && self.called.is_empty()))
    }

    /// Silent devices can hold half the slots, and a quarter is kept for devices that answer.
    fn has_room(&self, [answers, untried, silent]: [usize; 3], line: usize) -> bool {
        answers + untried + silent < self.capacity
            && (line == Conduct::Answers as usize || untried + silent < self.capacity - self.capacity / 4)
            && (line != Conduct::Silent as usize || silent < self.capacity.div_ceil(2))
    }

    /// The line whose first device has waited longest, among those that there is room for.
    fn next_line(&self, taken: [usize; 3]) -> Option<usize> {
        let fronts = (0..3).filter_map(|line| Some((self.lines[line].front()?.0, line)));
        fronts.filter(|(_, line)| self.has_room(taken, *line)).min().map(|(_, line)| line)
    }
}
