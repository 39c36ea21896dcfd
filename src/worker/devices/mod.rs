//! The handle through which a worker says which devices it serves and how they are.

mod table;

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{Notify, mpsc};

pub(super) use self::table::Table;
use super::{Attempt, Outcome, journal::Key, lock};
use crate::model::{CommandId, DeviceId, Fence, Presence, Timestamp, json::Object};

/// News that may wait for the worker. When it is full, `settle` waits.
const LATE_NEWS: usize = 256;

/// Cheap to clone. Updates are merged per device until the server can take them, so they never
/// block and never pile up.
#[derive(Clone)]
pub struct Devices(Arc<Shared>);

struct Shared {
    table: Mutex<Table>,
    changed: Notify,
    late: mpsc::Sender<News>,
}

/// Word about an attempt whose handler has returned.
pub(crate) enum News {
    Outcome {
        key: Key,
        fence: Fence,
        outcome: Outcome,
    },
    /// Its device can be asked about it now.
    Reachable(Attempt),
}

impl Devices {
    pub(crate) fn new() -> (Self, mpsc::Receiver<News>) {
        let (late, received) = mpsc::channel(LATE_NEWS);
        (Self(Arc::new(Shared { table: Mutex::default(), changed: Notify::new(), late })), received)
    }

    /// Takes commands for a device. Its presence is unknown until an update says otherwise.
    pub fn serve(&self, device: &DeviceId) {
        self.update(device).send();
    }

    /// Takes no more commands for a device, until the next update for it.
    pub fn release(&self, device: &DeviceId) {
        self.table().release(device);
        self.0.changed.notify_one();
    }

    /// Starts an update, which also serves the device. Call this *before* you read the device: state
    /// counts only for the commands that had finished by now.
    pub fn update(&self, device: &DeviceId) -> Update {
        let change = Change { after_fence: self.table().finished(device), ..Change::default() };
        Update { devices: self.clone(), device: device.clone(), change }
    }

    /// Records an outcome that a device gave after the handler had returned. It replaces an unknown
    /// or a hand-off. `NotSent` is ignored here: give that proof through [`super::Handler::recall`].
    /// The command's params are gone by now, so sensitive ones are not masked.
    pub async fn settle(&self, device: DeviceId, command: CommandId, fence: Fence, outcome: Outcome) {
        // This fails only once the worker has stopped, and the server will ask its successor.
        let _ = self.0.late.send(News::Outcome { key: Key { device, command }, fence, outcome }).await;
    }

    /// Has an attempt recalled now, as when its device is back, rather than at the server's next query.
    pub async fn ask_again(&self, attempt: Attempt) {
        let _ = self.0.late.send(News::Reachable(attempt)).await;
    }

    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0.table)
    }

    pub(super) async fn changed(&self) {
        self.0.changed.notified().await;
    }
}

/// News of one device. What it does not set stays as it was.
#[derive(Clone)]
#[must_use = "an update does nothing until it is sent"]
pub struct Update {
    devices: Devices,
    device: DeviceId,
    change: Change,
}

#[derive(Clone, Default)]
struct Change {
    presence: Option<Presence>,
    asleep: Option<bool>,
    delayed: Option<bool>,
    state: Object,
    cached: bool,
    device_time: Option<Timestamp>,
    after_fence: Fence,
}

impl Update {
    pub fn device_id(&self) -> &DeviceId {
        &self.device
    }

    /// Also ends `delayed`, unless this update sets it. A lost broker or link is unknown, not offline.
    pub fn presence(mut self, presence: Presence) -> Self {
        self.change.presence = Some(presence);
        self.change.delayed.get_or_insert(false);
        self
    }

    /// Reachable, but it must be woken before it can take a command.
    pub fn asleep(mut self, asleep: bool) -> Self {
        self.change.asleep = Some(asleep);
        self
    }

    /// A status read is overdue.
    pub fn delayed(mut self, delayed: bool) -> Self {
        self.change.delayed = Some(delayed);
        self
    }

    /// Merged into the device's state, key by key.
    pub fn state(mut self, state: Object) -> Self {
        self.change.state.extend(state);
        self
    }

    /// The state comes from a cache, so it must never confirm or skip a command.
    pub fn cached(mut self, cached: bool) -> Self {
        self.change.cached = cached;
        self
    }

    pub fn device_time(mut self, time: Timestamp) -> Self {
        self.change.device_time = Some(time);
        self
    }

    pub fn send(self) {
        self.devices.table().apply(&self.device, self.change);
        self.devices.0.changed.notify_one();
    }
}
