//! Refusals as gRPC statuses whose `ErrorInfo` says whether anything was stored.

use std::collections::HashMap;

use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use super::pb;
use crate::model::{Code, Refusal, Stored};

const DOMAIN: &str = "actonce";

const CODES: [(Code, tonic::Code); 11] = [
    (Code::InvalidArgument, tonic::Code::InvalidArgument),
    (Code::NotFound, tonic::Code::NotFound),
    (Code::AlreadyExists, tonic::Code::AlreadyExists),
    (Code::FailedPrecondition, tonic::Code::FailedPrecondition),
    (Code::Aborted, tonic::Code::Aborted),
    (Code::OutOfRange, tonic::Code::OutOfRange),
    (Code::ResourceExhausted, tonic::Code::ResourceExhausted),
    (Code::Unavailable, tonic::Code::Unavailable),
    (Code::Unauthenticated, tonic::Code::Unauthenticated),
    (Code::PermissionDenied, tonic::Code::PermissionDenied),
    (Code::Internal, tonic::Code::Internal),
];

impl From<Code> for tonic::Code {
    fn from(code: Code) -> Self {
        CODES.iter().find(|pair| pair.0 == code).map_or(Self::Internal, |pair| pair.1)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let metadata = HashMap::from([("stored".to_owned(), refusal.stored.to_string())]);
        let details = ErrorDetails::with_error_info(refusal.reason, DOMAIN, metadata);
        Self::with_error_details(refusal.code.into(), refusal.message, details)
    }
}

impl From<Refusal> for pb::Refusal {
    fn from(refusal: Refusal) -> Self {
        Self {
            code: tonic::Code::from(refusal.code).into(),
            reason: refusal.reason.into_owned(),
            message: refusal.message,
            stored: refusal.stored.to_string(),
        }
    }
}

impl From<pb::Refusal> for Refusal {
    fn from(wire: pb::Refusal) -> Self {
        let code =
            CODES.iter().find(|pair| i32::from(pair.1) == wire.code).map_or(Code::Internal, |pair| pair.0);
        let stored = if wire.stored == "no" { Stored::No } else { Stored::Unknown };
        Self { code, reason: wire.reason.into(), message: wire.message, stored }
    }
}

/// The server's own refusal. `None` when the status came from a proxy or the transport, which
/// cannot know what was stored.
pub fn from_status(status: &Status) -> Option<Refusal> {
    let mut info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
    let wire = pb::Refusal {
        code: status.code().into(),
        reason: info.reason,
        message: status.message().to_owned(),
        stored: info.metadata.remove("stored").unwrap_or_default(),
    };
    Some(wire.into())
}
