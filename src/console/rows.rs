//! Commands and devices as templates see them. Params are not among what a row has.

use serde_json::{Value, json};

use super::counts::Look;
use crate::model::{Command, DeviceView, json::storable_text};

/// A list shows this much of a message or a reading.
const BRIEF_BYTES: usize = 200;

pub fn command(command: &Command) -> Value {
    let (spec, status) = (&command.spec, &command.status);
    json!({
        "id": spec.id,
        "device": spec.device,
        "type": spec.type_name,
        "state": status.state,
        "effect": status.effect,
        "reason": status.cause.reason,
        "message": brief(status.cause.text()),
        "late": status.late,
        "needs_review": status.needs_review,
        "done": status.state.is_done(),
        "step": status.step,
        "created": command.terms.create_time,
        "updated": status.update_time,
        "took": status.update_time.since(command.due_from()).as_micros() as u64,
    })
}

/// With at most this many readings.
pub fn device(view: &DeviceView, readings: usize) -> Value {
    let state = &view.device.memory.state;
    let shown = state.iter().take(readings).map(|(key, reading)| {
        let value = brief(&reading.value.to_string());
        json!({ "key": key, "value": value, "time": reading.time, "cached": reading.cached })
    });
    json!({
        "id": view.id,
        "look": Look::of(&view.standing),
        "since": view.standing.since,
        "labels": view.device.labels,
        "wake": view.device.wake,
        "workers": Vec::from_iter(view.device.servings.iter().map(|serving| &serving.worker)),
        "readings": Vec::from_iter(shown),
        "more_readings": state.len().saturating_sub(readings),
    })
}

pub fn brief(text: &str) -> String {
    storable_text(text.to_owned(), BRIEF_BYTES)
}
