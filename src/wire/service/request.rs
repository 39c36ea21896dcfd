//! Checks what callers send, field by field.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use prost::Message;
use prost_types::{Struct, value::Kind};

use crate::{
    model::{
        CommandFilter, CommandId, CorrelationId, Expiration, Number, Refusal, Spec, TraceContext,
        check_labels, check_name, limits,
    },
    wire::{
        json, pb,
        time::{duration_field, timestamp_field},
    },
};

/// What the commands of one request share.
pub struct Origin {
    pub trace: TraceContext,
    pub correlation_id: CorrelationId,
}

pub fn missing(field: &str) -> Refusal {
    Refusal::invalid("MISSING_FIELD", format!("{field} is required. Set it."))
}

pub fn optional<T: FromStr<Err = Refusal>>(text: &str) -> Result<Option<T>, Refusal> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

pub fn spec(wire: pb::CommandSpec, origin: &Origin) -> Result<(Spec, Expiration), Refusal> {
    let (mut spec, expiration) = partial_spec(wire, origin)?;
    if spec.device.is_empty() {
        return Err(missing("device_id"));
    }
    if spec.type_name.is_empty() {
        return Err(missing("type"));
    }
    if spec.correlation_id.is_empty() {
        spec.correlation_id = origin.correlation_id.clone();
    }
    Ok((spec, expiration))
}

