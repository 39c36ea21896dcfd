//! The list of devices, and one device.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};
use strum::VariantArray;

use super::{ROWS, Shown, remote};
use crate::{
    auth::Permission,
    console::{
        Visit,
        counts::{Counts, Look},
        query::word,
        rows,
    },
    engine::Listing,
    model::{CommandFilter, DeviceFilter, DeviceId, DeviceView, Refusal},
};

const RECENT_COMMANDS: usize = 10;
const READINGS: usize = 200;

pub async fn list(visit: &Visit, counts: Option<&Counts>) -> Shown {
    let query = &visit.query;
    let look = Some(query.text("presence")).filter(|text| !text.is_empty());
    let look = look.map(|text| word::<Look>("presence", text)).transpose()?;
    let filter = DeviceFilter { labels: query.labels()?, ..DeviceFilter::default() };
    let after = query.name("after")?.unwrap_or_default();
    let (views, next) = match (look, query.text("id")) {
        (None, "") => visit.within.devices(filter, after, ROWS).await?,
        (look, part) => matching(visit, filter, &after, look, part).await?,
    };
    Ok(json!({
        "devices": Vec::from_iter(views.iter().map(|view| rows::device(view, 4))),
        "looks": looks(counts),
        "paging": visit.paging(next.as_deref().unwrap_or_default()),
    }))
}

/// No index knows presence or parts of IDs, so the last count names the candidates. Each is read afresh.
pub async fn matching(
    visit: &Visit,
    filter: DeviceFilter,
    after: &DeviceId,
    look: Option<Look>,
    part: &str,
) -> Result<(Vec<DeviceView>, Option<DeviceId>), Refusal> {
    let counts = visit.console.counts(&visit.who.fleet).await?;
    let is_candidate =
        |id: &&str| *id > after.as_str() && id.contains(part) && visit.who.reach.admits_device_id(id);
    let mut candidates: Vec<_> = counts.device_ids(look).filter(is_candidate).collect();
    if !filter.labels.is_empty() {
        let labelled = visit.console.store.labelled(&visit.who.fleet, &filter.labels).await?;
        let labelled: HashSet<_> = labelled.split('\n').collect();
        candidates.retain(|id| labelled.contains(id));
    }
    let (mut rest, mut size, mut views) = (&mut candidates[..], ROWS + 1, Vec::new());
    while !rest.is_empty() && views.len() <= ROWS {
        size = size.min(rest.len());
        rest.select_nth_unstable(size - 1);
        let (lowest, others) = rest.split_at_mut(size);
        let device_ids: BTreeSet<_> = lowest.iter().map(|id| DeviceId::trusted(id)).collect();
        let mut from = Some(DeviceId::default());
        while let Some(after) = from.filter(|_| views.len() <= ROWS) {
            let some = DeviceFilter { device_ids: device_ids.clone(), ..filter.clone() };
            let (found, next) = visit.within.devices(some, after, ROWS + 1).await?;
            views.extend(
                found.into_iter().filter(|view| look.is_none_or(|it| it == Look::of(&view.standing))),
            );
            from = next;
        }
        (rest, size) = (others, size * 8);
    }
    let next = (views.len() > ROWS).then(|| views[ROWS - 1].id.clone());
    views.truncate(ROWS);
    Ok((views, next))
}

/// Every look, with how many devices have it if that may be told.
pub fn looks(counts: Option<&Counts>) -> Value {
    let count = |look| counts.map(|counts| counts.looks.get(look).copied().unwrap_or(0));
    Look::VARIANTS.iter().map(|look| json!([look, count(look)])).collect()
}

pub async fn show(visit: &Visit) -> Shown {
    let view = visit.within.device(&visit.query.text("id").parse()?).await?;
    let filter = CommandFilter { device_ids: [view.id.clone()].into(), ..CommandFilter::default() };
    let recent = visit.within.list(Listing { filter, limit: RECENT_COMMANDS, ..Listing::default() }).await?;

    let mut controls = Vec::new();
    if visit.who.may(Permission::Send).is_ok() {
        let types = visit.console.engine.settings(&visit.who.fleet).await?.catalog.types;
        let sendable = types.iter().filter(|(name, _)| visit.who.reach.admits_type(name));
        controls.extend(sendable.map(|(name, kind)| {
            let mut control = remote::control(name, kind);
            control["is_usual"] = json!(recent.commands.iter().any(|it| it.spec.type_name == *name));
            control
        }));
    }
    Ok(json!({
        "device": rows::device(&view, READINGS),
        "commands": Vec::from_iter(recent.commands.iter().map(rows::command)),
        "controls": controls,
    }))
}
