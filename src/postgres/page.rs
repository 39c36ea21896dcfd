//! Pages of the log as they are stored: a JSON array on a line for each entry. The `audit_log` view reads
//! the same places, so a new field goes among the rare ones.

use std::{borrow::Cow, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::parse;
use crate::{
    engine::StoreResult,
    model::{
        Actor, Cause, CommandId, CorrelationId, DeviceId, Effect, Entry, Evidence, IntentKey, Labels, Page,
        Position, State, Timestamp, Transition, TypeName, WorkerId, is_default, json,
    },
};

type Text<'a> = Cow<'a, str>;

/// The command, device, type, correlation ID, traceparent, worker, transitions and result.
#[derive(Serialize, Deserialize)]
struct Line<'a>(
    #[serde(borrow)] Text<'a>,
    #[serde(borrow)] Text<'a>,
    #[serde(borrow)] Text<'a>,
    #[serde(borrow)] Text<'a>,
    #[serde(borrow)] Text<'a>,
    #[serde(borrow)] Option<Text<'a>>,
    #[serde(borrow)] Vec<Step<'a>>,
    Option<Cow<'a, Value>>,
    #[serde(default, skip_serializing_if = "is_default")] RareOfLine<'a>,
);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RareOfLine<'a> {
    #[serde(skip_serializing_if = "is_default")]
    labels: Cow<'a, Labels>,
    #[serde(skip_serializing_if = "is_default")]
    intent_key: Option<IntentKey>,
    #[serde(skip_serializing_if = "is_default")]
    needs_review: bool,
}

/// The step, time, from, to, effect, reason, evidence, actor and attempt.
#[derive(Serialize, Deserialize)]
struct Step<'a>(
    u32,
    Timestamp,
    Option<State>,
    State,
    Effect,
    #[serde(borrow)] Text<'a>,
    Evidence,
    #[serde(borrow)] Text<'a>,
    u32,
    #[serde(default, skip_serializing_if = "is_default")] RareOfStep<'a>,
);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RareOfStep<'a> {
    #[serde(skip_serializing_if = "is_default")]
    message: Text<'a>,
    #[serde(skip_serializing_if = "is_default")]
    error_code: Text<'a>,
    #[serde(skip_serializing_if = "is_default")]
    device_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    late: bool,
}

impl<'a> From<&'a Entry> for Line<'a> {
    fn from(entry: &'a Entry) -> Self {
        let (labels, intent_key) = (Cow::Borrowed(&entry.labels), entry.intent_key.clone());
        Self(
            entry.command_id.as_str().into(),
            entry.device_id.as_str().into(),
            entry.type_name.as_str().into(),
            entry.correlation_id.as_str().into(),
            entry.traceparent.as_str().into(),
            entry.worker_id.as_deref().map(Into::into),
            entry.transitions.iter().map(Step::from).collect(),
            entry.result.as_deref().map(Cow::Borrowed),
            RareOfLine { labels, intent_key, needs_review: entry.needs_review },
        )
    }
}

impl From<Line<'_>> for Entry {
    fn from(Line(id, device, kind, correlation, traceparent, worker, steps, result, rare): Line) -> Self {
        Self {
            command_id: CommandId::trusted(&id),
            device_id: DeviceId::trusted(&device),
            type_name: TypeName::trusted(&kind),
            correlation_id: CorrelationId::trusted(&correlation),
            traceparent: traceparent.into_owned(),
            labels: rare.labels.into_owned(),
            intent_key: rare.intent_key,
            worker_id: worker.as_deref().map(WorkerId::trusted),
            needs_review: rare.needs_review,
            result: result.map(|result| Arc::new(result.into_owned())),
            transitions: steps.into_iter().map(Transition::from).collect(),
        }
    }
}

impl<'a> From<&'a Transition> for Step<'a> {
    fn from(it: &'a Transition) -> Self {
        let Cause { reason, evidence, message, error_code, device_time } = &it.cause;
        let (message, error_code) = (message.into(), error_code.into());
        let rare = RareOfStep { message, error_code, device_time: *device_time, late: it.late };
        let (reason, actor) = (Cow::Borrowed(&**reason), it.actor.as_str().into());
        Self(it.step, it.time, it.from, it.to, it.effect, reason, *evidence, actor, it.attempt, rare)
    }
}

impl From<Step<'_>> for Transition {
    fn from(Step(step, time, from, to, effect, reason, evidence, actor, attempt, rare): Step) -> Self {
        let cause = Cause {
            reason: reason.into_owned().into(),
            evidence,
            message: rare.message.into_owned(),
            error_code: rare.error_code.into_owned(),
            device_time: rare.device_time,
        };
        let actor = Actor::trusted(&actor);
        Self { step, from, to, effect, cause, actor, attempt, late: rare.late, time, after: Duration::ZERO }
    }
}

pub fn text(entries: &[Entry]) -> String {
    let mut text = Vec::with_capacity(entries.len() * 512);
    for entry in entries {
        // Neither an entry nor a `Vec` can fail to take JSON.
        let _ = serde_json::to_writer(&mut text, &Line::from(entry));
        text.push(b'\n');
    }
    text.pop();
    String::from_utf8(text).unwrap_or_default()
}

/// How the line of this command's entry begins.
pub fn prefix(id: &CommandId) -> String {
    format!("[{},", json::to_text(id))
}

pub fn entry(line: &str) -> StoreResult<Entry> {
    parse::<Line>(line).map(Entry::from)
}

pub fn read(position: i64, text: &str) -> StoreResult<Page> {
    Ok(Page {
        position: Position(position),
        entries: text.split('\n').map(entry).collect::<StoreResult<_>>()?,
    })
}
