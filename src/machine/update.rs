//! Changes to the device itself: a worker's word on it, its labels, and its removal.

use super::{LabelChange, Machine, Signal, Taken, Verdict};
use crate::model::{
    Code, Device, DeviceId, DeviceUpdate, Fence, Memory, Presence, Reach, Reading, Refusal, Serving,
    Timestamp, Witness, check_labels, json, limits,
};

pub fn unknown_device(id: &DeviceId) -> Refusal {
    let message = format!(
        "No device has the ID {:?}. Start a worker that serves it, or declare it with `actonce apply`.",
        id.as_str()
    );
    Refusal::new(Code::NotFound, "UNKNOWN_DEVICE", message)
}

impl Machine<'_, '_> {
    pub(super) fn is_within(&self, reach: &Reach) -> bool {
        reach.admits_device(self.device, self.view.device.as_ref().map(|device| &device.labels))
    }

    pub(super) fn update(&mut self, witness: &Witness, update: &DeviceUpdate) {
        if !self.is_within(&witness.reach) {
            self.decision.signals.push(Signal::Invalid("outside_limits"));
            // It may have served the device before a change of labels.
            let mut servings = self.view.device.iter().flat_map(|device| &device.servings);
            if servings.any(|serving| serving.worker == witness.worker) {
                self.take_update(witness, &DeviceUpdate { released: true, ..DeviceUpdate::default() });
            }
            return;
        }
        self.take_update(witness, update);
    }

    fn take_update(&mut self, witness: &Witness, update: &DeviceUpdate) {
        // The worker's newest stream wins, and none counts that began before a restore.
        let mut servings = self.view.device.iter().flat_map(|device| &device.servings);
        let is_outdated = witness.epoch != self.world.epoch
            || servings.any(|serving| serving.worker == witness.worker && serving.stream > witness.stream);
        if is_outdated {
            let own = self
                .world
                .outlets
                .get_mut(&witness.stream)
                .filter(|outlet| outlet.witness.epoch == witness.epoch);
            return own.into_iter().for_each(|outlet| outlet.outdated = true);
        }
        if update.released && self.view.device.is_none() {
            return;
        }
        let (now, device) = (self.world.now, self.view.device.get_or_insert_default());
        let place = device.servings.iter().position(|serving| serving.worker == witness.worker);
        let before = place.map(|place| &device.servings[place]);
        if let Some(outlet) = self.world.outlets.get_mut(&witness.stream) {
            outlet.serve(self.device, !update.released);
        }

        let serving = serving(witness, update, before.filter(|before| before.stream == witness.stream), now);
        if update.released || before != Some(&serving) {
            self.decision.device_changed = true;
            if serving.presence == Presence::Online && !serving.asleep {
                device.memory.woken_until = None;
            }
            device.servings.retain(|other| other.worker != witness.worker);
            device.servings.extend((!update.released).then_some(serving));
            forget_old_servings(device);
        }
        if !update.state.is_empty() {
            self.decision.device_changed = true;
            let after_fence = self.place_reading(witness, update.after_fence);
            let memory = &mut self.view.device.get_or_insert_default().memory;
            if !merge_state(memory, update, after_fence, now) {
                self.decision.signals.push(Signal::Invalid("state_too_large"));
            }
            // A later update in this batch may overwrite the state that confirms a command.
            self.confirm_observed();
        }
    }

    pub(super) fn relabel(&mut self, change: &LabelChange) -> Taken {
        if self.view.device.is_none() && !change.register {
            return Err(unknown_device(self.device));
        }
        let before = self.view.device.as_ref().map(|device| &device.labels);
        let mut labels = before.cloned().unwrap_or_default();
        labels.retain(|key, _| !change.remove.contains(key));
        labels.extend(change.set.clone());
        check_labels(&labels)?;
        if before == Some(&labels) {
            return Ok((Verdict::Repeated, None));
        }
        self.view.device.get_or_insert_default().labels = labels;
        self.decision.device_changed = true;
        Ok((Verdict::Taken, None))
    }

    pub(super) fn remove(&mut self) -> Result<(), Refusal> {
        let id = self.device;
        let in_use = |message| Err(Refusal::new(Code::FailedPrecondition, "DEVICE_IN_USE", message));
        if self.view.device.is_none() {
            return Err(unknown_device(id));
        }
        if let Some(serving) = self.servings().next() {
            return in_use(format!(
                "The worker {} serves {id}. Stop it, or take the device off it.",
                serving.worker
            ));
        }
        if self.view.live_backlog().next().is_some()
            || self.view.commands().any(|command| !command.status.state.is_done())
        {
            return in_use(format!("{id} has live commands. Cancel them, or wait for their outcomes."));
        }
        self.view.device = None;
        self.decision.device_changed = true;
        Ok(())
    }
}

fn serving(witness: &Witness, update: &DeviceUpdate, before: Option<&Serving>, now: Timestamp) -> Serving {
    if let (None, Some(before)) = (update.presence, before) {
        return before.clone();
    }
    let presence = update.presence.unwrap_or(Presence::Unknown);
    Serving {
        worker: witness.worker.clone(),
        journal: witness.journal.clone(),
        stream: witness.stream,
        presence,
        since: before.filter(|before| before.presence == presence).map_or(now, |before| before.since),
        asleep: update.asleep,
        delayed: update.delayed,
    }
}

/// Workers that take a new ID at each start must not make a device's row grow for ever.
fn forget_old_servings(device: &mut Device) {
    device.servings.sort_by_key(|serving| std::cmp::Reverse(serving.stream));
    device.servings.truncate(limits::WORKERS_PER_DEVICE);
}

/// False if the oldest readings had to go to keep the state within its limit.
fn merge_state(memory: &mut Memory, update: &DeviceUpdate, after_fence: Fence, now: Timestamp) -> bool {
    for (key, value) in &update.state {
        let reading = Reading { value: value.clone(), time: now, cached: update.cached, after_fence };
        memory.state.insert(key.clone(), reading);
    }
    let size = |key: &String, reading: &Reading| key.len() + 32 + json::size(&reading.value);
    if memory.state.iter().map(|(key, reading)| size(key, reading)).sum::<usize>() <= limits::STATE_BYTES {
        return true;
    }
    let mut readings: Vec<_> = std::mem::take(&mut memory.state).into_iter().collect();
    readings.sort_by_key(|(key, reading)| (std::cmp::Reverse(reading.time), size(key, reading)));
    let mut room = limits::STATE_BYTES;
    for (key, reading) in readings {
        if let Some(left) = room.checked_sub(size(&key, &reading)) {
            room = left;
            memory.state.insert(key, reading);
        }
    }
    false
}
