//! What can happen to a device, and what the machine answers.

use std::sync::Arc;

use crate::model::{
    Actor, Cancellation, Command, CommandId, DeviceUpdate, Disposition, IntentKey, Labels, Report, Ruling,
    Submission, Witness,
};

#[derive(Clone, Debug)]
pub enum Input {
    Submit(Submission),
    /// Would this submission be taken? Changes nothing.
    Vet(Submission),
    Cancel(CancelRequest),
    /// A cancellation that leaves a command alone once it has been dispatched.
    Withdraw(CancelRequest),
    Resolve(ResolveRequest),
    /// Asks for a receipt, with what the command is waiting for.
    Look(CommandId),
    Report(Arc<Witness>, Report),
    Update(Arc<Witness>, DeviceUpdate),
    /// The command's job has fallen due.
    Deadline(CommandId),
    Relabel(LabelChange),
    Remove,
    /// Something outside the device has changed, so a waiting command may be able to go.
    Poke,
}

#[derive(Clone, Debug)]
pub struct CancelRequest {
    pub id: CommandId,
    pub actor: Actor,
    pub note: String,
}

#[derive(Clone, Debug)]
pub struct ResolveRequest {
    pub id: CommandId,
    pub ruling: Ruling,
    pub actor: Actor,
    pub note: String,
    pub expected_step: Option<u32>,
    pub compensation: Option<CommandId>,
}

#[derive(Clone, Debug)]
pub struct LabelChange {
    pub set: Labels,
    pub remove: Vec<String>,
    pub register: bool,
}

impl Input {
    pub fn command_id(&self) -> Option<&CommandId> {
        match self {
            Self::Submit(submission) | Self::Vet(submission) => Some(&submission.spec.id),
            Self::Cancel(CancelRequest { id, .. })
            | Self::Withdraw(CancelRequest { id, .. })
            | Self::Resolve(ResolveRequest { id, .. })
            | Self::Look(id)
            | Self::Deadline(id) => Some(id),
            Self::Report(_, report) => Some(&report.command_id),
            Self::Update(..) | Self::Relabel(_) | Self::Remove | Self::Poke => None,
        }
    }

    pub fn intent_key(&self) -> Option<&IntentKey> {
        if let Self::Submit(submission) | Self::Vet(submission) = self {
            return submission.spec.intent_key.as_ref();
        }
        None
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub verdict: Verdict,
    /// As it stands once the batch has committed.
    pub command: Option<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Taken,
    /// It had been done before, so nothing changed.
    Repeated,
    Submitted(Disposition),
    Cancelled {
        cancellation: Cancellation,
        duplicate: bool,
    },
    /// The ID leads to a command of another device. Ask that one.
    Elsewhere,
}
