//! `--json`: the contract's messages, one object a line, in the words that the rest of the product uses.
//!
//! Protobuf's own JSON would write `STATE_SUCCEEDED`, `5.0` and `commandId`, and leave out `false`.

use std::sync::LazyLock;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, ReflectMessage, Value as Wire};
use serde_json::{Value, json};

use super::output;
use crate::{
    client::Receipt,
    model::json::number,
    wire::{self, DESCRIPTORS},
};

static CONTRACT: LazyLock<Option<DescriptorPool>> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).ok());

#[derive(Clone, Copy, clap::Args)]
pub struct Json {
    /// Prints JSON, one object a line.
    #[arg(long = "json", id = "json", env = "ACTONCE_JSON", global = true, display_order = 97)]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    pub wanted: bool,
}

pub fn say(value: &Value) -> anyhow::Result<()> {
    output::say(output::inert(&value.to_string()))
}

/// The message that has this name in the contract.
pub fn of(name: &str, message: &impl prost::Message) -> anyhow::Result<Value> {
    let descriptor =
        CONTRACT.as_ref().and_then(|pool| pool.get_message_by_name(&format!("actonce.v1.{name}")));
    let mut dynamic = DynamicMessage::new(descriptor.with_context(|| format!("The contract lacks {name}."))?);
    dynamic.transcode_from(message)?;
    object(&dynamic)
}

pub fn say_each<M: prost::Message>(name: &str, messages: &[M]) -> anyhow::Result<()> {
    messages.iter().try_for_each(|message| say(&of(name, message)?))
}

/// A command's fields, its verdict, and those of `more`.
pub fn receipt<const N: usize>(receipt: &Receipt, more: [(&str, Value); N]) -> anyhow::Result<Value> {
    let mut line = of("Command", &**receipt)?;
    line["verdict"] = receipt.verdict().to_string().into();
    for (key, value) in more {
        line[key] = value;
    }
    Ok(line)
}

fn object(message: &DynamicMessage) -> anyhow::Result<Value> {
    let descriptor = message.descriptor();
    match descriptor.full_name() {
        "google.protobuf.Struct" => Ok(wire::json::object(message.transcode_to()?).into()),
        "google.protobuf.Value" => Ok(wire::json::value(message.transcode_to()?)),
        "google.protobuf.Timestamp" => {
            let time = wire::time::timestamp(message.transcode_to()?);
            let time = time.and_then(|time| jiff::Timestamp::from_microsecond(time.0).ok());
            Ok(time.map(|time| format!("{time:.6}")).into())
        }
        "google.protobuf.Duration" => {
            Ok(wire::time::duration(message.transcode_to()?).map(crate::model::format_duration).into())
        }
        _ => descriptor
            .fields()
            .map(|field| {
                let absent = field.supports_presence() && !message.has_field(&field);
                let read =
                    if absent { Value::Null } else { value(&message.get_field(&field), &field.kind())? };
                Ok((field.name().to_owned(), read))
            })
            .collect(),
    }
}

fn value(wire: &Wire, kind: &Kind) -> anyhow::Result<Value> {
    Ok(match wire {
        Wire::Bool(flag) => json!(flag),
        Wire::I32(whole) => json!(whole),
        Wire::I64(whole) => json!(whole),
        Wire::U32(whole) => json!(whole),
        Wire::U64(whole) => json!(whole),
        // By way of its digits, or 0.1 would gain nine more.
        Wire::F32(single) => number(single.to_string().parse()?),
        Wire::F64(double) => number(*double),
        Wire::String(text) => json!(text),
        Wire::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)),
        Wire::EnumNumber(code) => word(*code, kind).into(),
        Wire::Message(message) => object(message)?,
        Wire::List(items) => items.iter().map(|item| value(item, kind)).collect::<anyhow::Result<_>>()?,
        Wire::Map(entries) => {
            let kind =
                kind.as_message().context("A map has no entries' type.")?.map_entry_value_field().kind();
            let entry = |(key, item): (&prost_reflect::MapKey, _)| {
                Ok((key.as_str().unwrap_or_default().to_owned(), value(item, &kind)?))
            };
            entries.iter().map(entry).collect::<anyhow::Result<_>>()?
        }
    })
}

/// `STATE_ALREADY_SATISFIED` as `already_satisfied`. An unspecified value has no word.
fn word(code: i32, kind: &Kind) -> Option<String> {
    let words = kind.as_enum().filter(|_| code != 0)?;
    let unspecified = words.default_value();
    let prefix = unspecified.name().strip_suffix("UNSPECIFIED")?;
    Some(words.get_value(code)?.name().strip_prefix(prefix)?.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Timestamp, wire::pb};

    #[test]
    fn a_receipt_has_every_field_in_plain_words() {
        let command = pb::Command {
            state: pb::State::AlreadySatisfied.into(),
            done: true,
            result: Some(wire::json::value_to_wire(&json!({ "level": 5 }))),
            progress: Some(0.1),
            payload: vec![0xff].into(),
            labels: [("room".into(), "hall".into())].into(),
            create_time: Some(Timestamp(1_000_001).into()),
            transitions: vec![pb::Transition { to_state: pb::State::Created.into(), ..Default::default() }],
            ..Default::default()
        };
        let line = receipt(&command.into(), []).unwrap();
        for (path, expected) in [
            ("/state", r#""already_satisfied""#),
            ("/verdict", r#""succeeded""#),
            ("/result", r#"{"level":5}"#),
            ("/progress", "0.1"),
            ("/payload", r#""/w==""#),
            ("/labels", r#"{"room":"hall"}"#),
            ("/create_time", r#""1970-01-01T00:00:01.000001Z""#),
            ("/start_time", "null"),
            ("/late", "false"),
            ("/transitions/0/from_state", "null"),
            ("/transitions/0/to_state", r#""created""#),
        ] {
            assert_eq!(line.pointer(path).unwrap().to_string(), expected, "{path}");
        }
    }
}
