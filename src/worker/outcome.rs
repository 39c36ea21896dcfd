//! What a handler says became of an attempt.

use serde_json::Value;

use crate::model::{Effect, Evidence, Timestamp};

pub type Outcome = Result<Succeeded, Setback>;

/// The action was carried out, as far as the evidence goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Succeeded {
    pub(super) evidence: Evidence,
    pub(super) result: Option<Value>,
    pub(super) device_time: Option<Timestamp>,
}

impl Succeeded {
    /// The device answered this very command.
    pub fn replied() -> Self {
        Self { evidence: Evidence::DeviceReply, result: None, device_time: None }
    }

    /// It left the worker, and the device has not answered. Only a `handed_off` type ends on this.
    pub fn handed_off() -> Self {
        Self { evidence: Evidence::Worker, ..Self::replied() }
    }

    /// A result that is too large or too deep is cut and marked.
    pub fn result(self, result: impl Into<Value>) -> Self {
        Self { result: Some(result.into()), ..self }
    }

    pub fn device_time(self, time: Timestamp) -> Self {
        Self { device_time: Some(time), ..self }
    }
}

/// Every other way for an attempt to end. A bare `?` gives `Unknown`.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    /// Refused before acting. It is not tried again.
    Rejected(Cause),
    /// Tried and failed.
    Failed { cause: Cause, effect: Effect },
    /// Stopped part-way, on request.
    Aborted { cause: Cause, effect: Effect },
    /// Certainly did not reach the device and never will, so the server may try again.
    NotSent(Cause),
    /// It may have reached the device.
    Unknown(Cause),
}

// An unclassified error may have come after the device acted.
impl<E: std::error::Error> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Unknown(Cause::new("HANDLER_ERROR", error.to_string()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// Machine-readable, such as `DOOR_JAMMED`.
    pub reason: String,
    pub message: String,
    pub(super) error_code: String,
    pub(super) evidence: Evidence,
    pub(super) device_time: Option<Timestamp>,
}

impl Cause {
    /// A cause that rests on the worker's word.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            error_code: String::new(),
            evidence: Evidence::Worker,
            device_time: None,
        }
    }

    /// The device itself said so, in answer to this very command.
    pub fn replied(self) -> Self {
        Self { evidence: Evidence::DeviceReply, ..self }
    }

    /// The device's own code.
    pub fn error_code(self, code: impl Into<String>) -> Self {
        Self { error_code: code.into(), ..self }
    }

    pub fn device_time(self, time: Timestamp) -> Self {
        Self { device_time: Some(time), ..self }
    }
}
