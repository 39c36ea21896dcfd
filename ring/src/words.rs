//! What goes into the journal, and what comes out.

use core::fmt;

use crate::slot::{Outcome, Slot};

/// Names one attempt at a command.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// At most 128 bytes.
    pub command_id: &'a str,
    /// Grows with each attempt on this device. 0 if the sender has lost it.
    pub fence: u64,
    /// The ID of the journal that it was sent to, if the sender knows.
    pub journal: Option<u64>,
}

/// An attempt that asks to be run.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    pub attempt: Attempt<'a>,
    pub lane: &'a str,
    /// A digest of the command.
    pub fingerprint: u64,
    /// Safe to run again after an attempt that was cut short.
    pub repeatable: bool,
}

/// What is known of an attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<const SLOT: usize = 256> {
    /// The command's action has begun since the journal was opened, and has not finished.
    Running,
    Finished(Outcome<SLOT>),
    /// Another command has run under this ID. This one never will.
    IdReused,
    /// The attempt has not acted, and never will.
    NotSent(NotSent),
    /// It may have acted.
    Unknown(Unknown),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotSent {
    /// A query came first.
    NeverBegun,
    /// Its deadline had passed.
    Late,
    /// A newer attempt has begun in its lane.
    StaleFence,
    /// Another action is running in its lane.
    LaneBusy,
    /// The journal is full of outcomes that have not been acknowledged.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// The action began, and power was lost before its outcome was saved.
    Interrupted,
    /// The ring has dropped records as new as this attempt.
    Forgotten,
    /// It was not sent to this journal, so the flash may have been wiped since.
    OtherJournal,
}

/// An attempt whose end must be reported until it is acknowledged.
pub struct Unacknowledged<const SLOT: usize = 256> {
    pub(crate) slot: Slot<SLOT>,
    pub fence: u64,
    /// Finished, or interrupted.
    pub answer: Answer<SLOT>,
}

impl<const SLOT: usize> Unacknowledged<SLOT> {
    pub fn command_id(&self) -> &str {
        self.slot.command_id()
    }
}

/// After any of these, do not act, and report the attempt as unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error<E> {
    Flash(E),
    /// What was written did not read back.
    NotWritten,
    /// A record has decayed. Opening the journal again starts a new one.
    Damaged,
    /// The flash has fewer than two sectors.
    TooSmall,
    IdTooLong,
    OutcomeTooLong {
        room: usize,
    },
    /// No such attempt is running.
    NotRunning,
}

impl<E: fmt::Debug> fmt::Display for Error<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flash(error) => write!(out, "The flash failed: {error:?}. Open the journal again."),
            Self::NotWritten => out.write_str("A write did not read back. The flash may be worn out."),
            Self::Damaged => out.write_str("A record has decayed. Open the journal again to start anew."),
            Self::TooSmall => out.write_str("The journal needs at least two sectors. Give it more flash."),
            Self::IdTooLong => out.write_str("The command ID is longer than the limit of 128 bytes."),
            Self::OutcomeTooLong { room } => write!(out, "The outcome must fit {room} bytes. Shorten it."),
            Self::NotRunning => out.write_str("That attempt is not running, so it cannot be finished."),
        }
    }
}

impl<E: fmt::Debug> core::error::Error for Error<E> {}
