//! Receipts and events, as callers get them. Sensitive params stop here.

use prost_types::Struct;

use crate::{
    model::{Command, Entry, REDACTED, Transition, json, limits},
    wire::{
        json::{object_to_wire, value_to_wire},
        pb,
    },
};

/// About the most that a receipt takes without its body, labels and message.
const FRAME_BYTES: usize = 1600;

/// How much of each command a reply has room for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Without labels as well, and with the message cut short.
    Bare,
    /// Without params, payload and result.
    Abridged,
    Full,
}

impl Detail {
    /// The most detail at which all of these fit in one reply.
    pub fn fitting<'a>(commands: impl Iterator<Item = &'a Command> + Clone) -> Self {
        let fits = |detail: &Self| {
            commands.clone().map(|command| detail.bytes(command)).sum::<usize>() <= limits::REPLY_BYTES
        };
        [Self::Full, Self::Abridged].into_iter().find(fits).unwrap_or(Self::Bare)
    }

    pub fn bytes(self, command: &Command) -> usize {
        let (spec, status) = (&command.spec, &command.status);
        let labels: usize = spec.labels.iter().map(|(key, value)| key.len() + value.len() + 8).sum();
        let body = || spec.body_bytes() + status.result.as_deref().map_or(0, json::size);
        FRAME_BYTES + labels + status.cause.message.len() + if self == Self::Full { body() } else { 0 }
    }
}

pub fn receipt(command: &Command, detail: Detail) -> pb::Command {
    let (spec, terms, status) = (&*command.spec, &*command.terms, &command.status);
    let (is_full, is_bare) = (detail == Detail::Full, detail == Detail::Bare);
    let has_body = !spec.params.is_empty() || !spec.payload.is_empty() || status.result.is_some();
    let message = status.cause.text().to_owned();
    pb::Command {
        command_id: spec.id.as_str().into(),
        device_id: spec.device.as_str().into(),
        r#type: spec.type_name.as_str().into(),
        state: status.state.into(),
        effect: status.effect.into(),
        reason: status.cause.reason.to_string(),
        message: if is_bare { json::storable_text(message, 256) } else { message },
        error_code: status.cause.error_code.clone(),
        evidence: status.cause.evidence.into(),
        result: status.result.as_deref().filter(|_| is_full).map(value_to_wire),
        progress: status.progress,
        attempts: status.attempts.len() as u32,
        late: status.late,
        needs_review: status.needs_review,
        correlation_id: spec.correlation_id.as_str().into(),
        params: (is_full && !spec.params.is_empty()).then(|| redacted_params(command)),
        payload: if is_full { spec.payload.clone() } else { Default::default() },
        intent_key: text(&spec.intent_key),
        labels: if is_bare { Default::default() } else { spec.labels.clone() },
        policy_revision: terms.revision,
        create_time: Some(terms.create_time.into()),
        update_time: Some(status.update_time.into()),
        expire_time: Some(terms.expire_time.into()),
        device_time: status.cause.device_time.map(Into::into),
        transitions: Vec::new(),
        done: status.state.is_done(),
        step: status.step,
        worker_id: status.worker().map(|worker| worker.as_str().into()).unwrap_or_default(),
        related_command_id: text(&status.related),
        version: spec.version,
        priority: spec.priority,
        start_time: spec.start_time.map(Into::into),
        abridged: command.abridged || is_bare || (has_body && !is_full),
        lane: terms.policy.lane.as_str().into(),
        traceparent: spec.trace.traceparent.clone(),
    }
}

pub fn text(name: &Option<impl ToString>) -> String {
    name.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn redacted_params(command: &Command) -> Struct {
    let mut params = object_to_wire(&command.spec.params);
    for name in &command.terms.sensitive_params {
        if let Some(value) = params.fields.get_mut(name) {
            *value = REDACTED.into();
        }
    }
    params
}

pub fn transition(transition: &Transition) -> pb::Transition {
    let cause = &transition.cause;
    pb::Transition {
        step: transition.step,
        from_state: transition.from.map_or(0, Into::into),
        to_state: transition.to.into(),
        effect: transition.effect.into(),
        reason: cause.reason.to_string(),
        message: cause.text().to_owned(),
        error_code: cause.error_code.clone(),
        evidence: cause.evidence.into(),
        actor: transition.actor.as_str().into(),
        attempt: transition.attempt,
        late: transition.late,
        time: Some(transition.time.into()),
        device_time: cause.device_time.map(Into::into),
    }
}

pub fn event(entry: &Entry, of: &Transition) -> pb::CommandEvent {
    let is_outcome = of.to.is_done();
    pb::CommandEvent {
        command_id: entry.command_id.as_str().into(),
        device_id: entry.device_id.as_str().into(),
        r#type: entry.type_name.as_str().into(),
        correlation_id: entry.correlation_id.as_str().into(),
        labels: entry.labels.clone(),
        transition: Some(transition(of)),
        result: entry.result.as_deref().filter(|_| is_outcome).map(value_to_wire),
        traceparent: entry.traceparent.clone(),
        intent_key: text(&entry.intent_key),
        needs_review: entry.needs_review && is_outcome,
    }
}