/// A command whose device, type and correlation ID may be left for the server to fill in.
pub fn partial_spec(wire: pb::CommandSpec, origin: &Origin) -> Result<(Spec, Expiration), Refusal> {
    let id = CommandId::parse(&wire.command_id)?;
    check_not_reserved(&id)?;
    check_labels(&wire.labels)?;
    if wire.version < 0 {
        return Err(Refusal::invalid(
            "MALFORMED_FIELD",
            "version is negative. Use 0 for none, or a higher number.",
        ));
    }
    let expiration = match wire.expiration {
        None => None,
        Some(pb::command_spec::Expiration::ExpireTime(time)) => {
            timestamp_field("expire_time", Some(time))?.map(Expiration::At)
        }
        Some(pb::command_spec::Expiration::Ttl(ttl)) => {
            duration_field("ttl", Some(ttl), limits::DURATION)?.map(Expiration::After)
        }
    };
    let spec = Spec {
        id,
        device: optional(&wire.device_id)?.unwrap_or_default(),
        type_name: optional(&wire.r#type)?.unwrap_or_default(),
        params: params(wire.params, wire.payload.len())?,
        // A slice of the request would keep the whole request in memory for as long as the command waits.
        payload: bytes::Bytes::copy_from_slice(&wire.payload),
        intent_key: optional(&wire.intent_key)?,
        version: wire.version,
        priority: wire.priority,
        start_time: timestamp_field("start_time", wire.start_time)?,
        correlation_id: optional(&wire.correlation_id)?.unwrap_or_default(),
        labels: wire.labels,
        trace: origin.trace.clone(),
    };
    Ok((spec, expiration.unwrap_or_default()))
}

pub fn check_not_reserved(id: &str) -> Result<(), Refusal> {
    if id.starts_with(CommandId::RESERVED_PREFIX) {
        let message = format!(
            "IDs that begin with {:?} are the server's own. Choose another.",
            CommandId::RESERVED_PREFIX
        );
        return Err(Refusal::invalid("RESERVED_ID", message));
    }
    Ok(())
}

pub fn params(wire: Option<Struct>, payload_bytes: usize) -> Result<crate::model::json::Object, Refusal> {
    let wire = wire.unwrap_or_default();
    let bytes = wire.encoded_len() + payload_bytes;
    if bytes > limits::BODY_BYTES {
        let message = format!(
            "Params and payload have {bytes} bytes, and the limit is {}. Send the device a reference to the data.",
            limits::BODY_BYTES
        );
        return Err(Refusal::invalid("BODY_TOO_LARGE", message));
    }
    wire.fields.iter().try_for_each(|(key, value)| check_param(key, value, limits::NESTING - 1))?;
    Ok(json::object(wire))
}

/// Errors name the top-level param and never its value, which may be secret.
fn check_param(name: &str, value: &prost_types::Value, levels: usize) -> Result<(), Refusal> {
    let refuse = |reason, problem: String| {
        let name: String = name.chars().take(limits::NAME_CHARACTERS).collect();
        Err(Refusal::invalid(reason, format!("The param {name:?} {problem}")))
    };
    match &value.kind {
        Some(Kind::StructValue(_) | Kind::ListValue(_)) if levels == 0 => {
            refuse("NESTED_TOO_DEEP", format!("is nested past the limit of {} levels. Flatten it.", limits::NESTING))
        }
        Some(Kind::StructValue(inner)) => inner.fields.values().try_for_each(|it| check_param(name, it, levels - 1)),
        Some(Kind::ListValue(inner)) => inner.values.iter().try_for_each(|it| check_param(name, it, levels - 1)),
        Some(Kind::NumberValue(number)) if number.is_nan() || number.abs() >= limits::WHOLE_NUMBER => refuse(
            "NUMBER_OUT_OF_RANGE",
            "has a number that is NaN or at least 2^53, which a double cannot hold exactly. Send it as a string.".into(),
        ),
        Some(Kind::NumberValue(_) | Kind::StringValue(_) | Kind::BoolValue(_) | Kind::NullValue(_)) | None => Ok(()),
    }
}

pub fn wait(wire: Option<prost_types::Duration>) -> Result<Duration, Refusal> {
    Ok(duration_field("wait", wire, limits::WAIT)?.unwrap_or_default())
}

pub fn note(text: String) -> Result<String, Refusal> {
    if text.len() > limits::MESSAGE_BYTES {
        let message =
            format!("note has {} bytes, and the limit is {}. Shorten it.", text.len(), limits::MESSAGE_BYTES);
        return Err(Refusal::invalid("FIELD_TOO_LONG", message));
    }
    if text.contains('\0') {
        return Err(Refusal::invalid("MALFORMED_FIELD", "note contains a NUL character. Remove it."));
    }
    Ok(text)
}

pub fn check_count(what: &str, count: usize) -> Result<(), Refusal> {
    if count > limits::BATCH_COMMANDS {
        let message =
            format!("There are {count} {what}, and the limit is {}. Split them up.", limits::BATCH_COMMANDS);
        return Err(Refusal::invalid("BATCH_TOO_LARGE", message));
    }
    Ok(())
}

pub fn names<T: FromStr<Err = Refusal> + Ord>(field: &str, texts: &[String]) -> Result<BTreeSet<T>, Refusal> {
    check_count(field, texts.len())?;
    texts.iter().map(|text| text.parse()).collect()
}

/// Refuses a value that this server does not know, since leaving it out would widen a filter.
pub fn words<Wire: TryFrom<i32>, Word: Ord>(
    field: &str,
    values: &[i32],
    known: impl Fn(Wire) -> Option<Word>,
) -> Result<BTreeSet<Word>, Refusal> {
    let word = |value: &i32| {
        let refuse = || {
            Refusal::invalid("MALFORMED_FIELD", format!("{field} has the unknown value {value}. Remove it."))
        };
        Wire::try_from(*value).ok().and_then(&known).ok_or_else(refuse)
    };
    values.iter().map(word).collect()
}

pub fn filter(wire: Option<pb::CommandFilter>) -> Result<CommandFilter, Refusal> {
    let wire = wire.unwrap_or_default();
    check_labels(&wire.labels)?;
    check_count("reasons", wire.reasons.len())?;
    wire.reasons.iter().try_for_each(|reason| check_name("A reason", reason))?;
    Ok(CommandFilter {
        command_ids: names("command_ids", &wire.command_ids)?,
        device_ids: names("device_ids", &wire.device_ids)?,
        types: names("types", &wire.types)?,
        states: words("states", &wire.states, pb::State::known)?,
        correlation_id: optional(&wire.correlation_id)?,
        labels: wire.labels,
        needs_review: wire.needs_review,
        worker_ids: names("worker_ids", &wire.worker_ids)?,
        reasons: wire.reasons.into_iter().collect(),
        intent_key: optional(&wire.intent_key)?,
        reach: Default::default(),
    })
}

/// 100 by default, and at most 1,000.
pub fn page_size(wire: i32) -> Result<usize, Refusal> {
    match usize::try_from(wire) {
        Ok(0) => Ok(100),
        Ok(size) => Ok(size.min(1000)),
        Err(_) => {
            Err(Refusal::invalid("MALFORMED_FIELD", "page_size is negative. Use 0 for the default, or more."))
        }
    }
}

pub fn malformed_page_token() -> Refusal {
    Refusal::invalid(
        "MALFORMED_PAGE_TOKEN",
        "That is not a page token. Pass the last reply's next_page_token unchanged.",
    )
}

pub fn page_token(text: &str) -> Result<Option<Number>, Refusal> {
    let number =
        || text.strip_prefix('n').and_then(|digits| i64::from_str_radix(digits, 16).ok()).map(Number);
    (!text.is_empty()).then(|| number().ok_or_else(malformed_page_token)).transpose()
}

pub fn page_token_to_wire(next: Option<Number>) -> String {
    next.map(|number| format!("n{:x}", number.0)).unwrap_or_default()
}
