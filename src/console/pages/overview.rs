//! The whole fleet at a glance.

use serde_json::{Value, json};

use super::{Shown, devices};
use crate::{
    console::{Visit, Window, counts::Counts, plots::plots, rows},
    model::{Entry, State},
};

const OUTCOMES: usize = 12;

pub async fn show(visit: &Visit, counts: Option<&Counts>) -> Shown {
    let (store, fleet) = (&visit.console.store, &visit.who.fleet);
    let chosen = Window::ALL.into_iter().find(|window| window.name == visit.query.text("window"));
    let window = chosen.unwrap_or(Window::ALL[0]);
    let tallies = store.tallies(fleet, window.span).await?;
    let pages = store.last_pages(fleet).await?;
    let entries = pages.iter().flat_map(|page| page.entries.iter().rev());
    let roster = store.roster(fleet).await?.0;
    Ok(json!({
        "window": window.name,
        "windows": Window::ALL.map(|window| window.name),
        "plots": plots(window, visit.console.engine.now(), &tallies),
        "outcomes": Vec::from_iter(entries.filter_map(outcome).take(OUTCOMES)),
        "workers": { "all": roster.len(), "attached": roster.values().filter(|it| it.attached).count() },
        "counts": counts.map(backlog),
    }))
}

fn outcome(entry: &Entry) -> Option<Value> {
    let last = entry.transitions.last().filter(|last| last.to.is_done())?;
    Some(json!({
        "id": entry.command_id,
        "device": entry.device_id,
        "type": entry.type_name,
        "state": last.to,
        "effect": last.effect,
        "message": rows::brief(last.cause.text()),
        "reason": last.cause.reason,
        "done": true,
        "late": last.late,
        "needs_review": entry.needs_review,
        "step": last.step,
        "updated": last.time,
    }))
}

fn backlog(counts: &Counts) -> Value {
    let mut live = counts.census.live.clone();
    live.sort();
    let total = |wanted: fn(State) -> bool| live.iter().filter(|it| wanted(it.0)).map(|it| it.1).sum::<u64>();
    json!({
        "time": counts.time,
        "waiting": total(|state| state == State::Created),
        "in_flight": total(State::is_in_flight),
        "live": live,
        "devices": counts.looks.values().sum::<usize>(),
        "looks": devices::looks(Some(counts)),
    })
}
