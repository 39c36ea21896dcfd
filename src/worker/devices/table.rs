//! The latest news of each device, and which of it the current stream has yet to hear.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use super::Change;
use crate::{
    model::{
        DeviceId, Fence, Presence, Timestamp,
        json::{self, Object},
        limits,
    },
    wire::{self, pb},
    worker::{Map, reports},
};

/// The server dates a reading from when it hears it, so one that waited longer goes as cached.
const FRESH_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Table {
    devices: Map<DeviceId, Device>,
    /// Each device at most once.
    queue: VecDeque<DeviceId>,
}

#[derive(Default)]
struct Device {
    served: bool,
    presence: Option<Presence>,
    asleep: bool,
    delayed: bool,
    device_time: Option<Timestamp>,
    /// Sorted by key. A map would take several times the memory for the usual few keys.
    state: Vec<Reading>,
    state_bytes: usize,
    /// The newest attempt whose handler has returned.
    finished: Fence,
    /// The newest attempt whose outcome is on its way to the server.
    reported: Fence,
    changed: bool,
    queued: bool,
}

struct Reading {
    key: String,
    value: Value,
    cached: bool,
    after_fence: Fence,
    time: Instant,
    sent: bool,
}

impl Table {
    pub(super) fn apply(&mut self, id: &DeviceId, change: Change) {
        let device = self.devices.entry(id.clone()).or_default();
        device.served = true;
        device.presence = change.presence.or(device.presence);
        device.asleep = change.asleep.unwrap_or(device.asleep);
        device.delayed = change.delayed.unwrap_or(device.delayed);
        device.device_time = change.device_time.or(device.device_time);
        device.merge(id, change.state, change.cached, change.after_fence);
        device.enqueue(id, &mut self.queue);
    }

    pub(super) fn release(&mut self, id: &DeviceId) {
        if let Some(device) = self.devices.get_mut(id).filter(|device| device.served) {
            let Device { finished, reported, queued, .. } = *device;
            *device = Device { finished, reported, queued, ..Device::default() };
            device.enqueue(id, &mut self.queue);
        }
    }

    pub(super) fn finished(&self, id: &DeviceId) -> Fence {
        self.devices.get(id).map(|device| device.finished).unwrap_or_default()
    }

    /// State that is read from now on was read after this attempt.
    pub fn finish(&mut self, id: &DeviceId, fence: Fence) {
        let device = self.devices.entry(id.clone()).or_default();
        device.finished = device.finished.max(fence);
    }

    /// The attempt's outcome is in the outbox, so state that was read after it may follow.
    pub fn report(&mut self, id: &DeviceId, fence: Fence, mut observed: Object) {
        let device = self.devices.entry(id.clone()).or_default();
        // What was read after the handler returned is newer than what the handler saw.
        for newer in device.state.iter().filter(|reading| reading.after_fence == fence && !reading.cached) {
            observed.remove(&newer.key);
        }
        device.finished = device.finished.max(fence);
        device.reported = device.reported.max(fence);
        if device.changed || (device.served && !observed.is_empty()) {
            device.merge(id, observed, false, fence);
            device.enqueue(id, &mut self.queue);
        }
    }

    pub fn served(&self) -> Vec<DeviceId> {
        self.devices.iter().filter(|(_, device)| device.served).map(|(id, _)| id.clone()).collect()
    }

    pub fn serves(&self, id: &DeviceId) -> bool {
        self.devices.get(id).is_some_and(|device| device.served)
    }

    /// Starts over for a new stream, to which anything said before is old news.
    pub fn resend(&mut self) {
        self.queue.clear();
        for (id, device) in &mut self.devices {
            (device.changed, device.queued) = (false, false);
            for reading in &mut device.state {
                reading.cached |= std::mem::take(&mut reading.sent);
            }
            if device.served {
                device.enqueue(id, &mut self.queue);
            }
        }
    }

    pub fn has_news(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The updates for the next device that has any.
    pub fn take(&mut self) -> Option<Vec<pb::DeviceUpdate>> {
        loop {
            let id = self.queue.pop_front()?;
            let device = self.devices.get_mut(&id)?;
            device.queued = false;
            // State must not overtake the outcome that it would confirm. `report` queues it again.
            if !device.state.iter().any(|reading| !reading.sent && reading.after_fence > device.reported) {
                return Some(device.updates(&id));
            }
        }
    }
}

impl Device {
    fn enqueue(&mut self, id: &DeviceId, queue: &mut VecDeque<DeviceId>) {
        self.changed = true;
        if !std::mem::replace(&mut self.queued, true) {
            queue.push_back(id.clone());
        }
    }

    fn merge(&mut self, id: &DeviceId, state: Object, cached: bool, after_fence: Fence) {
        for (key, value) in state {
            let (key, value) =
                (json::storable_text(key, usize::MAX), json::storable(value, limits::NESTING - 1));
            let place = self.state.binary_search_by(|reading| reading.key.cmp(&key));
            let old = place.ok().map(|index| &self.state[index]);
            // A slow read must not replace a later one, nor a cache a fresh read that has yet to go out.
            if old.is_some_and(|old| old.after_fence > after_fence || (cached && !old.cached && !old.sent)) {
                continue;
            }
            let size = |value| key.len() + 8 + json::size(value);
            let bytes = self.state_bytes - old.map_or(0, |old| size(&old.value)) + size(&value);
            if bytes > limits::STATE_BYTES {
                let limit = limits::STATE_BYTES;
                tracing::warn!(device_id = %id, "A key was left out of a state of over {limit} bytes. Report less.");
                continue;
            }
            self.state_bytes = bytes;
            let reading = Reading { key, value, cached, after_fence, time: Instant::now(), sent: false };
            match place {
                Ok(index) => self.state[index] = reading,
                Err(index) => self.state.insert(index, reading),
            }
        }
        self.state.shrink_to_fit();
    }

    /// One update for each group of keys that were read alike.
    fn updates(&mut self, id: &DeviceId) -> Vec<pb::DeviceUpdate> {
        self.changed = false;
        let mut groups = BTreeMap::<_, prost_types::Struct>::new();
        for reading in self.state.iter_mut().filter(|reading| !reading.sent) {
            reading.sent = true;
            let cached = reading.cached || reading.time.elapsed() > FRESH_FOR;
            let fields = &mut groups.entry((reading.after_fence, cached)).or_default().fields;
            fields.insert(reading.key.clone(), wire::json::value_to_wire(&reading.value));
        }
        let update = |(after_fence, cached): (Fence, bool), state| pb::DeviceUpdate {
            device_id: id.as_str().into(),
            presence: self.presence.unwrap_or(Presence::Unknown).into(),
            asleep: self.asleep,
            delayed: self.delayed,
            state,
            cached,
            device_time: reports::device_time(self.device_time),
            released: !self.served,
            after_fence: after_fence.0,
        };
        if groups.is_empty() {
            return vec![update((self.reported, false), None)];
        }
        groups.into_iter().map(|(group, state)| update(group, Some(state))).collect()
    }
}
