//! What is known of a command.

use std::ops::Deref;

use serde_json::Value;

use super::Error;
use crate::{
    model::{Disposition, Effect, State},
    wire::{json, pb},
};

/// The server's record of a command. Its other fields are those of [`pb::Command`].
#[derive(Clone, Debug, PartialEq)]
pub struct Receipt(pb::Command);

/// State and effect together, as a caller must act on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// It succeeded, or the device was in that state already.
    Succeeded,
    /// The device did not act and never will. A new command with a new ID is safe.
    DidNotAct,
    /// The device acted, and did not achieve the purpose.
    FailedAfterActing,
    /// The device may have acted.
    InDoubt,
    /// There is no outcome yet.
    Live,
}

impl Verdict {
    /// A state or effect that this version does not know is never taken for certainty.
    pub fn of(state: pb::State, effect: pb::Effect) -> Self {
        match (state.known(), effect.known()) {
            (Some(state), _) if !state.is_done() => Self::Live,
            (Some(State::Succeeded | State::AlreadySatisfied), _) => Self::Succeeded,
            (None | Some(State::Unknown), _) | (_, None | Some(Effect::Possible)) => Self::InDoubt,
            (_, Some(Effect::None)) => Self::DidNotAct,
            (_, Some(Effect::Confirmed)) => Self::FailedAfterActing,
        }
    }
}

impl Receipt {
    pub fn verdict(&self) -> Verdict {
        if self.done { Verdict::of(self.0.state(), self.0.effect()) } else { Verdict::Live }
    }

    /// What the device answered.
    pub fn result(&self) -> Option<Value> {
        self.0.result.clone().map(json::value)
    }

    pub(super) fn required(wire: Option<pb::Command>) -> Result<Self, Error> {
        wire.map(Self).ok_or_else(|| Error::lacking("a receipt"))
    }
}

impl From<pb::Command> for Receipt {
    fn from(wire: pb::Command) -> Self {
        Self(wire)
    }
}

impl Deref for Receipt {
    type Target = pb::Command;
    fn deref(&self) -> &pb::Command {
        &self.0
    }
}

/// The answer to a submission.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// `None` when the first answer was lost, since only that one could tell a new command from a copy.
    pub disposition: Option<Disposition>,
    pub receipt: Receipt,
}

impl TryFrom<pb::SubmitCommandResponse> for Submitted {
    type Error = Error;
    fn try_from(wire: pb::SubmitCommandResponse) -> Result<Self, Error> {
        Ok(Self { disposition: wire.disposition().known(), receipt: Receipt::required(wire.command)? })
    }
}
