//! What the engine counts and logs. Only committed changes get here, so a copy counts nowhere else.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram},
};
use strum::VariantArray;

use super::{Census, Shared};
use crate::{
    machine::Signal,
    model::{Entry, Fleet, State, Timestamp, Transition, reason},
};

/// Devices choose their error codes, so only this many become labels. The rest count as `other`.
const ERROR_CODES: usize = 100;
const SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

pub struct Metrics {
    submitted: Counter<u64>,
    time_in_state: Histogram<f64>,
    outcomes: Counter<u64>,
    retries: Counter<u64>,
    late_outcomes: Counter<u64>,
    contradictions: Counter<u64>,
    dedup_hits: Counter<u64>,
    invalid_transitions: Counter<u64>,
    device_errors: Counter<u64>,
    backlog: Gauge<u64>,
    backlog_age: Gauge<f64>,
    needs_review: Gauge<u64>,
    stream_lag: Histogram<f64>,
    error_codes: Shared<BTreeSet<Arc<str>>>,
}

fn word(key: &'static str, word: impl Into<&'static str>) -> KeyValue {
    KeyValue::new(key, word.into())
}

fn of(fleet: &Fleet) -> KeyValue {
    KeyValue::new("fleet", fleet.shared())
}

impl Metrics {
    pub fn new() -> Self {
        let meter = global::meter("actonce");
        let counter = |name, help| meter.u64_counter(name).with_description(help).build();
        let gauge = |name, help| meter.u64_gauge(name).with_description(help).build();
        let seconds = |name, help| {
            meter
                .f64_histogram(name)
                .with_description(help)
                .with_unit("s")
                .with_boundaries(SECONDS.into())
                .build()
        };
        Self {
            submitted: counter("actonce.commands", "New commands"),
            time_in_state: seconds("actonce.time_in_state", "How long commands stayed in each state"),
            outcomes: counter(
                "actonce.outcomes",
                "Commands that reached an outcome, or another by ruling or evidence",
            ),
            retries: counter("actonce.retries", "Attempts after a command's first"),
            late_outcomes: counter("actonce.late_outcomes", "Unknown commands that evidence settled"),
            contradictions: counter(
                "actonce.contradictions",
                "Reports that disagreed with what was recorded",
            ),
            dedup_hits: counter("actonce.dedup_hits", "Repeats that were caught, by layer"),
            invalid_transitions: counter("actonce.invalid_transitions", "Worker events that were refused"),
            device_errors: counter("actonce.device_errors", "Error codes that devices gave"),
            backlog: gauge("actonce.backlog", "Live commands, by state"),
            backlog_age: (meter.f64_gauge("actonce.backlog_age").with_unit("s"))
                .with_description("The age of the oldest live command, by state")
                .build(),
            needs_review: gauge("actonce.needs_review", "Commands that need review"),
            stream_lag: seconds("actonce.stream_lag", "The age of the oldest event in each stream response"),
            error_codes: Shared::default(),
        }
    }

    pub fn record(&self, fleet: &Fleet, entries: &[Entry]) {
        for entries in entries.chunk_by(|a, b| a.type_name == b.type_name) {
            let of_type = [of(fleet), KeyValue::new("type", entries[0].type_name.shared())];
            for entry in entries {
                for transition in &entry.transitions {
                    self.count(&of_type, transition);
                    log(fleet, entry, transition);
                }
            }
        }
    }

    fn count(&self, of_type: &[KeyValue; 2], transition: &Transition) {
        let [fleet, type_name] = of_type;
        let cause = &transition.cause;
        if cause.reason == reason::NEVER_SEEN {
            return;
        }
        let Some(from) = transition.from else { return self.submitted.add(1, of_type) };
        if cause.reason == reason::CONTRADICTION {
            self.contradictions.add(1, of_type);
        }
        if !cause.error_code.is_empty() {
            self.device_errors
                .add(1, &[fleet.clone(), KeyValue::new("code", self.bounded(&cause.error_code))]);
        }
        if from == transition.to {
            return;
        }
        self.time_in_state.record(transition.after.as_secs_f64(), &[fleet.clone(), word("state", from)]);
        if transition.to == State::Dispatched && transition.attempt > 1 {
            self.retries.add(1, of_type);
        }
        if transition.to.is_done() {
            let (state, effect) = (word("state", transition.to), word("effect", transition.effect));
            self.outcomes.add(1, &[effect, fleet.clone(), state, type_name.clone()]);
        }
        if transition.late {
            self.late_outcomes.add(1, of_type);
        }
    }

    fn bounded(&self, code: &str) -> Arc<str> {
        let mut codes = self.error_codes.lock();
        if codes.len() < ERROR_CODES {
            codes.insert(code.into());
        }
        codes.get(code).cloned().unwrap_or_else(|| "other".into())
    }

    pub fn signal(&self, fleet: &Fleet, signal: Signal) {
        match signal {
            Signal::Duplicate(layer) => self.dedup_hits.add(1, &[of(fleet), word("layer", layer)]),
            Signal::Invalid(cause) => self.invalid_transitions.add(1, &[of(fleet), word("cause", cause)]),
        }
    }

    pub fn malformed(&self, fleet: &Fleet, events: usize) {
        (0..events).for_each(|_| self.signal(fleet, Signal::Invalid("malformed")));
    }

    pub fn streamed(&self, fleet: &Fleet, lag: Duration) {
        self.stream_lag.record(lag.as_secs_f64(), &[of(fleet)]);
    }

    pub fn census(&self, fleet: &Fleet, census: &Census, now: Timestamp) {
        for state in State::VARIANTS.iter().filter(|state| !state.is_done()) {
            let found = census.live.iter().find(|(counted, ..)| counted == state);
            let (_, count, oldest) = found.copied().unwrap_or((*state, 0, now));
            let labels = [of(fleet), word("state", *state)];
            self.backlog.record(count, &labels);
            self.backlog_age.record(now.since(oldest).as_secs_f64(), &labels);
        }
        self.needs_review.record(census.needs_review, &[of(fleet)]);
    }
}

/// Loud only for what a person may have to look at. Params and messages stay out of logs and spans.
fn log(fleet: &Fleet, entry: &Entry, transition: &Transition) {
    macro_rules! line {
        ($level:ident, $text:literal) => {
            tracing::$level!(
                %fleet,
                command_id = %entry.command_id,
                device_id = %entry.device_id,
                correlation_id = %entry.correlation_id,
                trace_id = entry.traceparent.get(3..35),
                state = %transition.to,
                effect = %transition.effect,
                reason = %transition.cause.reason,
                $text
            )
        };
    }
    if transition.to.is_done() && entry.needs_review {
        line!(warn, "A command needs review");
    } else if transition.late {
        line!(info, "A late result arrived");
    } else {
        line!(debug, "A command moved");
    }
}
