//! Lays tallies out for the overview's SVG. A slot is 10 wide, and a plot is 100 high.

use std::{fmt::Write, time::Duration};

use serde_json::{Value, json};

use super::{
    Window,
    render::{figure, span},
};
use crate::{
    engine::Tally,
    model::{State, Timestamp},
};

/// The outcomes that share a colour, from the bottom of a bar up.
const KINDS: [(&str, &str, &[State]); 4] = [
    ("good", "succeeded", &[State::Succeeded, State::AlreadySatisfied]),
    ("idle", "not carried out", &[State::Expired, State::Cancelled, State::Superseded]),
    ("bad", "failed or rejected", &[State::Failed, State::Rejected]),
    ("doubt", "unknown", &[State::Unknown]),
];
/// One unknown among a million successes must still show.
const LEAST_HEIGHT: f64 = 3.0;
/// Replicas have saved their tallies by this long after a slot's end.
const SETTLING: Duration = Duration::from_secs(2);

pub fn plots(window: Window, now: Timestamp, stored: &[(Timestamp, Tally)]) -> Value {
    let start = |slot: u32| now.floor(window.span) - window.span * (window.slots - 1 - slot);
    let tally = |time| stored.iter().find(|it| it.0 == time).map(|it| it.1.clone()).unwrap_or_default();
    let slots: Vec<_> = (0..window.slots).map(start).map(|time| (time, tally(time))).collect();
    let mut total = Tally::default();
    slots.iter().for_each(|(_, tally)| total.add(tally));

    // The slot under way has a rate once enough of it has been saved to divide by.
    let rate = |(time, tally): &(Timestamp, Tally)| {
        let elapsed = now.since(*time);
        let is_known = elapsed >= (window.span + SETTLING).min(SETTLING * 10);
        is_known.then(|| tally.of(State::Created) as f64 / elapsed.min(window.span).as_secs_f64())
    };
    let rates: Vec<_> = slots.iter().map(rate).collect();
    let rate_top = top(rates.iter().flatten().fold(0.2, |most, rate| rate.max(most)));
    let [medians, tails] = [0.5, 0.99].map(|share| {
        Vec::from_iter(slots.iter().map(|(_, tally)| Some(tally.latency(share)?.as_secs_f64())))
    });
    let latency_top = top(tails.iter().flatten().fold(0.002, |most, tail| tail.max(most)));
    let ended = |tally: &Tally| KINDS.iter().map(|kind| sum(tally, kind.2)).sum::<i64>();
    let bar_top = top(slots.iter().map(|(_, tally)| ended(tally)).fold(2, i64::max) as f64);
    let latency = |tally: &Tally, share| tally.latency(share).map_or("–".into(), span);

    let bars = KINDS.iter().zip(bars(&slots, bar_top)).map(|((class, name, states), path)| {
        json!({ "class": class, "name": name, "path": path, "total": sum(&total, states) })
    });
    let tips = slots.iter().zip(&rates).map(|((time, tally), rate)| {
        let outcomes = KINDS.iter().map(|(_, name, states)| (sum(tally, states), name)).filter(|it| it.0 > 0);
        json!({
            "time": time,
            "rate": rate.map(|rate| format!("{} a second", figure(rate))),
            "latency": format!("median {}, p99 {}", latency(tally, 0.5), latency(tally, 0.99)),
            "outcomes": Vec::from_iter(outcomes.map(|(count, name)| format!("{count} {name}"))).join(", "),
        })
    });
    json!({
        "width": window.slots * 10,
        "span": span(window.span),
        "created": total.of(State::Created),
        "ended": ended(&total),
        "rate": {
            "now": figure(rates.iter().flatten().next_back().copied().unwrap_or_default()),
            "line": line(&rates, rate_top),
            "end": rates.iter().flatten().count() * 10 - 5,
            "axis": [figure(rate_top), figure(rate_top / 2.0)],
        },
        "latency": {
            "median": latency(&total, 0.5),
            "tail": latency(&total, 0.99),
            "median_line": line(&medians, latency_top),
            "tail_line": line(&tails, latency_top),
            "axis": [span(Duration::from_secs_f64(latency_top)), span(Duration::from_secs_f64(latency_top / 2.0))],
        },
        "outcomes": { "bars": Vec::from_iter(bars), "axis": [figure(bar_top), figure(bar_top / 2.0)] },
        "tips": Vec::from_iter(tips),
    })
}

fn sum(tally: &Tally, states: &[State]) -> i64 {
    states.iter().map(|state| tally.of(*state)).sum()
}

/// The next round number whose half is round too.
fn top(most: f64) -> f64 {
    let unit = 10_f64.powf(most.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= most)
        .unwrap_or(10.0 * unit)
}

/// A slot without a value breaks the line, and a value on its own is a dot.
fn line(values: &[Option<f64>], top: f64) -> String {
    let mut path = String::new();
    for (slot, value) in values.iter().enumerate() {
        let Some(value) = value else { continue };
        let (x, y) = (slot * 10 + 5, 100.0 - value / top * 100.0);
        let continues = slot > 0 && values[slot - 1].is_some();
        let _ = if continues { write!(path, "L{x} {y:.1}") } else { write!(path, "M{x} {y:.1}h0") };
    }
    path
}

/// One path for each kind of outcome.
fn bars(slots: &[(Timestamp, Tally)], top: f64) -> [String; 4] {
    let mut paths = <[String; 4]>::default();
    for (slot, (_, tally)) in slots.iter().enumerate() {
        let mut y = 100.0;
        for (path, count) in paths.iter_mut().zip(KINDS.map(|kind| sum(tally, kind.2))).filter(|it| it.1 > 0)
        {
            let height = (count as f64 / top * 100.0).max(LEAST_HEIGHT);
            y -= height;
            let _ = write!(path, "M{} {y:.1}h8v{height:.1}h-8z", slot * 10 + 1);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_window_is_counted_and_a_lone_unknown_shows() {
        let mut tally = Tally::default();
        for (state, count) in
            [(State::Created, 300_000), (State::Succeeded, 400_000 - 1), (State::Unknown, 1)]
        {
            tally.0[state as usize] = count;
        }
        let seconds = |seconds: i64| Timestamp(seconds * 1_000_000);
        let stored = [(seconds(400), tally.clone()), (seconds(990), tally)];
        let plots = plots(Window::ALL[0], seconds(1005), &stored);
        assert_eq!((&plots["created"], &plots["rate"]["now"]), (&json!(300_000), &json!("30,000")));
        assert_eq!(plots["outcomes"]["bars"][3]["path"], "M581 -3.0h8v3.0h-8z");
    }
}
