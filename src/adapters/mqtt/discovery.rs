//! Finds devices in the messages by which they, or their bridge, announce them.

use minijinja::Value;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::rules::Assignments;
use crate::{
    adapters::config::{Fields, Layers, Profile, Reader, Scope, Shape, Stage},
    model::{DeviceId, Refusal},
};

pub(super) struct Discovery {
    each: Option<Shape>,
    when: Option<Shape>,
    name: Shape,
    vars: Assignments,
}

impl Discovery {
    pub const KEYS: [&str; 4] = ["each", "when", "name", "vars"];

    pub fn read(reader: &Reader, table: &Layers) -> Result<Self, Refusal> {
        Ok(Self {
            each: reader.shape(table, "each", Stage::Notice)?,
            when: reader.shape(table, "when", Stage::Notice)?,
            name: reader.shape_of(table.require("name", "{{ json.name }}")?, Stage::Notice)?,
            vars: Assignments::read(reader, table)?,
        })
    }

    /// All the devices that this message speaks for.
    pub fn find(&self, scope: &Scope, message: &[(&'static str, Value)]) -> Vec<Profile> {
        let items = match &self.each {
            Some(each) => each.find_value(&scope.with(message.into())).unwrap_or_default(),
            None => vec![Value::UNDEFINED].into(),
        };
        let found = items.try_iter().into_iter().flatten().filter_map(|item| {
            let scope = scope.with([message, &[("item", item)]].concat());
            if self.when.as_ref().is_some_and(|when| !when.holds(&scope)) {
                return None;
            }
            let name = self.name.find_text(&scope)?;
            let id = DeviceId::parse(&utf8_percent_encode(&name, CONTROLS).to_string())
                .inspect_err(|cause| tracing::warn!(%cause, "A discovered device is left out."))
                .ok()?;
            Some(Profile {
                discovered: self.vars.evaluate(&scope),
                ..Profile::new(id, Some(&name), Fields::default())
            })
        });
        found.collect()
    }
}
