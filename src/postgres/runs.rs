//! Commands that arrived one after another, and so may share a row of bodies or outcomes.

use crate::model::Number;

/// The most in one row. The schema counts on it.
pub const RUN_COMMANDS: usize = 32;

/// Numbers the runs of a batch, whose commands come in order. No run has over `BYTES`, unless it is of one.
#[derive(Default)]
pub struct Runs<const BYTES: usize> {
    /// Of the current run, from 1.
    pub serial: i32,
    next_number: i64,
    commands: usize,
    bytes: usize,
}

impl<const BYTES: usize> Runs<BYTES> {
    /// True if the command begins a run.
    pub fn add(&mut self, number: Number, bytes: usize, may_share: bool) -> bool {
        let has_room = (1..RUN_COMMANDS).contains(&self.commands) && self.bytes + bytes <= BYTES;
        let begins = !(may_share && has_room && number.0 == self.next_number);
        if begins {
            *self = Self { serial: self.serial + 1, ..Self::default() };
        }
        (self.next_number, self.commands, self.bytes) = (number.0 + 1, self.commands + 1, self.bytes + bytes);
        begins
    }
}
