//! A routine's definition, and how inputs fill its steps in.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Catalog, CommandType};
use crate::model::{
    Code, DeviceId, Name, Refusal, TypeName, did_you_mean,
    json::{self, Object},
    limits,
};

/// All the params of one run, which is read and written whole.
const RUN_BYTES: usize = 2 * limits::BODY_BYTES;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub description: String,
    /// Each with its default, if it has one.
    pub inputs: BTreeMap<String, Option<Value>>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub device: DeviceId,
    pub call: Call,
    /// The state that the device must show afterwards.
    pub confirm: Object,
    pub within: Duration,
    pub accept_handoff: bool,
    pub compensation: Option<Call>,
}

/// A command without its device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub type_name: TypeName,
    pub params: Object,
}

/// The input that a text stands for, if it is `${name}`.
pub(super) fn reference(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}')
}

/// Every text in a value.
pub(super) fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(object) => object.values().flat_map(texts).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}

impl Step {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        [&self.call].into_iter().chain(&self.compensation)
    }

    /// Each of its texts, and whether it stands in a sensitive param.
    pub(super) fn texts(&self, catalog: &Catalog) -> Vec<(&str, bool)> {
        let shown = self.confirm.values().flat_map(texts).chain([self.device.as_str()]);
        let mut all: Vec<_> = shown.map(|text| (text, false)).collect();
        for call in self.calls() {
            for (name, value) in &call.params {
                let is_sensitive = catalog.sensitive_params(&call.type_name).contains(name);
                all.extend(texts(value).into_iter().map(|text| (text, is_sensitive)));
            }
        }
        all
    }
}

impl Routine {
    /// The inputs that feed a sensitive param.
    pub fn sensitive_inputs(&self, catalog: &Catalog) -> Vec<String> {
        let texts = self.steps.iter().flat_map(|step| step.texts(catalog));
        texts
            .filter(|(_, is_sensitive)| *is_sensitive)
            .filter_map(|(text, _)| Some(reference(text)?.into()))
            .collect()
    }

    /// Its steps with the inputs filled in, each checked against its type.
    pub fn bind(&self, given: &Object, catalog: &Catalog) -> Result<Vec<Step>, Refusal> {
        if let Some(unknown) = given.keys().find(|name| !self.inputs.contains_key(*name)) {
            let unknown = json::storable_text(unknown.clone(), limits::NAME_CHARACTERS);
            let meant = did_you_mean(&unknown, self.inputs.keys().map(String::as_str));
            let message = format!("The routine has no input {unknown:?}.{meant} Correct it or leave it out.");
            return Err(Refusal::invalid("UNKNOWN_INPUT", message));
        }
        let mut binder = Binder { inputs: BTreeMap::new(), room: RUN_BYTES };
        for (name, default) in &self.inputs {
            let missing = || {
                Refusal::invalid("MISSING_INPUT", format!("The input {name:?} has no value. Give it one."))
            };
            binder.inputs.insert(name, given.get(name).or(default.as_ref()).ok_or_else(missing)?);
        }
        let bind = |(index, step): (usize, &Step)| {
            let in_step = |it: Refusal| Refusal { message: format!("Step {}: {it}", index + 1), ..it };
            binder.step(step.clone(), catalog).map_err(in_step)
        };
        self.steps.iter().enumerate().map(bind).collect()
    }
}

struct Binder<'a> {
    inputs: BTreeMap<&'a str, &'a Value>,
    /// One large input can be used many times, so the bytes are counted as they are filled in.
    room: usize,
}

