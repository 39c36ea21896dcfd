//! The file that tells the MQTT and HTTP workers how to speak to a kind of device. A preset is such a file.
//!
//! This module reads the parts that both share. Templates are compiled once, whatever the number of devices.

#![cfg_attr(
    not(all(feature = "http", feature = "mqtt")),
    allow(dead_code, unused_imports, reason = "each worker uses its part")
)]

mod command;
mod devices;
#[cfg(test)]
mod fuzz;
mod layers;
mod place;
mod reader;
mod reply;
mod scope;
mod status;
mod template;
#[cfg(test)]
mod tests;
mod types;

use std::{collections::BTreeMap, sync::Arc};

use minijinja::Value;

pub(super) use self::{
    command::{Body, Command, Confirm, Request, patience, shows_all},
    devices::Profile,
    layers::{Layers, Presets},
    place::Place,
    reader::{Reader, Stage},
    reply::{REPLY_KEYS, Reply},
    scope::{Fields, Scope, Vars, from_json, received},
    status::{STATUS_KEYS, Status, StatusRule},
    template::{Shape, Template},
};
pub use self::{devices::Listed, layers::Source};
use super::InvalidSetting;
use crate::{
    model::{Refusal, TypeName, did_you_mean},
    worker::{Cause, Execution, Setback},
};

const KEYS: [&str; 6] = ["preset", "vars", "devices", "types", "commands", "optimistic"];

/// What one transport adds to the format.
pub(super) trait Dialect: Sized {
    /// Where a request goes.
    type Address;
    const PRESETS: Presets;
    const KEYS: &[&str];
    const ADDRESS_KEYS: &[&str];
    /// Keys that a device has beside its variables.
    const DEVICE_KEYS: &[&str];
    /// What templates may use of a message or response.
    const RECEIVED: &[&str];

    fn address(reader: &Reader, table: &Layers, stage: Stage) -> Result<Self::Address, Refusal>;
    fn read(reader: &Reader, file: &Layers) -> Result<Self, Refusal>;
    fn hears_replies(&self) -> bool;
    fn hears_state(&self) -> bool;
}

pub(super) struct Config<D: Dialect> {
    pub dialect: D,
    pub commands: BTreeMap<TypeName, Command<D::Address>>,
    pub devices: Vec<Profile>,
    pub vars: Arc<Vars>,
    /// In the catalog's syntax.
    pub types: String,
    optimistic: Option<Shape>,
}

impl<D: Dialect> Config<D> {
    pub fn load(source: Source) -> Result<Self, InvalidSetting> {
        source.read(D::PRESETS, &[&KEYS, D::KEYS].concat(), |file| {
            let (reader, vars) = Reader::new(file, &source.vars, D::DEVICE_KEYS, D::RECEIVED)?;
            let dialect = D::read(&reader, file)?;
            let mut commands = BTreeMap::new();
            for (name, entries) in file.named("commands")? {
                commands.insert(name.own_name(TypeName::parse)?, Command::read(&reader, entries, &dialect)?);
            }
            if commands.is_empty() {
                return Err(
                    file.refuse("There are no commands. Add a [commands.\"NAME\"] table, or name a preset.")
                );
            }
            let config = Self {
                types: types::read(file, &commands)?,
                devices: devices::read(&reader, file, &source.devices)?,
                optimistic: reader.shape(file, "optimistic", Stage::Device)?,
                vars: Arc::new(vars),
                dialect,
                commands,
            };
            reader.check_all_used(file).map(|()| config)
        })
    }

    pub fn command(&self, execution: &Execution) -> Result<&Command<D::Address>, Setback> {
        self.commands.get(&execution.type_name).ok_or_else(|| {
            let known = || self.commands.keys().map(TypeName::as_str);
            let (name, all) = (execution.type_name.as_str(), known().collect::<Vec<_>>().join(", "));
            let message = format!(
                "This worker cannot send {name:?}.{} It can send {all}.",
                did_you_mean(name, known())
            );
            Setback::Rejected(Cause::new("UNSUPPORTED_TYPE", message))
        })
    }

    /// Whether a device reports what it was asked for, or remembers, in place of what it is.
    pub fn is_optimistic(&self, device: &Value) -> bool {
        self.optimistic.as_ref().is_some_and(|it| it.find(device).is_none_or(|value| value != false))
    }

    /// Tells the operator, once, which settings would allow better evidence.
    pub fn log_advice(&self) {
        let mut advised = BTreeMap::<_, Vec<_>>::new();
        for (name, command) in self.commands.iter().filter(|(_, it)| it.confirm == Confirm::None) {
            advised.entry(command.advice.as_str()).or_default().push(name.as_str());
        }
        for (advice, names) in advised {
            tracing::info!(
                "{}",
                format!("Sent, but not confirmed: {}. {advice}", names.join(", ")).trim_end()
            );
        }
    }
}
