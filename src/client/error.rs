//! What went wrong, and what that says about whether anything was stored.

use std::{error::Error as _, iter};

use tonic::Status;

use super::Submitted;
use crate::{
    model::{Code, Refusal, Stored},
    wire::refusal,
};

/// Why one call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server's own answer, or this library's in its place.
    #[error(transparent)]
    Refused(Refusal),
    /// No connection could be made, so the request never left.
    #[error("The server at {server} cannot be reached: {cause}. Check the address, and that it is running.")]
    Unreachable { server: String, cause: String },
    /// The request left, and no answer came from the server itself.
    #[error("The server's answer was lost: {cause}.")]
    Lost { code: tonic::Code, cause: String },
}

impl Error {
    /// Reads the status of a call to the server at this address.
    pub fn from_status(status: &Status, server: &str) -> Self {
        if let Some(refusal) = refusal::from_status(status) {
            return Self::Refused(refusal);
        }
        let causes = || iter::successors(status.source(), |&cause| cause.source());
        let cause = causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        let cause = if cause.is_empty() { status.code().description() } else { &cause };
        let cause = cause.trim_end_matches('.').to_owned();
        if causes().any(|cause| cause.is::<tonic::ConnectError>()) {
            Self::Unreachable { server: server.to_owned(), cause }
        } else {
            Self::Lost { code: status.code(), cause }
        }
    }

    /// What this one request left in the database. It says nothing of earlier ones.
    pub fn stored(&self) -> Stored {
        match self {
            Self::Refused(refusal) => refusal.stored,
            Self::Unreachable { .. } => Stored::No,
            Self::Lost { .. } => Stored::Unknown,
        }
    }

    /// Whether the same call may fare better in a moment.
    pub fn is_transient(&self) -> bool {
        use tonic::Code::{PermissionDenied, Unauthenticated, Unimplemented};
        match self {
            Self::Refused(refusal) => {
                refusal.stored == Stored::Unknown
                    || matches!(refusal.code, Code::Unavailable | Code::ResourceExhausted | Code::Internal)
            }
            Self::Unreachable { .. } => true,
            Self::Lost { code, .. } => !matches!(code, Unauthenticated | PermissionDenied | Unimplemented),
        }
    }

    pub(crate) fn lost(cause: impl Into<String>) -> Self {
        Self::Lost { code: tonic::Code::Unavailable, cause: cause.into() }
    }

    pub(super) fn lacking(part: &str) -> Self {
        Self::lost(format!("the reply came without {part}"))
    }
}

/// Why a command has no receipt, or no outcome.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    /// This call stored and sent nothing. An earlier call with the same ID may have.
    #[error(transparent)]
    NotStored(Error),
    /// It may be stored, and may reach the device.
    #[error(
        "{cause} The command {command_id} may be stored and may reach the device. \
         Look it up or cancel it. Do not use a new ID."
    )]
    InDoubt { command_id: String, cause: Error },
    /// It is stored, and its outcome could not be read.
    #[error(
        "{cause} The command {} was stored and may have reached the device. \
         Look it up later. Do not use a new ID.",
        submitted.receipt.command_id
    )]
    Unfinished { submitted: Box<Submitted>, cause: Error },
}

impl SendError {
    /// The failure of the last call.
    pub fn cause(&self) -> &Error {
        match self {
            Self::NotStored(cause) | Self::InDoubt { cause, .. } | Self::Unfinished { cause, .. } => cause,
        }
    }
}
