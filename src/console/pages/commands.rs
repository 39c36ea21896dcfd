//! Lists of commands: all that match a filter, and the review queue.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use strum::VariantArray;

use super::{ROWS, Shown};
use crate::{
    console::{Visit, counts::Counts, rows},
    model::{DeviceFilter, DeviceId, State},
    wire::service::request::page_token_to_wire,
};

/// As many as can be ruled on at once.
const REVIEW_ROWS: usize = 100;

pub async fn list(visit: &Visit) -> Shown {
    let page = visit.within.list(visit.query.listing(visit.console.engine.now(), ROWS)?).await?;
    Ok(json!({
        "commands": Vec::from_iter(page.commands.iter().map(rows::command)),
        "states": State::VARIANTS,
        "filters": visit.query.pairs(),
        "paging": visit.paging(&page_token_to_wire(page.next)),
    }))
}

pub async fn review(visit: &Visit, counts: Option<&Counts>) -> Shown {
    let mut listing = visit.query.listing(visit.console.engine.now(), REVIEW_ROWS)?;
    listing.filter.needs_review = true;
    let page = visit.within.list(listing).await?;

    let device_ids: BTreeSet<_> = page.commands.iter().map(|command| command.spec.device.clone()).collect();
    let mut devices = BTreeMap::new();
    if !device_ids.is_empty() {
        let filter = DeviceFilter { device_ids, ..DeviceFilter::default() };
        let views = visit.within.devices(filter, DeviceId::default(), REVIEW_ROWS).await?.0;
        devices.extend(views.iter().map(|view| (view.id.clone(), rows::device(view, 4))));
    }

    let mut groups = BTreeMap::<&str, Vec<Value>>::new();
    for command in &page.commands {
        let mut row = rows::command(command);
        row["device_now"] = json!(devices.get(&command.spec.device));
        row["sent"] = json!(command.status.attempts.last().map(|attempt| attempt.time));
        groups.entry(&command.status.cause.reason).or_default().push(row);
    }
    Ok(json!({
        "groups": groups,
        "reasons": counts.map(|counts| &counts.review_reasons),
        "paging": visit.paging(&page_token_to_wire(page.next)),
    }))
}
