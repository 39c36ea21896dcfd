//! Works out what a file changes about routines and schedules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Catalog, CatalogFile, DeclaredDevice, Plan, Routine, Schedule, Task, Timing,
    entry::{Entry, Line, Table},
    routine::reference,
};
use crate::model::{DeviceId, Name, Refusal, did_you_mean, format_duration};

/// The devices that exist, of those that a file names.
pub(super) type Devices<'a> = BTreeSet<&'a str>;

pub(super) fn is_removal(table: &Table) -> Result<bool, Refusal> {
    Ok(table.read("remove", Entry::flag)?.unwrap_or_default())
}

pub(super) fn check_device(id: &DeviceId, devices: &Devices, line: Line) -> Result<(), Refusal> {
    if devices.contains(id.as_str()) {
        return Ok(());
    }
    let (id, meant) = (id.as_str(), did_you_mean(id, devices.iter().copied()));
    Err(line.refuse(format!("There is no device {id:?}.{meant} Correct the ID, or add [devices.{id:?}].")))
}

impl CatalogFile {
    /// The devices that routines and schedules name.
    pub(super) fn automated_devices(&self) -> impl Iterator<Item = &DeviceId> {
        let tasks = self.schedules.iter().filter_map(|entry| Some(&entry.schedule.as_ref()?.task));
        let scheduled =
            tasks.filter_map(|task| if let Task::Command(device, _) = task { Some(device) } else { None });
        self.routines.iter().flat_map(|entry| entry.device_ids()).chain(scheduled)
    }

    pub(super) fn plan_automation(
        &self,
        plan: &mut Plan,
        stored: &BTreeMap<DeviceId, DeclaredDevice>,
    ) -> Result<(), Refusal> {
        let devices: Devices =
            stored.keys().chain(self.devices.iter().map(|it| &it.id)).map(DeviceId::as_str).collect();
        for entry in &self.routines {
            let new = entry.checked(&plan.catalog, &devices)?;
            let differences = put(&mut plan.catalog.routines, &entry.name, new, routine_differences);
            plan.note("routine", &entry.name, differences);
        }
        for entry in &self.schedules {
            if let Some(schedule) = &entry.schedule {
                if let Task::Command(device, _) = &schedule.task {
                    check_device(device, &devices, entry.task_line)?;
                }
                check_task(&schedule.task, &plan.catalog)
                    .map_err(|refusal| entry.task_line.refuse(refusal))?;
            }
            let differences =
                put(&mut plan.catalog.schedules, &entry.name, entry.schedule.clone(), schedule_differences);
            plan.note("schedule", &entry.name, differences);
        }

        // A schedule that the file does not name must not break at its next slot, when nobody is looking.
        let lines: BTreeMap<_, _> = self.routines.iter().map(|entry| (&entry.name, entry.line)).collect();
        for (name, schedule) in &plan.catalog.schedules {
            if let Task::Run(routine, _) = &schedule.task
                && let Some(line) = lines.get(routine)
                && let Err(refusal) = check_task(&schedule.task, &plan.catalog)
            {
                let name = name.as_str();
                return Err(line
                    .refuse(format!("The schedule {name:?} runs this routine, and would break. {refusal}")));
            }
        }
        Ok(())
    }
}

fn check_task(task: &Task, catalog: &Catalog) -> Result<(), Refusal> {
    match task {
        Task::Command(_, call) => {
            let takes_input = |value: &serde_json::Value| value.as_str().and_then(reference).is_some();
            if call.params.values().any(takes_input) {
                return Err(Refusal::invalid(
                    "UNKNOWN_INPUT",
                    "Only a routine's steps take inputs. Write the value.",
                ));
            }
            catalog.vet(&call.type_name, &call.params).map(drop)
        }
        Task::Run(name, inputs) => catalog.routine(name)?.bind(inputs, catalog).map(drop),
        Task::Rollout(plan) => catalog.vet(&plan.type_name, &plan.params).map(drop),
    }
}

