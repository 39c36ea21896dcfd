//! The audit log: transitions, packed in pages in the order of their commits.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Actor, Cause, Code, CommandId, CorrelationId, DeviceId, Effect, IntentKey, Labels, Refusal, State,
    Timestamp, TypeName, WorkerId, json,
};

/// A place in a fleet's log. Each commit takes one or more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Position(pub i64);

/// Names one unbroken history of the database. A restore starts another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub i64);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Transition {
    pub step: u32,
    /// `None` for the command's creation.
    pub from: Option<State>,
    pub to: State,
    pub effect: Effect,
    #[serde(flatten)]
    pub cause: Cause,
    pub actor: Actor,
    pub attempt: u32,
    pub late: bool,
    pub time: Timestamp,
    /// Since the transition before it. For metrics, and not stored.
    #[serde(skip)]
    pub after: Duration,
}

/// All that one commit did to one command.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub command_id: CommandId,
    pub device_id: DeviceId,
    pub type_name: TypeName,
    pub correlation_id: CorrelationId,
    pub traceparent: String,
    pub labels: Labels,
    pub intent_key: Option<IntentKey>,
    pub worker_id: Option<WorkerId>,
    pub needs_review: bool,
    /// What the worker reported in this commit.
    pub result: Option<Arc<Value>>,
    pub transitions: Vec<Transition>,
}

impl Entry {
    pub fn is_done(&self) -> bool {
        self.transitions.last().is_some_and(|last| last.to.is_done())
    }

    /// The names that a filter can ask for. See `CommandFilter::keys`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        [&*self.command_id, &self.device_id, &self.type_name, &self.correlation_id]
            .into_iter()
            .chain(self.intent_key.as_deref())
            .chain(self.labels.values().map(String::as_str))
    }

    /// About the bytes of an event of this entry, without the transition's message.
    pub fn event_bytes(&self) -> usize {
        let labels: usize = self.labels.iter().map(|(key, value)| key.len() + value.len() + 8).sum();
        let names =
            self.command_id.len() + self.device_id.len() + self.type_name.len() + self.correlation_id.len();
        800 + names + labels + self.result.as_deref().map_or(0, json::size)
    }

    /// About the bytes that it takes in memory or in a page.
    pub fn bytes(&self) -> usize {
        self.event_bytes() + self.transitions.iter().map(|each| 200 + each.cause.message.len()).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub position: Position,
    pub entries: Vec<Entry>,
}

/// A reader has had everything before `position`, and the first `index` transitions at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub epoch: Epoch,
    pub position: Position,
    pub index: usize,
}

impl Cursor {
    pub fn after(epoch: Epoch, position: Position) -> Self {
        Self { epoch, position: Position(position.0 + 1), index: 0 }
    }

    /// The last position that the reader has had in full.
    pub fn passed(&self) -> Position {
        Position(self.position.0 - 1)
    }

    /// The last position that the reader has had anything of.
    pub fn reached(&self) -> Position {
        if self.index == 0 { self.passed() } else { self.position }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:x}-{:x}-{:x}", self.epoch.0, self.position.0, self.index)
    }
}

impl FromStr for Cursor {
    type Err = Refusal;
    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parts: Option<Vec<i64>> =
            text.split('-').map(|part| i64::from_str_radix(part, 16).ok()).collect();
        match parts.as_deref() {
            Some(&[epoch, position, index]) if position > 0 => {
                Ok(Self { epoch: Epoch(epoch), position: Position(position), index: index as usize })
            }
            _ => Err(Refusal::new(
                Code::InvalidArgument,
                "MALFORMED_CURSOR",
                "That is not a cursor. Pass one from StreamOutcomes or ListCommands, unchanged.",
            )),
        }
    }
}
