//! What the gateway says to a device.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::ROOT;
use crate::{
    adapters::mqtt::broker::Publication,
    model::{Fence, json::Object},
};

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Down<'a> {
    Ping,
    Command(Box<Command<'a>>),
    Query(About<'a>),
    Cancel(About<'a>),
    Ack(About<'a>),
}

#[derive(Clone, Copy, Serialize)]
pub struct About<'a> {
    pub id: &'a str,
    pub fence: Fence,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Command<'a> {
    #[serde(flatten)]
    pub about: About<'a>,
    pub lane: &'a str,
    #[serde(serialize_with = "shortened")]
    pub fingerprint: &'a [u8],
    pub repeatable: bool,
    #[serde(flatten)]
    pub deadline: Deadline<'a>,
    pub timeout: u128,
    pub r#type: &'a str,
    pub params: &'a Object,
    #[serde(serialize_with = "in_base64", skip_serializing_if = "<[u8]>::is_empty")]
    pub payload: &'a [u8],
    pub correlation_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub traceparent: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub tracestate: &'a str,
}

/// A time on one device's clock.
#[derive(Serialize)]
pub struct Deadline<'a> {
    pub boot: &'a str,
    pub start_before: u64,
}

fn shortened<S: serde::Serializer>(digest: &[u8], out: S) -> Result<S::Ok, S::Error> {
    let start = digest.iter().take(8).fold(0u64, |number, byte| number << 8 | u64::from(*byte));
    out.collect_str(&format_args!("{start:016x}"))
}

fn in_base64<S: serde::Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&BASE64_STANDARD.encode(bytes))
}

impl Down<'_> {
    pub fn to(&self, device: &str) -> Publication {
        // Text, numbers and JSON values always serialize.
        let payload = serde_json::to_vec(self).unwrap_or_default().into();
        Publication { topic: format!("{ROOT}/{device}/down"), payload, ..Publication::default() }
    }
}
