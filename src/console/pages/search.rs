//! Finds the page for any ID.

use std::time::Duration;

use axum::response::{IntoResponse, Redirect, Response};

use super::{devices, problem};
use crate::{
    console::{Visit, query::Fields},
    model::{Code, DeviceFilter, DeviceId, Refusal, check_name},
};

pub async fn search(visit: Visit) -> Response {
    let text = visit.query.text("q");
    // Spaces are usually pasted by accident, but an ID may have them.
    let found = match find(&visit, text).await {
        Err(_) if text != text.trim() => find(&visit, text.trim()).await,
        found => found,
    };
    match found {
        Ok((path, field, id)) => {
            Redirect::to(&format!("{path}?{}", Fields::default().with(field, id))).into_response()
        }
        Err(refusal) => problem(&visit, &refusal),
    }
}

/// The path of the page, and the field of its query that takes the ID.
async fn find<'a>(visit: &Visit, id: &'a str) -> Result<(&'static str, &'static str, &'a str), Refusal> {
    check_name("The ID to find", id)?;
    if exists(visit.within.history(&id.parse()?, Duration::ZERO).await)? {
        return Ok(("/command", "id", id));
    }
    if exists(visit.within.device(&id.parse()?).await)? {
        return Ok(("/device", "id", id));
    }
    let (console, who) = (&visit.console, &visit.who);
    if exists(console.automation.run(&who.fleet, &who.reach, &id.parse()?, Duration::ZERO).await)? {
        return Ok(("/run", "id", id));
    }
    if exists(console.automation.rollout(&who.fleet, &who.reach, &id.parse()?, Duration::ZERO).await)? {
        return Ok(("/rollout", "id", id));
    }
    // These two have indexes. A worker or a type is looked for where there are few.
    for field in ["correlation", "intent"] {
        let listing =
            Fields::parse(Fields::default().with(field, id).as_bytes()).listing(Default::default(), 1)?;
        if !visit.within.list(listing).await?.commands.is_empty() {
            return Ok(("/commands", field, id));
        }
    }
    if super::Page::Workers.admit(visit).is_ok() && console.store.roster(&who.fleet).await?.0.contains_key(id)
    {
        return Ok(("/commands", "worker", id));
    }
    if who.reach.admits_type(id) && console.engine.settings(&who.fleet).await?.catalog.types.contains_key(id)
    {
        return Ok(("/commands", "type", id));
    }
    if !devices::matching(visit, DeviceFilter::default(), &DeviceId::default(), None, id).await?.0.is_empty()
    {
        return Ok(("/devices", "id", id));
    }
    let message = format!(
        "Nothing has the ID {id}. Search for a whole command ID, correlation ID, intent key, run, rollout, worker or type, or \
         any part of a device's ID."
    );
    Err(Refusal::new(Code::NotFound, "NOT_FOUND", message))
}

fn exists<T>(lookup: Result<T, Refusal>) -> Result<bool, Refusal> {
    match lookup {
        Err(refusal) if refusal.code == Code::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
