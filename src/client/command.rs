//! Builds what a caller asks for.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    model::{Refusal, TraceContext, limits},
    wire::{
        json::object_to_wire,
        pb::{self, command_spec::Expiration},
        time::duration_to_wire,
    },
};

/// One thing for one device to do.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    spec: pb::CommandSpec,
    pub(super) parent: Option<TraceContext>,
    /// Kept until the command is sent, so that the builder's calls chain.
    flaw: Option<Refusal>,
}

impl Command {
    /// Choose `command_id` once per intent, save it, and use it for every copy.
    pub fn new(
        command_id: impl Into<String>,
        device_id: impl Into<String>,
        command_type: impl Into<String>,
    ) -> Self {
        let spec = pb::CommandSpec {
            command_id: command_id.into(),
            device_id: device_id.into(),
            r#type: command_type.into(),
            ..Default::default()
        };
        Self { spec, parent: None, flaw: None }
    }

    /// A UUIDv7, for an intent that has no ID of its own.
    pub fn fresh_id() -> String {
        Uuid::now_v7().to_string()
    }

    pub fn id(&self) -> &str {
        &self.spec.command_id
    }

    /// A JSON object. Its numbers travel as doubles, so one of 2^53 or more is refused, not rounded.
    pub fn params(mut self, params: Value) -> Self {
        self.flaw = match &params {
            Value::Object(object) => check(&params, limits::NESTING)
                .map(|()| self.spec.params = Some(object_to_wire(object)))
                .err(),
            _ => Some(Refusal::invalid(
                "MALFORMED_FIELD",
                r#"params must be a JSON object. Write one like {"on": true}."#,
            )),
        };
        self
    }

    /// Opaque bytes, for binary device protocols.
    pub fn payload(mut self, payload: impl Into<Bytes>) -> Self {
        self.spec.payload = payload.into();
        self
    }

    /// A second ID with the same key is answered with the first command.
    pub fn intent_key(mut self, key: impl Into<String>) -> Self {
        self.spec.intent_key = key.into();
        self
    }

    /// Orders desired-state commands: one below a version already seen is superseded.
    pub fn version(mut self, version: i64) -> Self {
        self.spec.version = version;
        self
    }

    /// Higher goes first among the commands waiting in one lane.
    pub fn priority(mut self, priority: i32) -> Self {
        self.spec.priority = priority;
        self
    }

    /// It is not sent before this time.
    pub fn start_time(mut self, time: SystemTime) -> Self {
        self.spec.start_time = Some(time.into());
        self
    }

    /// No attempt begins after this time. A submission that is lost on its way is then sent again,
    /// since a copy cannot run any later than the first could.
    pub fn expire_time(mut self, time: SystemTime) -> Self {
        self.spec.expiration = Some(Expiration::ExpireTime(time.into()));
        self
    }

    /// No attempt begins later than this after the start time, or else after the server stores it.
    /// It does not rely on this machine's clock, but a submission that is lost on its way is
    /// cancelled, not sent again.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.spec.expiration = Some(Expiration::Ttl(duration_to_wire(ttl)));
        self
    }

    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.spec.correlation_id = id.into();
        self
    }

    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.labels.insert(key.into(), value.into());
        self
    }

    /// The trace to join, in place of the current `tracing` span's. A batch joins its first command's.
    pub fn trace_parent(mut self, parent: TraceContext) -> Self {
        self.parent = Some(parent);
        self
    }

    pub(super) fn into_spec(self) -> Result<pb::CommandSpec, Refusal> {
        self.flaw.map_or(Ok(self.spec), Err)
    }
}

/// Refuses what would not arrive as it was written: a number that a double rounds, or nesting that
/// protobuf cannot decode.
fn check(value: &Value, levels: usize) -> Result<(), Refusal> {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => Err(Refusal::invalid(
            "NESTED_TOO_DEEP",
            format!("params are nested deeper than the limit of {} levels. Flatten them.", limits::NESTING),
        )),
        Value::Array(items) => items.iter().try_for_each(|item| check(item, levels - 1)),
        Value::Object(object) => object.values().try_for_each(|item| check(item, levels - 1)),
        Value::Number(number)
            if number.as_f64().is_none_or(|double| double.abs() >= limits::WHOLE_NUMBER) =>
        {
            Err(Refusal::invalid(
                "NUMBER_OUT_OF_RANGE",
                "params have a number of 2^53 or more, which a double would round. Send it as a string.",
            ))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => Ok(()),
    }
}
