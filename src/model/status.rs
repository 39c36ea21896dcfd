//! The part of a command that changes.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CommandId, Effect, Epoch, Evidence, Fence, JournalId, Position, Ruling, State, StreamId, Timestamp,
    WorkerId, is_default, words,
};

/// It is stored packed, so the order of these fields, and of their enums' variants, is part of the format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub effect: Effect,
    #[serde(with = "WholeCause")]
    pub cause: Cause,
    pub step: u32,
    pub update_time: Timestamp,
    pub epoch: Epoch,
    #[serde(skip)]
    pub result: Option<Arc<Value>>,
    pub progress: Option<f32>,
    pub late: bool,
    pub needs_review: bool,
    pub related: Option<CommandId>,
    pub attempts: Vec<Attempt>,
    /// The database was rewound while it was live, so it may have attempts that are not listed.
    pub rewound: bool,
    pub cancel_requested: bool,
    pub ruling: Option<Ruling>,
    /// When a command that is backing off may be tried again.
    pub retry_time: Option<Timestamp>,
    pub question: Option<Question>,
    /// The pages of the log that hold its transitions.
    #[serde(skip)]
    pub positions: Vec<Position>,
}

/// Why a command is in its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: Cow<'static, str>,
    pub evidence: Evidence,
    /// Empty where the reason says it all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_code: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub device_time: Option<Timestamp>,
}

/// A packed format has no names, so it cannot leave out what is empty.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Cause")]
struct WholeCause {
    reason: Cow<'static, str>,
    evidence: Evidence,
    message: String,
    error_code: String,
    device_time: Option<Timestamp>,
}

impl Cause {
    pub fn new(reason: &'static str, evidence: Evidence) -> Self {
        Self {
            reason: reason.into(),
            evidence,
            message: String::new(),
            error_code: String::new(),
            device_time: None,
        }
    }

    pub fn server(reason: &'static str) -> Self {
        Self::new(reason, Evidence::Server)
    }

    pub fn saying(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// The message for a person.
    pub fn text(&self) -> &str {
        if self.message.is_empty() { super::reason::explain(&self.reason) } else { &self.message }
    }
}

/// A query or a cancel that the server owes a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// The stream that has it. A new stream is asked again.
    pub asked: Option<StreamId>,
    pub rounds: u32,
    /// For a reconciling command, when to give up. For an unknown one, when to ask again.
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub fence: Fence,
    pub worker: WorkerId,
    pub journal: JournalId,
    pub time: Timestamp,
    pub fate: Fate,
    pub effect: Effect,
    pub accept_time: Option<Timestamp>,
    pub heard_time: Option<Timestamp>,
    /// Later reports that disagreed with `fate`, so that each is recorded once.
    pub disputes: Vec<Fate>,
}

impl Attempt {
    pub fn new(fence: Fence, worker: WorkerId, journal: JournalId, time: Timestamp) -> Self {
        Self {
            fence,
            worker,
            journal,
            time,
            fate: Fate::Silent,
            effect: Effect::Possible,
            accept_time: None,
            heard_time: None,
            disputes: Vec::new(),
        }
    }
}

words! {
    /// The most that the worker has said of an attempt.
    pub enum Fate {
        Silent,
        Begun,
        Unknown,
        /// Passed on, where the type asks for more than the worker's word.
        HandedOff,
        Succeeded,
        Failed,
        Rejected,
        NotSent,
        Aborted,
    }
}

impl Fate {
    /// The worker may still be at it, and may have more to say.
    pub fn is_open(self) -> bool {
        self <= Self::Unknown
    }

    /// Any other report of this attempt is a contradiction.
    pub fn is_final(self) -> bool {
        self >= Self::Succeeded
    }
}

impl Status {
    pub fn created(cause: Cause, time: Timestamp, epoch: Epoch) -> Self {
        Self {
            state: State::Created,
            effect: Effect::None,
            cause,
            step: 0,
            update_time: time,
            epoch,
            result: None,
            progress: None,
            late: false,
            needs_review: false,
            related: None,
            attempts: Vec::new(),
            rewound: false,
            cancel_requested: false,
            ruling: None,
            retry_time: None,
            question: None,
            positions: Vec::new(),
        }
    }

    /// The effect that the attempts add up to.
    pub fn proven_effect(&self) -> Effect {
        let least = if self.rewound { Effect::Possible } else { Effect::None };
        self.attempts.iter().map(|attempt| attempt.effect).fold(least, Effect::max)
    }

    /// The worker of the latest attempt.
    pub fn worker(&self) -> Option<&WorkerId> {
        self.attempts.last().map(|attempt| &attempt.worker)
    }

    /// No attempt is out, so it can be withdrawn or replaced outright.
    pub fn is_waiting(&self) -> bool {
        self.state == State::Created || self.retry_time.is_some()
    }

    /// It ended, and nothing suggests that the device acted.
    pub fn ended_without_effect(&self) -> bool {
        self.state.is_done() && self.effect == Effect::None && !self.needs_review
    }
}
