//! A schedule's definition, and the times of its slots.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Call, Catalog, routine::not_in_catalog};
use crate::model::{
    DeviceId, Name, Refusal, Timestamp,
    automation::{RolloutPlan, redact},
    did_you_mean,
    json::Object,
    words,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub timing: Timing,
    pub task: Task,
    /// A slot that is older than this is missed.
    pub grace: Duration,
    pub overlap: Overlap,
}

words! {
    /// What a slot does while what the last one started is live.
    pub enum Overlap {
        Skip,
        Allow,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Command(DeviceId, Call),
    /// With its inputs.
    Run(Name, Object),
    Rollout(Box<RolloutPlan>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    Cron { expression: String, zone: String },
    Once(Timestamp),
}

/// A timing, ready to be asked for its slots.
pub enum Calendar {
    Cron(Box<Cron>, TimeZone),
    Once(Timestamp),
}

impl Timing {
    /// It can fail for a timing that was applied, on a replica that lacks the time zone.
    pub fn calendar(&self) -> Result<Calendar, String> {
        match self {
            Self::Cron { expression, zone: name } => {
                Ok(Calendar::Cron(cron(expression)?.into(), zone(name)?))
            }
            Self::Once(time) => Ok(Calendar::Once(*time)),
        }
    }
}

impl Calendar {
    /// The first slot that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Once(at) => Some(*at).filter(|at| *at > time),
            Self::Cron(cron, zone) => {
                let second = jiff::Timestamp::from_second(time.0.div_euclid(1_000_000)).ok()?;
                let next = cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?;
                Some(Timestamp(next.timestamp().as_microsecond()))
            }
        }
    }

    /// `first` and the slots after it.
    pub fn slots_from(&self, first: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(first, |slot| self.after(*slot))
    }
}

pub(super) fn cron(expression: &str) -> Result<Cron, String> {
    // As in classic cron, only a wildcard or a step makes a time fire in both passes of a repeated hour.
    let parser =
        CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(expression).map_err(|error| {
        format!(
            "{expression:?} is not a cron expression: {}. Write minute, hour, day, month and weekday, like \
             \"30 2 * * *\", or put seconds before them.",
            error.to_string().trim_end_matches('.')
        )
    })
}

pub(super) fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let meant = did_you_mean(name, known.iter().map(String::as_str));
        let advice =
            if known.is_empty() { "Install tzdata on the server" } else { "Use one like \"Europe/Berlin\"" };
        format!("There is no time zone {name:?}.{meant} {advice}.")
    })
}

impl Catalog {
    pub fn schedule(&self, name: &Name) -> Result<&Schedule, Refusal> {
        self.schedules.get(name).map(AsRef::as_ref).ok_or_else(|| {
            not_in_catalog("UNKNOWN_SCHEDULE", "schedule", name, self.schedules.keys().map(Name::as_str))
        })
    }
}

impl Schedule {
    /// The schedule as anyone outside the server may see it.
    pub fn redacted(mut self, catalog: &Catalog) -> Self {
        match &mut self.task {
            Task::Command(_, call) => redact(&mut call.params, catalog.sensitive_params(&call.type_name)),
            Task::Rollout(plan) => redact(&mut plan.params, catalog.sensitive_params(&plan.type_name)),
            Task::Run(name, inputs) => match catalog.routines.get(name) {
                Some(routine) => redact(inputs, &routine.sensitive_inputs(catalog)),
                None => inputs.clear(),
            },
        }
        self
    }
}
