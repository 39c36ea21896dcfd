//! One command: its receipt, its timeline and its attempts.

use std::time::Duration;

use serde_json::{Value, json};

use super::Shown;
use crate::{
    console::{Visit, rows},
    model::{Command, Timestamp, Transition},
    wire::{
        self,
        service::receipt::{Detail, receipt},
    },
};

/// A state's bar is at least this share of the timeline, in percent, so that a brief one shows.
const LEAST_WIDTH: f64 = 0.8;

pub async fn show(visit: &Visit) -> Shown {
    let (command, transitions) =
        visit.within.history(&visit.query.text("id").parse()?, Duration::ZERO).await?;
    let (spec, status) = (&command.spec, &command.status);
    // The receipt is where sensitive params are taken out.
    let params = receipt(&command, Detail::Full).params.map(wire::json::object);
    let trace_id = spec.trace.trace_id();
    let device = if command.was_never_seen() { None } else { visit.within.device(&spec.device).await.ok() };
    Ok(json!({
        "command": rows::command(&command),
        "message": status.cause.text(),
        "cause": status.cause,
        "progress": status.progress,
        "related": status.related,
        "attempts": status.attempts,
        "params": params.map(|params| format!("{:#}", Value::Object(params))),
        "payload_bytes": spec.payload.len(),
        "result": status.result.as_ref().map(|result| format!("{result:#}")),
        "abridged": command.abridged,
        "labels": spec.labels,
        "correlation": spec.correlation_id,
        "intent": spec.intent_key,
        "priority": spec.priority,
        "start": spec.start_time,
        "expires": command.terms.expire_time,
        "revision": command.terms.revision,
        "lane": command.policy().lane,
        "side_effect": command.policy().side_effect,
        "retry": command.policy().retry,
        "trace_id": trace_id,
        "trace_url": visit.console.trace_url.as_ref().map(|url| url.replace("{trace_id}", trace_id)),
        "timeline": timeline(&transitions, visit.console.engine.now()),
        "device": device.map(|device| rows::device(&device, 12)),
        "compensation": compensation(visit, &command).await?,
    }))
}

/// The type that makes up for this one, if the viewer could send it.
async fn compensation(visit: &Visit, command: &Command) -> Shown {
    if !command.status.state.is_done() {
        return Ok(Value::Null);
    }
    let catalog = visit.console.engine.settings(&visit.who.fleet).await?.catalog;
    let name = catalog.types.get(&command.spec.type_name).and_then(|kind| kind.compensation.as_ref());
    let found = name
        .filter(|name| visit.who.reach.admits_type(name))
        .and_then(|name| catalog.types.get_key_value(name));
    Ok(json!(found.map(|(name, kind)| json!({ "type": name, "side_effect": kind.policy.side_effect }))))
}

/// Each step lasts until the next. The last lasts until now if it is live, and an outcome has no length.
fn timeline(transitions: &[Transition], now: Timestamp) -> Vec<Value> {
    let (Some(first), Some(last)) = (transitions.first(), transitions.last()) else { return Vec::new() };
    let live_until = (!last.to.is_done()).then_some(now);
    let whole = live_until.unwrap_or(last.time).since(first.time).as_secs_f64().max(1e-6);
    let percent = |duration: Duration| duration.as_secs_f64() / whole * (100.0 - LEAST_WIDTH);
    let ends = transitions.iter().skip(1).map(|next| Some(next.time)).chain([live_until]);
    let steps = transitions.iter().zip(ends).map(|(transition, end)| {
        let length = end.map(|end| end.since(transition.time));
        json!({
            "is": transition,
            "message": transition.cause.text(),
            "length": length.map(|length| length.as_micros() as u64),
            "x": format!("{:.2}", percent(transition.time.since(first.time))),
            "width": format!("{:.2}", percent(length.unwrap_or_default()) + LEAST_WIDTH),
        })
    });
    steps.collect()
}
