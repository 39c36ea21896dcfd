//! One command that a run or a rollout owes, and the ID that it is sent under.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{
    Command, CommandId, DeviceId, Effect, Evidence, Reach, Retry, State, Timestamp, is_default, json, words,
};

/// The note on a command that automation took back while it waited.
pub const WITHDRAWN: &str = "It was withdrawn before it was sent.";
/// A rollout keeps the message of every failure, and the receipt has the rest of it.
const MESSAGE_BYTES: usize = 400;

words! {
    pub enum Verdict {
        Unsent,
        Live,
        Succeeded,
        DidNotAct,
        FailedAfterActing,
        InDoubt,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub device: DeviceId,
    /// How many commands it had before this one. Each of them ended with no effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    /// Set when it is released. Once that is stored, any replica may submit the command, with this expiry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expire_time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
}

/// What matters here of a receipt that has an outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: State,
    pub effect: Effect,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_review: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: bool,
    /// It rests on a person's word.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ruled: bool,
    /// The command of another caller that this one joined, since it asked for the same state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joined: Option<CommandId>,
}

impl Outcome {
    /// `id` is the one that was submitted.
    pub fn of(command: &Command, id: &CommandId, reach: &Reach) -> Self {
        let (status, mut cause) = (&command.status, command.status.cause.clone());
        reach.conceal_cause(&mut cause);
        Self {
            state: status.state,
            effect: status.effect,
            reason: status.cause.reason.to_string(),
            message: json::storable_text(cause.message, MESSAGE_BYTES),
            needs_review: status.needs_review,
            late: status.late,
            ruled: status.cause.evidence == Evidence::Operator,
            joined: Some(command.id().clone()).filter(|own| own != id),
        }
    }

    pub fn verdict(&self) -> Verdict {
        match (self.state, self.effect) {
            _ if self.needs_review => Verdict::InDoubt,
            (State::Succeeded | State::AlreadySatisfied, _) => Verdict::Succeeded,
            (State::Unknown, _) | (_, Effect::Possible) => Verdict::InDoubt,
            (_, Effect::None) => Verdict::DidNotAct,
            (_, Effect::Confirmed) => Verdict::FailedAfterActing,
        }
    }

    pub fn text(&self) -> &str {
        if self.message.is_empty() { crate::model::reason::explain(&self.reason) } else { &self.message }
    }
}

impl Errand {
    pub fn to(device: DeviceId) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        match (&self.outcome, self.expire_time) {
            (Some(outcome), _) => outcome.verdict(),
            (None, Some(_)) => Verdict::Live,
            (None, None) => Verdict::Unsent,
        }
    }

    /// Makes it unsent again, under its next ID. Only for a command that ended with no effect.
    pub fn renew(&mut self) {
        (self.round, self.expire_time, self.outcome) = (self.round + 1, None, None);
    }

    /// `actonce/KIND/OWNER/PLACE`, with `.2`, `.3`... for later rounds.
    pub fn command_id(&self, kind: &str, owner: &str, place: impl std::fmt::Display) -> CommandId {
        let round = if self.round == 0 { String::new() } else { format!(".{}", self.round + 1) };
        derived_id(kind, owner, &format!("{place}{round}"))
    }
}

/// Whether a command is one that must not be repeated.
pub fn is_unsafe(command: &Command) -> bool {
    command.policy().retry != Retry::Safe
}

/// An ID that no caller can submit, within the limit for IDs whatever the owner's length. `last` has no
/// slash and at most 33 characters.
pub fn derived_id(kind: &str, owner: &str, last: &str) -> CommandId {
    // A digest begins with `#`, so a name that does too must not stand for itself.
    let owner =
        if owner.len() <= 72 && !owner.starts_with('#') { owner } else { &format!("#{}", digest(owner)) };
    CommandId::trusted(&format!("{}{kind}/{owner}/{last}", CommandId::RESERVED_PREFIX))
}

/// 32 hex digits.
pub fn digest(text: &str) -> String {
    Sha256::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn derived_ids_are_valid_and_differ_whatever_the_owner() {
        let long = "x".repeat(128);
        let owners = ["a", "a/1", &long[..72], &long[..73], &long, &format!("#{}", digest(&long))];
        let mut ids = BTreeSet::new();
        for owner in owners {
            for last in ["1", "1.2", &digest("trigger")] {
                let id = CommandId::parse(&derived_id("schedule", owner, last)).unwrap();
                assert!(id.starts_with(CommandId::RESERVED_PREFIX) && ids.insert(id));
            }
        }
    }
}