impl Binder<'_> {
    fn step(&mut self, mut step: Step, catalog: &Catalog) -> Result<Step, Refusal> {
        if let Some(name) = reference(&step.device) {
            let not_text = || {
                Refusal::invalid("INVALID_INPUT", format!("The input {name:?} names a device. Give it text."))
            };
            step.device =
                self.inputs.get(name).and_then(|value| value.as_str()).ok_or_else(not_text)?.parse()?;
        }
        step.confirm.values_mut().try_for_each(|value| self.fill(value))?;
        check_params(&step.confirm)?;
        for call in [&mut step.call].into_iter().chain(&mut step.compensation) {
            call.params.values_mut().try_for_each(|value| self.fill(value))?;
            catalog.vet(&call.type_name, &call.params)?;
        }
        Ok(step)
    }

    fn fill(&mut self, value: &mut Value) -> Result<(), Refusal> {
        match value {
            Value::Array(items) => return items.iter_mut().try_for_each(|item| self.fill(item)),
            Value::Object(object) => return object.values_mut().try_for_each(|item| self.fill(item)),
            Value::String(text) => {
                if let Some(input) = reference(text).and_then(|name| self.inputs.get(name)) {
                    *value = (*input).clone();
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        self.room = self.room.checked_sub(json::size(value)).ok_or_else(|| {
            let message = format!(
                "A run's params are limited to {RUN_BYTES} bytes in all. Send references to the data."
            );
            Refusal::invalid("BODY_TOO_LARGE", message)
        })?;
        Ok(())
    }
}

impl Catalog {
    pub fn routine(&self, name: &Name) -> Result<&Routine, Refusal> {
        self.routines.get(name).map(AsRef::as_ref).ok_or_else(|| {
            not_in_catalog("UNKNOWN_ROUTINE", "routine", name, self.routines.keys().map(Name::as_str))
        })
    }

    pub fn command_type(&self, name: &TypeName) -> Result<&CommandType, Refusal> {
        self.types.get(name).map(AsRef::as_ref).ok_or_else(|| {
            not_in_catalog("UNKNOWN_TYPE", "command type", name, self.types.keys().map(TypeName::as_str))
        })
    }

    pub fn sensitive_params(&self, name: &TypeName) -> &[String] {
        self.types.get(name).map_or(&[], |kind| &kind.sensitive_params)
    }

    /// Refuses what a submission would be refused for on any device, before anything has acted.
    pub fn vet(&self, name: &TypeName, params: &Object) -> Result<&CommandType, Refusal> {
        let kind = self.command_type(name)?;
        check_params(params)?;
        kind.params_schema.as_ref().map_or(Ok(()), |schema| schema.check(params)).map_err(|problem| {
            let message = format!("The params do not fit the schema of {name}: {problem}. Correct them.");
            Refusal::invalid("INVALID_PARAMS", message)
        })?;
        Ok(kind)
    }
}

pub(super) fn not_in_catalog<'a>(
    reason: &'static str,
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Refusal {
    let meant = did_you_mean(name, known);
    let message = format!(
        "The catalog has no {what} {name:?}.{meant} Correct the name, or add it with `actonce apply`."
    );
    Refusal::new(Code::NotFound, reason, message)
}

/// These params come from a file or are put together from inputs, so no request's checks have seen them.
fn check_params(params: &Object) -> Result<(), Refusal> {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(object) => levels > 0 && object.values().all(|item| fits(item, levels - 1)),
            Value::Number(number) => {
                number.as_f64().is_some_and(|number| number.abs() < limits::WHOLE_NUMBER)
            }
            Value::Null | Value::Bool(_) | Value::String(_) => true,
        }
    }
    if let Some((name, _)) = params.iter().find(|(_, value)| !fits(value, limits::NESTING - 1)) {
        let message = format!(
            "{name:?} is nested past {} levels, or has a number of at least 2^53. Flatten it, or write the \
             number as a string.",
            limits::NESTING
        );
        return Err(Refusal::invalid("INVALID_PARAMS", message));
    }
    if json::object_size(params) > limits::BODY_BYTES {
        let message =
            format!("Params are limited to {} bytes. Send a reference to the data.", limits::BODY_BYTES);
        return Err(Refusal::invalid("BODY_TOO_LARGE", message));
    }
    Ok(())
}
