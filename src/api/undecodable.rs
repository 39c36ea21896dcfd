//! Gives tonic's own errors the `ErrorInfo` that ours have.

use axum::response::Response;
use tonic::Status;

use crate::model::{Refusal, limits};

/// Every handler's error has details. One without was raised before any handler ran.
pub fn say_nothing_was_stored(mut response: Response) -> Response {
    let raised = Status::from_header_map(response.headers()).filter(|status| status.details().is_empty());
    let refusal = match raised.as_ref().map(|status| (status.code(), status.message())) {
        Some((tonic::Code::OutOfRange, _)) => too_large(),
        Some((tonic::Code::Internal, cause)) => Refusal::invalid(
            "UNDECODABLE_REQUEST",
            format!(
                "The request could not be read ({}). It stored and sent nothing. Check that its text is UTF-8 and \
                 that its params are nested at most {} levels deep.",
                cause.rsplit(": ").next().unwrap_or(cause),
                limits::NESTING
            ),
        ),
        Some(_) | None => return response,
    };
    // If the headers cannot take it, tonic's own error stands.
    let _ = Status::from(refusal).add_header(response.headers_mut());
    response
}

pub fn too_large() -> Refusal {
    Refusal::invalid(
        "REQUEST_TOO_LARGE",
        format!(
            "The request is larger than the limit of {} MiB. It stored and sent nothing. Split it up.",
            limits::REQUEST_BYTES >> 20
        ),
    )
}
