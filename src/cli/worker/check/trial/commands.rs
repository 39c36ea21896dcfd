//! Makes up commands, and keeps count of how often each may run.

use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Allowance, Trial};
use crate::{
    model::Timestamp,
    wire::{
        pb::{self, instruction::Instruction},
        time::duration_to_wire,
    },
};

/// The least that the action of `check.slow` takes.
pub const SLOW: Duration = Duration::from_secs(1);
/// For the deadlines that a rule is not about.
const AMPLE: Duration = Duration::from_secs(3600);

/// One attempt at a command.
#[derive(Clone)]
pub struct Command {
    pub attempt: pb::Attempt,
    pub start_before: Timestamp,
    pub payload: Bytes,
    pub repeatable: bool,
    type_name: &'static str,
}

impl Command {
    pub fn delivery(&self) -> Instruction {
        let digest = Sha256::new().chain_update(self.type_name).chain_update(&self.payload).finalize();
        let trace = Uuid::new_v4().simple().to_string();
        Instruction::Deliver(pb::Delivery {
            attempt: Some(self.attempt.clone()),
            r#type: self.type_name.into(),
            payload: self.payload.clone(),
            fingerprint: Bytes::copy_from_slice(&digest),
            start_before: Some(self.start_before.into()),
            execution_timeout: Some(duration_to_wire(AMPLE)),
            repeatable: self.repeatable,
            policy_revision: 1,
            traceparent: format!("00-{trace}-{}-00", &trace[..16]),
            correlation_id: trace,
            ..Default::default()
        })
    }

    pub fn query(&self) -> Instruction {
        Instruction::Query(self.attempt.clone())
    }

    pub fn cancel(&self) -> Instruction {
        Instruction::Cancel(self.attempt.clone())
    }

    pub(super) fn is_subject_of(&self, report: &pb::Report) -> bool {
        let pb::Attempt { command_id, device_id, fence, .. } = &self.attempt;
        (&report.command_id, &report.device_id, &report.fence) == (command_id, device_id, fence)
    }
}

impl Trial {
    /// A new command, which may run once.
    pub fn quick(&mut self) -> Command {
        let command_id = format!("check-{}", Uuid::new_v4().simple());
        self.allowances.push(Allowance { command_id: command_id.clone(), runs: 1, forbidden: "" });
        let (device_id, journal_id) = self.seen(|seen| (seen.device.clone(), seen.journal.clone()));
        let later = self.peer.clock.now() + AMPLE;
        let (lane, fence, keep_until) = ("check".into(), self.next_fence(), Some(later.into()));
        Command {
            attempt: pb::Attempt { command_id, device_id, lane, fence, keep_until, journal_id },
            start_before: later,
            payload: Bytes::new(),
            repeatable: false,
            type_name: "check.quick",
        }
    }

    pub fn slow(&mut self) -> Command {
        Command { type_name: "check.slow", ..self.quick() }
    }

    /// A new command that must not run. `what` follows "It ran".
    pub fn forbidden(&mut self, what: &'static str) -> Command {
        let command = self.quick();
        self.allow(&command, 0).forbidden = what;
        command
    }

    /// The next attempt at the same command.
    pub fn next_attempt(&mut self, command: &Command) -> Command {
        let (fence, journal_id) = (self.next_fence(), self.seen(|seen| seen.journal.clone()));
        Command { attempt: pb::Attempt { fence, journal_id, ..command.attempt.clone() }, ..command.clone() }
    }

    pub fn may_run_twice(&mut self, command: &Command) {
        self.allow(command, 2);
    }

    fn allow(&mut self, command: &Command, runs: usize) -> &mut Allowance {
        let command_id = command.attempt.command_id.clone();
        self.allowances.retain(|allowance| allowance.command_id != command_id);
        self.allowances.push_mut(Allowance { command_id, runs, forbidden: "" })
    }

    fn next_fence(&mut self) -> u64 {
        self.last_fence += 1;
        self.last_fence
    }
}
