//! Why a request was not carried out, and whether it stored anything.

use std::borrow::Cow;

/// The gRPC status that a refusal travels as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    ResourceExhausted,
    Unavailable,
    Unauthenticated,
    PermissionDenied,
    Internal,
}

/// What one request left in the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Stored {
    No,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// Machine-readable, such as `UNKNOWN_DEVICE`.
    pub reason: Cow<'static, str>,
    /// Names the cause and the next step.
    pub message: String,
    pub stored: Stored,
}

impl Refusal {
    /// A refusal that certainly stored and sent nothing.
    pub fn new(code: Code, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), stored: Stored::No }
    }

    pub fn overloaded() -> Self {
        let message = "The server is busy. This request stored and sent nothing. Send it again shortly.";
        Self::new(Code::ResourceExhausted, "OVERLOADED", message)
    }

    pub fn invalid(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, reason, message)
    }
}
