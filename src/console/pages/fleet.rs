//! How the fleet is set up: its workers, its pauses and its catalog.

use serde_json::{Value, json};

use super::Shown;
use crate::{
    console::{Visit, counts::Counts},
    model::{Code, Pause, Refusal, Scope, TypeName, catalog::differences},
};

const WORKER_ROWS: usize = 200;
const REVISIONS: usize = 50;

pub async fn workers(visit: &Visit, counts: Option<&Counts>) -> Shown {
    let roster = visit.console.store.roster(&visit.who.fleet).await?.0;
    let mut rest = roster.values().filter(|worker| worker.id.as_str() > visit.query.text("after"));
    let page: Vec<_> = rest.by_ref().take(WORKER_ROWS).collect();
    let next = rest.next().and(page.last()).map_or("", |last| &last.id);
    let rows = page.iter().map(|worker| {
        json!({
            "id": worker.id,
            "journal": worker.journal,
            "attached": worker.attached,
            "capacity": worker.capacity,
            "replica": worker.replica,
            "since": if worker.attached { worker.attach_time } else { worker.seen_time },
            "devices": counts.map(|counts| counts.served.get(&worker.id).copied().unwrap_or(0)),
        })
    });
    Ok(json!({ "workers": Vec::from_iter(rows), "paging": visit.paging(next) }))
}

pub fn pause(pause: &Pause) -> Value {
    let (scope, name) = match &pause.scope {
        Scope::Fleet => ("fleet", ""),
        Scope::Worker(id) => ("worker", id.as_str()),
        Scope::Type(name) => ("type", name.as_str()),
        Scope::Device(id) => ("device", id.as_str()),
    };
    let text = pause.scope.to_string();
    json!({ "scope": scope, "name": name, "text": text, "note": pause.note, "actor": pause.actor, "time": pause.time })
}

pub async fn catalog(visit: &Visit) -> Shown {
    let (catalog, reach) = (visit.console.engine.settings(&visit.who.fleet).await?.catalog, &visit.who.reach);
    let types = catalog.types.iter().filter(|(name, _)| reach.admits_type(name)).map(|(name, kind)| {
        json!({ "name": name, "revision": kind.revision, "description": kind.description, "keys": differences::type_keys(kind) })
    });
    // An override names devices and labels, which may be out of reach.
    let overrides = catalog.overrides.iter().filter(|_| !reach.is_limited()).map(differences::override_keys);
    Ok(json!({ "types": Vec::from_iter(types), "overrides": Vec::from_iter(overrides) }))
}

pub async fn command_type(visit: &Visit) -> Shown {
    let name: TypeName = visit.query.text("name").parse()?;
    let revisions = visit.console.store.revisions(&visit.who.fleet, &name, REVISIONS as i64 + 1).await?;
    let Some(newest) = revisions.first().filter(|_| visit.who.reach.admits_type(&name)) else {
        let message = format!("The catalog has no type {name}. Add it with `actonce apply`.");
        return Err(Refusal::new(Code::NotFound, "UNKNOWN_TYPE", message));
    };
    let history = revisions.iter().enumerate().take(REVISIONS).map(|(index, revision)| {
        let changes =
            revisions.get(index + 1).map(|earlier| differences::of_type(&earlier.kind, &revision.kind));
        json!({ "number": revision.kind.revision, "time": revision.time, "changes": changes })
    });
    Ok(json!({
        "name": name,
        "description": newest.kind.description,
        "keys": differences::type_keys(&newest.kind),
        "schema": newest.kind.params_schema.as_ref().map(|schema| format!("{:#}", schema.source())),
        "revisions": Vec::from_iter(history),
    }))
}
