//! Messages as protobuf's JSON, to and from its binary form.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde::Serialize;
use serde_json::ser::Formatter;
use tonic::Status;

use super::frames::{MESSAGE, frame};
use crate::model::{Refusal, json, limits};

#[derive(Clone, Copy)]
pub enum Codec {
    Json,
    Proto,
}

impl Codec {
    pub fn of(headers: &HeaderMap, streams: bool) -> Option<Self> {
        let given = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
        [Self::Json, Self::Proto].into_iter().find(|it| given.eq_ignore_ascii_case(it.content_type(streams)))
    }

    pub fn content_type(self, streams: bool) -> &'static str {
        match (self, streams) {
            (Self::Json, false) => "application/json",
            (Self::Json, true) => "application/connect+json",
            (Self::Proto, false) => "application/proto",
            (Self::Proto, true) => "application/connect+proto",
        }
    }

    /// A request, as a gRPC frame.
    pub fn read(self, kind: MessageDescriptor, request: &[u8]) -> Result<Bytes, Status> {
        Ok(match self {
            Self::Json => frame(MESSAGE, &from_json(kind, request)?.encode_to_vec()),
            Self::Proto => frame(MESSAGE, request),
        })
    }

    pub fn write(self, kind: MessageDescriptor, reply: Bytes) -> Result<Bytes, Status> {
        match self {
            Self::Json => to_json(&decode(kind, reply)?).map(Into::into),
            Self::Proto => Ok(reply),
        }
    }
}

/// An unknown field is refused: a mistyped `intentKey` would repeat an action, and a mistyped filter would
/// widen a ruling.
pub fn from_json(kind: MessageDescriptor, text: &[u8]) -> Result<DynamicMessage, Refusal> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut reader = serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
    let message = DynamicMessage::deserialize(kind.clone(), &mut reader);
    message.and_then(|message| reader.end().map(|()| message)).map_err(|error| {
        let cause = json::storable_text(reworded(error.to_string()), 300);
        let message =
            format!("The JSON is not a {}: {cause}. It stored and sent nothing. Correct it.", kind.name());
        Refusal::invalid("UNDECODABLE_REQUEST", message)
    })
}

fn reworded(cause: String) -> String {
    if cause.contains("recursion limit") {
        return format!("it is nested past the limit of {} levels", limits::NESTING);
    }
    // serde quotes a value of the wrong type, which may be params that were sent as a string, secrets and all.
    match cause.rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid ") => format!("expected {expected}"),
        Some(_) | None => cause,
    }
}

pub fn decode(kind: MessageDescriptor, reply: Bytes) -> Result<DynamicMessage, Status> {
    DynamicMessage::decode(kind, reply).map_err(unwritable)
}

pub fn to_json(message: &DynamicMessage) -> Result<Vec<u8>, Status> {
    let mut text = Vec::with_capacity(1024);
    message
        .serialize(&mut serde_json::Serializer::with_formatter(&mut text, WholeNumbers))
        .map_err(unwritable)?;
    Ok(text)
}

/// Without `stored`, since the request may well have been carried out.
fn unwritable(error: impl std::error::Error) -> Status {
    Status::internal(format!("The reply cannot be written as JSON: {error}."))
}

/// Writes `5`, not `5.0`.
struct WholeNumbers;

impl Formatter for WholeNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        write!(writer, "{}", json::number(value))
    }
}
