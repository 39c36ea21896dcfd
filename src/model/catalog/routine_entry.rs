//! Reads one routine from a catalog file, and checks it against the types and devices.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{
    Call, Catalog, Routine, Step,
    automation_plan::{Devices, check_device, is_removal},
    entry::{Entry, Line, Table},
    routine::{reference, texts},
    type_entry::description,
};
use crate::model::{DeviceId, Name, Refusal, TypeName, did_you_mean, json::Object, limits};

const MOST_STEPS: usize = 100;
const WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct RoutineEntry {
    pub name: Name,
    pub line: Line,
    /// `None` removes it. A compensation's type may still be empty.
    pub routine: Option<Routine>,
    pub step_lines: Vec<Line>,
}

impl RoutineEntry {
    pub fn read(entry: Entry) -> Result<Self, Refusal> {
        let (name, line) = (entry.own_name(Name::parse)?, entry.line);
        let table = entry.table(&["steps", "inputs", "description", "remove"])?;
        if is_removal(&table)? {
            return Ok(Self { name, line, routine: None, step_lines: Vec::new() });
        }
        let list =
            table.require("steps", "Add steps = [{ device = \"door-1\", type = \"door.unlock\" }].")?;
        let items: Vec<_> = list.items("a list of steps, in [ ]")?.collect();
        if !(1..=MOST_STEPS).contains(&items.len()) {
            return Err(list.refuse(format!("There are {} steps. Give it 1 to {MOST_STEPS}.", items.len())));
        }
        let routine = Routine {
            description: table.read("description", description)?.unwrap_or_default(),
            inputs: table.read("inputs", inputs)?.unwrap_or_default(),
            steps: items.iter().copied().map(step).collect::<Result<_, _>>()?,
        };
        Ok(Self { name, line, routine: Some(routine), step_lines: items.iter().map(|it| it.line).collect() })
    }

    /// The devices that its steps name outright.
    pub fn device_ids(&self) -> impl Iterator<Item = &DeviceId> {
        let steps = self.routine.iter().flat_map(|routine| &routine.steps);
        steps.map(|step| &step.device).filter(|device| reference(device).is_none())
    }

    /// The routine as it is to be stored.
    pub fn checked(&self, catalog: &Catalog, devices: &Devices) -> Result<Option<Routine>, Refusal> {
        let Some(mut routine) = self.routine.clone() else { return Ok(None) };
        for (step, line) in routine.steps.iter_mut().zip(&self.step_lines) {
            let kind = catalog.command_type(&step.call.type_name).map_err(|refusal| line.refuse(refusal))?;
            if let Some(call) = step.compensation.as_mut().filter(|call| call.type_name.is_empty()) {
                call.type_name = kind.compensation.clone().ok_or_else(|| {
                    let name = &step.call.type_name;
                    line.refuse(format!("The type {name} names no compensation. Give this one a type."))
                })?;
            }
            if reference(&step.device).is_none() {
                check_device(&step.device, devices, *line)?;
            }
            for call in step.calls() {
                // Params that take inputs can be checked only once those are known.
                let takes_inputs = call.params.values().flat_map(texts).any(|text| reference(text).is_some());
                let name = &call.type_name;
                let checked =
                    if takes_inputs { catalog.command_type(name) } else { catalog.vet(name, &call.params) };
                checked.map_err(|refusal| line.refuse(refusal))?;
            }
        }
        for (step, line) in routine.steps.iter().zip(&self.step_lines) {
            check_references(&routine, step, catalog).map_err(|problem| line.refuse(problem))?;
        }
        Ok(Some(routine))
    }
}

fn check_references(routine: &Routine, step: &Step, catalog: &Catalog) -> Result<(), String> {
    let sensitive = routine.sensitive_inputs(catalog);
    for (text, is_hidden) in step.texts(catalog) {
        let is_inside =
            |name: &&String| text.contains(&format!("${{{name}}}")) && reference(text) != Some(name);
        if let Some(name) = routine.inputs.keys().find(is_inside) {
            return Err(format!("The input {name:?} stands inside a longer text. Make it the whole value."));
        }
        match reference(text) {
            Some(name) if !routine.inputs.contains_key(name) => {
                let meant = did_you_mean(name, routine.inputs.keys().map(String::as_str));
                return Err(format!(
                    "The routine has no input {name:?}.{meant} Correct it, or add it to inputs."
                ));
            }
            Some(name) if !is_hidden && sensitive.iter().any(|secret| secret == name) => {
                return Err(format!(
                    "The input {name:?} feeds a sensitive param, and this step would show it. Use another input \
                     here, or add the param to its type's sensitive_params."
                ));
            }
            Some(_) | None => {}
        }
    }
    Ok(())
}

fn inputs(all: Entry) -> Result<BTreeMap<String, Option<Value>>, Refusal> {
    let input = |entry: Entry| {
        entry.own_name(Name::parse)?;
        let default =
            entry.table(&["default"])?.read("default", |value| value.json_value(limits::NESTING))?;
        Ok((entry.key.to_owned(), default))
    };
    all.entries()?.map(input).collect()
}

fn step(entry: Entry) -> Result<Step, Refusal> {
    let keys = ["device", "type", "params", "confirm", "within", "accept_handoff", "compensation"];
    let table = entry.table(&keys)?;
    let confirm = object(&table, "confirm")?;
    if let Some(within) = table.get("within").filter(|_| confirm.is_empty()) {
        return Err(
            within.refuse("within is the time for confirm, and there is none. Add confirm, or remove it.")
        );
    }
    Ok(Step {
        device: device(&table)?,
        call: call(&table)?,
        confirm,
        within: table.read("within", Entry::duration)?.unwrap_or(WITHIN),
        accept_handoff: table.read("accept_handoff", Entry::flag)?.unwrap_or_default(),
        compensation: table.read("compensation", compensation)?,
    })
}

fn compensation(entry: Entry) -> Result<Call, Refusal> {
    let table = entry.table(&["type", "params"])?;
    let type_name = table.read("type", |name| name.name(TypeName::parse))?.unwrap_or_default();
    Ok(Call { type_name, params: object(&table, "params")? })
}

pub(super) fn device(table: &Table) -> Result<DeviceId, Refusal> {
    table.require("device", "Add one, like device = \"door-1\".")?.name(DeviceId::parse)
}

pub(super) fn call(table: &Table) -> Result<Call, Refusal> {
    let type_name = table.require("type", "Add one, like type = \"door.unlock\".")?.name(TypeName::parse)?;
    Ok(Call { type_name, params: object(table, "params")? })
}

pub(super) fn object(table: &Table, key: &str) -> Result<Object, Refusal> {
    Ok(table.read(key, |entry| entry.json_object(limits::NESTING))?.unwrap_or_default())
}
