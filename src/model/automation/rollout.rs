//! A rollout's plan and its counts. Its devices are kept apart, in pages.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Errand, Source, Verdict, redact};
use crate::model::{CommandId, Labels, Refusal, RunId, State, Timestamp, TypeName, json::Object, words};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RolloutPlan {
    pub type_name: TypeName,
    pub params: Object,
    pub labels: Labels,
    pub canary: u32,
    /// Commands a second.
    pub rate: Option<f64>,
    pub max_in_flight: u32,
    pub max_failures: Option<u32>,
    pub continue_on_unknown: bool,
    pub ttl: Option<Duration>,
}

impl RolloutPlan {
    pub const DEFAULT_CANARY: u32 = 1;
    pub const DEFAULT_IN_FLIGHT: u32 = 500;
    pub const MOST_IN_FLIGHT: u32 = 10_000;
    pub const MOST_TARGETS: u32 = 250_000;

    pub fn check(&self) -> Result<(), Refusal> {
        let problem = if self.labels.is_empty() {
            "A rollout needs labels, so that it cannot reach every device by accident. Give it one.".into()
        } else if !(1..=Self::MOST_IN_FLIGHT).contains(&self.max_in_flight) {
            format!("max_in_flight cannot be {}. Use 1 to {}.", self.max_in_flight, Self::MOST_IN_FLIGHT)
        } else if let Some(rate) = self.rate.filter(|rate| !(0.001..=1e6).contains(rate)) {
            format!("rate cannot be {rate}. Use 0.001 to 1000000 commands a second.")
        } else if self.ttl.is_some_and(|ttl| ttl.is_zero()) {
            "ttl cannot be 0. Give the rollout time to send.".into()
        } else {
            return Ok(());
        };
        Err(Refusal::invalid("INVALID_ROLLOUT", problem))
    }
}

words! {
    pub enum RolloutState {
        Running,
        Paused,
        Halted,
        Finished,
        Cancelled,
    }
}

words! {
    pub enum Steering {
        Pause,
        Resume,
        Cancel,
        Retry,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: RunId,
    pub plan: RolloutPlan,
    pub sensitive_params: Vec<String>,
    pub source: Source,
    pub state: RolloutState,
    pub message: String,
    pub total: u32,
    pub verdicts: BTreeMap<Verdict, u32>,
    pub outcomes: BTreeMap<State, u32>,
    /// The pages that hold a device with each verdict, so that no other page need be read.
    pub pages: BTreeMap<Verdict, BTreeSet<u32>>,
    /// Since it was started, resumed or retried.
    pub failures: u32,
    /// How many more devices must succeed before the rest follow.
    pub canaries_left: u32,
    /// When the rate next allows a command.
    pub next_release: Timestamp,
    /// A schedule's rollout that no replica has taken up by then does not begin.
    pub begin_by: Option<Timestamp>,
    pub create_time: Timestamp,
    pub update_time: Timestamp,
    pub expire_time: Timestamp,
}

impl Rollout {
    pub fn count(&self, verdict: Verdict) -> u32 {
        self.verdicts.get(&verdict).copied().unwrap_or_default()
    }

    pub fn pages_with(&self, verdict: Verdict) -> impl Iterator<Item = u32> {
        self.pages.get(&verdict).into_iter().flatten().copied()
    }

    /// Nothing is in flight, and nothing more is sent unless a person asks.
    pub fn is_done(&self) -> bool {
        self.state != RolloutState::Running && self.count(Verdict::Live) == 0
    }

    /// `index` counts its devices from 0.
    pub fn command_id(&self, index: usize, errand: &Errand) -> CommandId {
        errand.command_id("rollout", &self.id, index + 1)
    }

    /// Its commands, taken together.
    pub fn verdict(&self) -> Verdict {
        let has_acted = self.count(Verdict::FailedAfterActing) > 0
            || self.outcomes.get(&State::Succeeded).is_some_and(|count| *count > 0);
        if !self.is_done() {
            Verdict::Live
        } else if self.count(Verdict::InDoubt) > 0 {
            Verdict::InDoubt
        } else if self.count(Verdict::Succeeded) == self.total {
            Verdict::Succeeded
        } else if has_acted {
            Verdict::FailedAfterActing
        } else {
            Verdict::DidNotAct
        }
    }

    /// The rollout as anyone outside the server may see it.
    pub fn redacted(mut self) -> Self {
        redact(&mut self.plan.params, &self.sensitive_params);
        self
    }
}

/// One of a rollout's devices, as readers see it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub command_id: CommandId,
    pub errand: Errand,
}
