//! Reads one schedule from a catalog file.

use std::time::Duration;

use super::{
    Overlap, Schedule, Task, Timing,
    automation_plan::is_removal,
    entry::{Entry, Line, Table},
    routine_entry::{call, device, object},
    schedule::{cron, zone},
};
use crate::model::{Name, Refusal, Timestamp, automation::RolloutPlan};

const GRACE: Duration = Duration::from_secs(60);
/// Replicas look at the clock once a second, so with less a healthy server could miss a slot.
const LEAST_GRACE: Duration = Duration::from_secs(2);
const TASKS: [&str; 3] = ["command", "routine", "rollout"];

#[derive(Clone, Debug)]
pub(super) struct ScheduleEntry {
    pub name: Name,
    /// `None` removes it.
    pub schedule: Option<Schedule>,
    pub task_line: Line,
}

impl ScheduleEntry {
    pub fn read(entry: Entry) -> Result<Self, Refusal> {
        let name = entry.own_name(Name::parse)?;
        let keys = ["cron", "timezone", "at", "inputs", "grace", "overlap", "remove"];
        let table = entry.table(&[keys.as_slice(), &TASKS].concat())?;
        if is_removal(&table)? {
            return Ok(Self { name, schedule: None, task_line: entry.line });
        }
        let given: Vec<_> = TASKS.iter().filter_map(|key| table.get(key)).collect();
        let [given] = given[..] else {
            return Err(
                entry.refuse(format!("Give {:?} exactly one of command, routine and rollout.", entry.key))
            );
        };
        let schedule = Schedule {
            timing: timing(entry, &table)?,
            task: task(given, &table)?,
            grace: table.read("grace", grace)?.unwrap_or(GRACE),
            overlap: table.read("overlap", Entry::word)?.unwrap_or(Overlap::Skip),
        };
        Ok(Self { name, schedule: Some(schedule), task_line: given.line })
    }
}

fn grace(entry: Entry) -> Result<Duration, Refusal> {
    let too_short =
        || entry.refuse("With so short a grace, a healthy server could miss slots. Use at least 2s.");
    Some(entry.duration()?).filter(|grace| *grace >= LEAST_GRACE).ok_or_else(too_short)
}

fn timing(owner: Entry, table: &Table) -> Result<Timing, Refusal> {
    let named = table.read("timezone", |it| zone(it.text()?).map_err(|problem| it.refuse(problem)))?;
    match (table.get("cron"), table.get("at")) {
        (Some(entry), None) => {
            let expression = entry.text()?.trim().to_owned();
            cron(&expression).map_err(|problem| entry.refuse(problem))?;
            let zone = named.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC").to_owned();
            let timing = Timing::Cron { expression, zone };
            let first =
                timing.calendar().map_err(|problem| entry.refuse(problem))?.after(Timestamp::default());
            first
                .map(|_| timing)
                .ok_or_else(|| entry.refuse("No date fits this cron expression. Correct it."))
        }
        (None, Some(entry)) => {
            let text = entry.time()?;
            let local = || named?.to_timestamp(text.parse().ok()?).ok();
            let time =
                text.parse::<jiff::Timestamp>().ok().or_else(local).map(|it| Timestamp(it.as_microsecond()));
            time.filter(|time| (Timestamp::default()..Timestamp::NEVER).contains(time)).map(Timing::Once).ok_or_else(|| {
                entry.refuse(format!(
                    "at cannot be {text:?}. Write a time with its offset, like \"2030-01-31T08:00:00+01:00\", or \
                     a local time and a timezone."
                ))
            })
        }
        (Some(_), Some(_)) | (None, None) => {
            Err(owner.refuse(format!("Give {:?} exactly one of cron and at.", owner.key)))
        }
    }
}

fn task(entry: Entry, schedule: &Table) -> Result<Task, Refusal> {
    if entry.key == "routine" {
        return Ok(Task::Run(entry.name(Name::parse)?, object(schedule, "inputs")?));
    }
    if let Some(inputs) = schedule.get("inputs") {
        return Err(inputs.refuse(format!("Only a routine has inputs. Put params inside {}.", entry.key)));
    }
    if entry.key == "rollout" {
        return rollout(entry).map(|plan| Task::Rollout(plan.into()));
    }
    let table = entry.table(&["device", "type", "params"])?;
    Ok(Task::Command(device(&table)?, call(&table)?))
}

fn rollout(entry: Entry) -> Result<RolloutPlan, Refusal> {
    let keys = [
        "type",
        "params",
        "labels",
        "canary",
        "rate",
        "max_in_flight",
        "max_failures",
        "continue_on_unknown",
        "ttl",
    ];
    let table = entry.table(&keys)?;
    let whole = |key| {
        table.read(key, |entry| {
            let number = entry.json_value(0)?.as_u64().and_then(|number| u32::try_from(number).ok());
            number
                .ok_or_else(|| entry.refuse(format!("{key} must be a whole number, 0 or more. Correct it.")))
        })
    };
    let rate = |entry: Entry| {
        entry.json_value(0)?.as_f64().ok_or_else(|| entry.refuse("rate must be a number. Remove its quotes."))
    };
    let call = call(&table)?;
    let plan = RolloutPlan {
        type_name: call.type_name,
        params: call.params,
        labels: table.read("labels", Entry::labels)?.unwrap_or_default(),
        canary: whole("canary")?.unwrap_or(RolloutPlan::DEFAULT_CANARY),
        rate: table.read("rate", rate)?,
        max_in_flight: whole("max_in_flight")?.unwrap_or(RolloutPlan::DEFAULT_IN_FLIGHT),
        max_failures: whole("max_failures")?,
        continue_on_unknown: table.read("continue_on_unknown", Entry::flag)?.unwrap_or_default(),
        ttl: table.read("ttl", Entry::duration)?,
    };
    plan.check().map(|()| plan).map_err(|refusal| entry.refuse(refusal))
}
