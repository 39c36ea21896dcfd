//! A worker's stream. Whatever a device says is made storable, so an outcome is never refused for its text.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::request::missing;
use crate::{
    model::{
        AttemptRef, Cause, DeviceUpdate, Effect, Evidence, Fence, Hello, Instruction, Presence, Reach,
        Refusal, Report, Retry, Timestamp, WorkerEvent,
        json::{storable, storable_result, storable_text},
        limits,
    },
    wire::{
        json, pb,
        time::{duration_field, duration_to_wire, timestamp},
        trace,
    },
};

pub fn hello(wire: Option<pb::Hello>, reach: Reach) -> Result<Hello, Refusal> {
    let wire = wire.ok_or_else(|| missing("The first request's hello"))?;
    if wire.capacity == 0 {
        return Err(missing("capacity"));
    }
    Ok(Hello {
        worker: wire.worker_id.parse()?,
        journal: wire.journal_id.parse()?,
        journal_position: wire.journal_position,
        capacity: wire.capacity,
        start_interval: duration_field("start_interval", wire.start_interval, limits::DURATION)?
            .unwrap_or_default(),
        types: wire.types,
        reach,
    })
}

/// `None` for an event that names nothing valid, or that is of a kind from a newer worker.
pub fn event(wire: pb::WorkerEvent) -> Option<WorkerEvent> {
    match wire.event? {
        pb::worker_event::Event::Device(wire) => {
            Some(WorkerEvent::Device(wire.device_id.parse().ok()?, update(wire)))
        }
        pb::worker_event::Event::Report(wire) => {
            Some(WorkerEvent::Report(wire.device_id.parse().ok()?, report(wire)?))
        }
    }
}

fn update(wire: pb::DeviceUpdate) -> DeviceUpdate {
    // A worker that sets either flag means to say how the device is.
    let presence = wire.presence().known().or((wire.asleep || wire.delayed).then_some(Presence::Unknown));
    let state = storable(Value::Object(json::object(wire.state.unwrap_or_default())), limits::NESTING);
    DeviceUpdate {
        presence,
        asleep: wire.asleep,
        delayed: wire.delayed,
        state: if let Value::Object(state) = state { state } else { Default::default() },
        cached: wire.cached,
        released: wire.released,
        after_fence: Fence(wire.after_fence),
    }
}

fn report(wire: pb::Report) -> Option<Report> {
    let from_device = wire.evidence() == pb::Evidence::DeviceReply;
    Some(Report {
        command_id: wire.command_id.parse().ok()?,
        fence: Fence(wire.fence),
        status: wire.status().known()?,
        effect: wire.effect().known().unwrap_or(Effect::Possible),
        cause: Cause {
            reason: storable_text(wire.reason, limits::NAME_CHARACTERS).into(),
            evidence: if from_device { Evidence::DeviceReply } else { Evidence::Worker },
            message: storable_text(wire.message, limits::MESSAGE_BYTES),
            error_code: storable_text(wire.error_code, limits::NAME_CHARACTERS),
            device_time: wire.device_time.and_then(timestamp),
        },
        result: wire
            .result
            .map(|result| storable_result(json::value(result)))
            .filter(|it| !it.is_null())
            .map(Arc::new),
        progress: wire
            .progress
            .filter(|progress| !progress.is_nan())
            .map(|progress| progress.clamp(0.0, 1.0)),
        duplicate: wire.duplicate,
        with_steps: wire.with_steps,
    })
}

pub fn instruction(instruction: Instruction) -> pb::Instruction {
    use pb::instruction::Instruction as Wire;
    let wire = match instruction {
        Instruction::Deliver { attempt, start_before } => Wire::Deliver(delivery(&attempt, start_before)),
        Instruction::Query(of) => Wire::Query(attempt(&of)),
        Instruction::Cancel(of) => Wire::Cancel(attempt(&of)),
        Instruction::Probe(device) => Wire::Probe(pb::Probe { device_id: device.to_string() }),
    };
    pb::Instruction { instruction: Some(wire) }
}

fn attempt(of: &AttemptRef) -> pb::Attempt {
    pb::Attempt {
        command_id: of.spec.id.as_str().into(),
        device_id: of.spec.device.as_str().into(),
        lane: of.terms.policy.lane.as_str().into(),
        fence: of.fence.0,
        keep_until: Some(of.keep_until.into()),
        journal_id: of.journal.as_str().into(),
    }
}

fn delivery(of: &AttemptRef, start_before: Timestamp) -> pb::Delivery {
    let (spec, terms, policy) = (&*of.spec, &*of.terms, &of.terms.policy);
    let span = tracing::info_span!(
        parent: None,
        "dispatch",
        command_id = %spec.id,
        device_id = %spec.device,
        correlation_id = %spec.correlation_id,
        fence = of.fence.0,
    );
    trace::adopt(&span, &spec.trace);
    let trace = trace::of_span(&span).unwrap_or_else(|| spec.trace.clone());
    pb::Delivery {
        attempt: Some(attempt(of)),
        r#type: spec.type_name.as_str().into(),
        params: (!spec.params.is_empty()).then(|| json::object_to_wire(&spec.params)),
        payload: spec.payload.clone(),
        fingerprint: Bytes::copy_from_slice(&terms.fingerprint.0),
        start_before: Some(start_before.into()),
        execution_timeout: Some(duration_to_wire(policy.execution_timeout)),
        repeatable: policy.retry == Retry::Safe,
        policy_revision: terms.revision,
        correlation_id: spec.correlation_id.as_str().into(),
        traceparent: trace.traceparent,
        tracestate: trace.tracestate,
        sensitive_params: terms.sensitive_params.clone(),
        heartbeat_timeout: policy.heartbeat_timeout.map(duration_to_wire),
    }
}
