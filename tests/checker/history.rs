//! What a run leaves for the checker. Every time is on one steady clock, whichever the run likes.

use std::collections::{BTreeMap, BTreeSet};

use actonce::{
    model::{Effect, Evidence, SideEffect, State, Timestamp},
    wire::pb,
};

#[derive(Debug, Default)]
pub struct History {
    /// Every submission, and any other call that gave a receipt.
    pub calls: Vec<Call>,
    /// The devices' own record, in any order.
    pub actions: Vec<Action>,
    /// The whole audit log, in its order.
    pub audit: Vec<Line>,
    pub streams: Vec<Stream>,
    /// At the end, what each stored ID leads to. That includes joined IDs and those cancelled unseen.
    pub stored: BTreeMap<String, Receipt>,
    /// The order of arrival of the commands that have no priority and no start time.
    pub arrivals: BTreeMap<String, i64>,
    /// Desired-state commands whose state their device really had. Seeing it confirms them without an action.
    pub state_was_shown: BTreeSet<String>,
    /// Commands that may stay unknown: the worker died in mid-action, its journal was lost or could not
    /// be written, the device's answer was lost, or the database was rewound while they were live.
    pub unwitnessed: BTreeSet<String>,
    pub rewinds: Vec<Rewind>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The ID that the caller gave.
    pub id: String,
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub answer: Answer,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// A submission that was told that it made this command.
    New(Receipt),
    /// A copy, a join, a lookup, a cancellation or a ruling.
    Known(Receipt),
    /// A submission that was refused with `stored=no`.
    NotStored,
    /// A submission or a cancellation that may have been stored, or whose caller hung up.
    InDoubt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// For a joined ID, the command that it leads to.
    pub command: String,
    pub step: u32,
    pub state: State,
    pub effect: Effect,
}

/// One transition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub command: String,
    pub step: u32,
    pub from: Option<State>,
    pub to: State,
    pub effect: Effect,
    pub evidence: Evidence,
    pub reason: String,
}

/// What one consumer read from the beginning with all transitions, across restarts from its saved cursor.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub lines: Vec<Line>,
    /// It ended because its cursor was refused. Otherwise it has read to the end.
    pub was_refused: bool,
}

/// A device really acted.
#[derive(Clone, Debug)]
pub struct Action {
    pub command: String,
    pub device: String,
    pub lane: String,
    /// From the run's own knowledge of the type, not from the delivery.
    pub side_effect: SideEffect,
    /// What only one command may carry out: an intent key, a schedule's slot or a routine's step.
    pub purpose: Option<String>,
    /// Any name that stays the same for as long as the worker's records do.
    pub journal: String,
    /// It was dispatched no earlier than this, such as `start_before` less the acknowledgement timeout.
    pub claimed_after: Timestamp,
    pub began: Timestamp,
    pub ended: Timestamp,
    /// It must have begun by then.
    pub start_before: Timestamp,
    /// From then on another journal may take its lane, even if it is still running.
    pub lane_until: Timestamp,
}

/// The database lost the commits that it made between two times.
#[derive(Clone, Debug, Default)]
pub struct Rewind {
    pub fork: Timestamp,
    pub time: Timestamp,
    /// The IDs that were claimed, or may have been, only in those commits.
    pub erased: BTreeSet<String>,
}

impl From<&pb::Command> for Receipt {
    fn from(wire: &pb::Command) -> Self {
        Self {
            command: wire.command_id.clone(),
            step: wire.step,
            state: wire.state().known().unwrap(),
            effect: wire.effect().known().unwrap(),
        }
    }
}

impl From<&pb::CommandEvent> for Line {
    fn from(event: &pb::CommandEvent) -> Self {
        let wire = event.transition.as_ref().unwrap();
        Self {
            command: event.command_id.clone(),
            step: wire.step,
            from: wire.from_state().known(),
            to: wire.to_state().known().unwrap(),
            effect: wire.effect().known().unwrap(),
            evidence: wire.evidence().known().unwrap(),
            reason: wire.reason.clone(),
        }
    }
}
