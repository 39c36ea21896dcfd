//! Commands, devices and log pages as they are stored.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio_postgres::Row;

use crate::{
    engine::{StoreError, StoreResult},
    model::{
        Claim, Command, CommandId, CorrelationId, Device, DeviceId, Entry, Fingerprint, IntentKey, Job,
        Number, Page, Position, Spec, Status, Terms, Timestamp, TraceContext, TypeName, json,
    },
};

/// The `terms` column: what is fixed about a command and has no column of its own.
#[derive(Serialize, Deserialize)]
struct Fixed<'a> {
    #[serde(flatten)]
    terms: Cow<'a, Terms>,
    #[serde(flatten)]
    trace: Cow<'a, TraceContext>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    start_time: Option<Timestamp>,
}

pub fn terms_text(command: &Command) -> String {
    let spec = &command.spec;
    json::to_text(&Fixed {
        terms: Cow::Borrowed(&command.terms),
        trace: Cow::Borrowed(&spec.trace),
        version: Some(spec.version).filter(|version| *version != 0),
        priority: Some(spec.priority).filter(|priority| *priority != 0),
        start_time: spec.start_time,
    })
}

pub fn page_text(entries: &[Entry]) -> String {
    let mut text = Vec::with_capacity(entries.len() * 800);
    for entry in entries {
        // Neither an entry nor a `Vec` can fail to take JSON.
        let _ = serde_json::to_writer(&mut text, entry);
        text.push(b'\n');
    }
    text.pop();
    String::from_utf8(text).unwrap_or_default()
}

/// How the line of this command's entry begins.
pub fn entry_prefix(id: &CommandId) -> String {
    format!("{{\"command_id\":{},", json::to_text(id))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> StoreResult<T> {
    serde_json::from_str(text).map_err(|error| {
        StoreError::Unavailable(format!("a stored {} cannot be read: {error}", std::any::type_name::<T>()))
    })
}

pub fn page(position: i64, text: &str) -> StoreResult<Page> {
    Ok(Page {
        position: Position(position),
        entries: text.split('\n').map(parse).collect::<StoreResult<_>>()?,
    })
}

pub fn device(text: &str) -> StoreResult<Device> {
    let (labels, wake, servings, memory) = parse(text)?;
    Ok(Device { labels, wake, servings, memory })
}

/// From a row with the command columns of `actonce.reading`.
pub fn claim(row: &Row) -> StoreResult<Claim> {
    let text = |column| row.get::<_, Option<&str>>(column);
    let name = |column| text(column).unwrap_or_default();
    let fingerprint =
        |column| row.get::<_, Option<&[u8]>>(column).and_then(|bytes| bytes.try_into().ok()).map(Fingerprint);

    let fixed: Fixed = parse(name("terms"))?;
    let spec = Spec {
        id: CommandId::trusted(name("command_id")),
        device: DeviceId::trusted(name("device_id")),
        type_name: TypeName::trusted(name("type")),
        params: text("params").map(parse).transpose()?.unwrap_or_default(),
        payload: row.get::<_, Option<&[u8]>>("payload").map(Bytes::copy_from_slice).unwrap_or_default(),
        intent_key: text("intent_key").map(IntentKey::trusted),
        version: fixed.version.unwrap_or_default(),
        priority: fixed.priority.unwrap_or_default(),
        start_time: fixed.start_time,
        correlation_id: CorrelationId::trusted(name("correlation_id")),
        labels: text("labels").map(parse).transpose()?.unwrap_or_default(),
        trace: fixed.trace.into_owned(),
    };
    let terms = Terms {
        fingerprint: fingerprint("fingerprint").unwrap_or_default(),
        create_time: row.get("create_time"),
        intent_round: row.get::<_, Option<i32>>("intent_round").unwrap_or_default(),
        ..fixed.terms.into_owned()
    };
    let mut status: Status = parse(name("status"))?;
    status.result = text("result").map(parse).transpose()?;
    // The page that a commit writes gets its position only then, so the status beside it cannot list it.
    let latest = Position(row.get("position"));
    if status.positions.last() != Some(&latest) {
        status.positions.push(latest);
    }

    Ok(Claim {
        fingerprint: fingerprint("claim").unwrap_or(terms.fingerprint),
        job: name("shelf").parse().ok().map(|shelf| Job { shelf, due: row.get("due") }),
        command: Command {
            number: Number(row.get("number")),
            spec: Arc::new(spec),
            terms: Arc::new(terms),
            status,
            abridged: row.get("abridged"),
        },
    })
}
