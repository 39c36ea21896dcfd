//! A device, the workers that serve it, and what they have said of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    DeviceId, Fence, JournalId, Labels, Presence, REDACTED, Timestamp, TypeName, WorkerId, is_default, json,
};

/// One attachment of a worker. Later ones have higher IDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StreamId(pub i64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub labels: Labels,
    pub wake: Option<TypeName>,
    pub servings: Vec<Serving>,
    pub memory: Memory,
}

/// One worker's word on a device. It counts only while that stream is attached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Serving {
    pub worker: WorkerId,
    pub journal: JournalId,
    pub stream: StreamId,
    pub presence: Presence,
    pub since: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub asleep: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delayed: bool,
}

/// What the machine remembers of a device between its commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(skip_serializing_if = "is_default")]
    pub state: BTreeMap<String, Reading>,
    /// The highest desired-state version seen, by type.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: BTreeMap<TypeName, i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_action: LastAction,
    /// A wake has gone out for the commands that are due before then.
    #[serde(skip_serializing_if = "is_default")]
    pub woken_until: Option<Timestamp>,
    /// The sensitive params that it has been sent. State under these keys can confirm a command, and is not shown.
    #[serde(skip_serializing_if = "is_default")]
    pub sensitive_keys: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub value: Value,
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cached: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_fence: Fence,
}

/// The last attempt with side effects. State that was read before it proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LastAction {
    #[default]
    None,
    /// A device that reports no state is spared a write per command.
    Untracked,
    InDoubt(Fence),
    Settled(Fence),
}

/// How a device is, by the word of the workers that are attached.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub presence: Presence,
    pub since: Option<Timestamp>,
    pub asleep: bool,
    pub delayed: bool,
}

impl Standing {
    /// One worker that reaches the device outweighs others that do not.
    pub fn of<'a>(attached: impl Iterator<Item = &'a Serving>) -> Self {
        match attached.min_by_key(|serving| (serving.presence, serving.asleep, serving.since)) {
            Some(best) => Self {
                presence: best.presence,
                since: Some(best.since),
                asleep: best.asleep,
                delayed: best.delayed,
            },
            None => Self { presence: Presence::Unknown, since: None, asleep: false, delayed: false },
        }
    }
}

/// A device as readers see it.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceView {
    pub id: DeviceId,
    /// Its `servings` are only those that are attached.
    pub device: Device,
    pub standing: Standing,
}

impl DeviceView {
    /// About the bytes that it takes in a reply.
    pub fn bytes(&self) -> usize {
        let labels = self.device.labels.iter().map(|(key, value)| key.len() + value.len() + 8);
        let state = self.device.memory.state.iter().map(|(key, it)| key.len() + 32 + json::size(&it.value));
        400 + self.device.servings.len() * 132 + labels.chain(state).sum::<usize>()
    }
}

/// A worker's latest stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Worker {
    pub id: WorkerId,
    pub journal: JournalId,
    pub stream: StreamId,
    pub attached: bool,
    pub capacity: u32,
    pub replica: String,
    pub attach_time: Timestamp,
    pub seen_time: Timestamp,
}

/// The latest stream of each worker in a fleet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster(pub BTreeMap<WorkerId, Worker>);

impl Roster {
    /// A stream that is newer than this roster has only just attached.
    pub fn is_attached(&self, serving: &Serving) -> bool {
        self.0.get(&serving.worker).is_none_or(|worker| {
            serving.stream > worker.stream || (serving.stream == worker.stream && worker.attached)
        })
    }

    pub fn view(&self, id: DeviceId, mut device: Device) -> DeviceView {
        let lost_at = device
            .servings
            .iter()
            .filter_map(|serving| self.0.get(&serving.worker))
            .map(|worker| if worker.attached { worker.attach_time } else { worker.seen_time });
        let lost_at = lost_at.max();
        device.servings.retain(|serving| self.is_attached(serving));
        for key in &device.memory.sensitive_keys {
            device.memory.state.entry(key.clone()).and_modify(|reading| reading.value = REDACTED.into());
        }
        let mut standing = Standing::of(device.servings.iter());
        standing.since = standing.since.or(lost_at);
        DeviceView { id, device, standing }
    }
}