/// Stores or removes one thing, and gives its differences unless it is new.
fn put<T>(
    all: &mut BTreeMap<Name, Arc<T>>,
    name: &Name,
    new: Option<T>,
    compare: fn(&T, &T) -> Vec<String>,
) -> Option<Vec<String>> {
    let Some(new) = new.map(Arc::new) else {
        return Some(all.remove(name).map(|_| "removed".to_owned()).into_iter().collect());
    };
    all.insert(name.clone(), new.clone()).map(|old| compare(&old, &new))
}

// Params and inputs may be secret, so these say only that they differ.

fn routine_differences(old: &Routine, new: &Routine) -> Vec<String> {
    let Routine { description, inputs, steps } = new;
    let steps = (0..steps.len().max(old.steps.len())).filter_map(|index| {
        let change = match (old.steps.get(index), steps.get(index)) {
            (None, _) => "added",
            (_, None) => "removed",
            (old, new) => (old != new).then_some("changed")?,
        };
        Some(format!("step {}: {change}", index + 1))
    });
    let keys = [("description", old.description != *description), ("inputs", old.inputs != *inputs)];
    keys.into_iter()
        .filter(|(_, differs)| *differs)
        .map(|(key, _)| format!("{key}: changed"))
        .chain(steps)
        .collect()
}

fn schedule_differences(old: &Schedule, new: &Schedule) -> Vec<String> {
    let [before, after] = [old, new].map(|Schedule { timing, task: _, grace, overlap }| {
        let when = match timing {
            Timing::Cron { expression, zone } => format!("{expression} in {zone}"),
            Timing::Once(time) => time.to_string(),
        };
        [("when", when), ("grace", format_duration(*grace)), ("overlap", overlap.to_string())]
    });
    let changed = before.into_iter().zip(after).filter(|(before, after)| before != after);
    let lines = changed.map(|((key, before), (_, after))| format!("{key}: {before} -> {after}"));
    lines.chain((old.task != new.task).then(|| "task: changed".to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_routine_or_schedule_is_refused_by_name_and_line() {
        let known = r#"types.code = { side_effect = "action", sensitive_params = ["pin"] }
            devices.door = {}
            routines.enter = { inputs.pin = {}, steps = [{ device = "door", type = "code", params.pin = "${pin}" }] }"#;
        let step = |rest| format!("routines.r = {{ inputs.x = {{}}, steps = [{{ {rest} }}] }}");
        let schedule = |rest| format!("schedules.s = {{ {rest} }}");
        let timed = |rest| format!("schedules.s = {{ routine = 'enter', inputs.pin = 1, {rest} }}");
        for (line, cause) in [
            (step("device = 'dor', type = 'code'"), r#"no device "dor". Did you mean "door""#),
            (step("device = 'door', type = 'cod'"), r#"Did you mean "code""#),
            (step("device = '${y}', type = 'code'"), r#"no input "y""#),
            (step("device = 'door', type = 'code', params.n = 'a-${x}'"), "inside a longer text"),
            (
                step("device = 'door', type = 'code', params = { pin = '${x}', note = '${x}' }"),
                "would show it",
            ),
            (step("device = 'door', type = 'code', compensation = {}"), "names no compensation"),
            (step("device = 'door', type = 'code', params.n = 9007199254740993"), "2^53"),
            (timed("cron = '61 * * * *'"), "not a cron expression"),
            (timed("cron = '0 0 30 2 *'"), "No date fits"),
            (timed("cron = '* * * * *', timezone = 'Europe/Berln'"), r#"Did you mean "Europe/Berlin""#),
            (timed("at = '2030-01-01T08:00'"), "with its offset"),
            (schedule("cron = '* * * * *', routine = 'enter'"), r#"input "pin" has no value"#),
            (schedule("cron = '* * * * *', rollout.type = 'code'"), "needs labels"),
            (schedule("cron = '* * * * *'"), "exactly one of command"),
        ] {
            let plan = |file: CatalogFile| file.plan(&Catalog::default(), &BTreeMap::new());
            let message = CatalogFile::parse(&format!("{known}\n{line}")).and_then(plan).unwrap_err().message;
            assert!(message.starts_with("line 4: ") && message.contains(cause), "{line}: {message}");
        }
    }
}
