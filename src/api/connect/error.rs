//! Errors as Connect writes them.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::pb::{ErrorInfo, Status as Details};

use crate::model::{Refusal, Stored};

/// An error for any plain HTTP route.
pub struct HttpError(pub(super) Status);

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(words(self.0.code()).1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(to_json(&self.0))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Stock clients decode a detail's `value`. Its `debug` says the same to those without protobuf.
pub fn to_json(status: &Status) -> Value {
    let details = Details::decode(status.details()).unwrap_or_default().details;
    let details = details.iter().filter_map(|detail| {
        let ErrorInfo { reason, domain, metadata } = ErrorInfo::decode(&detail.value[..]).ok()?;
        Some(json!({
            "type": detail.type_url.rsplit('/').next(),
            "value": BASE64_STANDARD_NO_PAD.encode(&detail.value),
            "debug": { "reason": reason, "domain": domain, "metadata": metadata },
        }))
    });
    json!({ "code": words(status.code()).0, "message": status.message(), "details": details.collect::<Value>() })
}

pub fn unsupported(message: &str) -> Status {
    with_code(Code::Unimplemented, Refusal::invalid("UNSUPPORTED_REQUEST", message))
}

pub fn timed_out() -> Status {
    let message = "The request's timeout passed. It may be stored, and a command may reach its device. Look it \
                   up or repeat it unchanged. Do not use a new ID.";
    with_code(
        Code::DeadlineExceeded,
        Refusal { stored: Stored::Unknown, ..Refusal::invalid("TIMED_OUT", message) },
    )
}

/// For the codes that no handler gives.
fn with_code(code: Code, refusal: Refusal) -> Status {
    let status = Status::from(refusal);
    Status::with_details(code, status.message(), status.details().to_vec().into())
}

fn words(code: Code) -> (&'static str, u16) {
    match code {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    }
}
