//! Devices, workers, pauses and catalog changes.

use super::{
    receipt::text,
    request::{self, missing},
};
use crate::{
    model::{DeviceFilter, DeviceView, Pause, Refusal, Scope, Worker, catalog::Plan, check_labels, json},
    wire::{
        json::value_to_wire,
        pb::{self, pause_scope::Scope as WireScope},
    },
};

/// A reply lists this many changes, each with differences of at most this many bytes in all.
const CHANGES: usize = 1000;
const DIFFERENCE_BYTES: usize = 2500;

pub fn device(view: DeviceView) -> pb::Device {
    let DeviceView { id, device, standing } = view;
    let state = device.memory.state.into_iter().map(|(key, reading)| {
        let (value, time) = (Some(value_to_wire(&reading.value)), Some(reading.time.into()));
        (key, pb::Reading { value, time, cached: reading.cached })
    });
    pb::Device {
        device_id: id.to_string(),
        labels: device.labels,
        wake: text(&device.wake),
        presence: standing.presence.into(),
        presence_time: standing.since.map(Into::into),
        asleep: standing.asleep,
        delayed: standing.delayed,
        state: state.collect(),
        worker_ids: device.servings.iter().map(|serving| serving.worker.to_string()).collect(),
    }
}

pub fn device_filter(wire: Option<pb::DeviceFilter>) -> Result<DeviceFilter, Refusal> {
    let wire = wire.unwrap_or_default();
    check_labels(&wire.labels)?;
    Ok(DeviceFilter {
        device_ids: request::names("device_ids", &wire.device_ids)?,
        presences: request::words("presences", &wire.presences, pb::Presence::known)?,
        labels: wire.labels,
        reach: Default::default(),
    })
}

pub fn worker(worker: Worker, devices: u32) -> pb::Worker {
    pb::Worker {
        worker_id: worker.id.to_string(),
        journal_id: worker.journal.to_string(),
        attached: worker.attached,
        capacity: worker.capacity,
        devices,
        replica: worker.replica,
        attach_time: Some(worker.attach_time.into()),
        seen_time: Some(worker.seen_time.into()),
    }
}

pub fn scope(wire: Option<pb::PauseScope>) -> Result<Scope, Refusal> {
    match wire.and_then(|wire| wire.scope) {
        Some(WireScope::Fleet(true)) => Ok(Scope::Fleet),
        Some(WireScope::WorkerId(id)) => id.parse().map(Scope::Worker),
        Some(WireScope::Type(name)) => name.parse().map(Scope::Type),
        Some(WireScope::DeviceId(id)) => id.parse().map(Scope::Device),
        Some(WireScope::Fleet(false)) | None => Err(missing("scope")),
    }
}

pub fn pause(pause: Pause) -> pb::Pause {
    let scope = match pause.scope {
        Scope::Fleet => WireScope::Fleet(true),
        Scope::Worker(id) => WireScope::WorkerId(id.to_string()),
        Scope::Type(name) => WireScope::Type(name.to_string()),
        Scope::Device(id) => WireScope::DeviceId(id.to_string()),
    };
    pb::Pause {
        scope: Some(pb::PauseScope { scope: Some(scope) }),
        note: pause.note,
        actor: pause.actor.to_string(),
        time: Some(pause.time.into()),
    }
}

pub fn plan(plan: Plan) -> pb::ApplyCatalogResponse {
    let added = plan.changes.iter().filter(|change| change.added).count();
    let changed = plan.changes.len() - added;
    let changes = plan.changes.into_iter().take(CHANGES).map(|change| {
        let each = DIFFERENCE_BYTES / change.differences.len().max(1);
        pb::CatalogChange {
            kind: change.kind.to_owned(),
            name: change.name,
            added: change.added,
            differences: change.differences.into_iter().map(|line| json::storable_text(line, each)).collect(),
        }
    });
    pb::ApplyCatalogResponse {
        changes: changes.collect(),
        added: added as u32,
        changed: changed as u32,
        unchanged: plan.unchanged as u32,
    }
}
