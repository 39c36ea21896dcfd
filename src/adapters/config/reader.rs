//! Compiles a file's templates, and catches the names that are misspelt in them.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use minijinja::Value;
use toml::de::DeValue;

use super::{Layers, Shape, Template, Vars, from_json};
use crate::model::{Refusal, did_you_mean, entry::Entry};

const OF_DEVICE: [&str; 2] = ["device", "name"];
const OF_COMMAND: [&str; 5] = ["params", "command_id", "correlation_id", "traceparent", "request"];
const ALWAYS: [&str; 3] = ["worker", "range", "dict"];

/// When a template is used, which decides what it can see.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Before any device is known.
    Start,
    Device,
    Read,
    Command,
    /// A message that belongs to no one device.
    Notice,
    /// A message or response from a device.
    Answer,
}

pub struct Reader {
    vars: BTreeSet<Arc<str>>,
    pub(super) device_keys: &'static [&'static str],
    received: &'static [&'static str],
    /// Paths like `params.on`, in the order of their use.
    used: RefCell<Vec<String>>,
}

impl Reader {
    pub(super) fn new(
        file: &Layers,
        given: &[(String, String)],
        device_keys: &'static [&'static str],
        received: &'static [&'static str],
    ) -> Result<(Self, Vars), Refusal> {
        let declared = file.named("vars")?;
        let vars = declared.iter().map(|(entry, _)| entry.key.into()).collect();
        let (reader, mut vars) =
            (Self { vars, device_keys, received, used: RefCell::default() }, Vars::new());
        for (name, value) in given {
            let name = reader.var(name).map_err(|problem| Refusal::invalid("INVALID_CONFIG", problem))?;
            let scalar = serde_json::from_str::<serde_json::Value>(value)
                .ok()
                .filter(|it| it.is_boolean() || it.is_i64());
            vars.insert(
                name,
                Shape::Constant(scalar.map_or_else(|| value.as_str().into(), |it| from_json(&it))),
            );
        }
        for (entry, _) in declared {
            if [&OF_DEVICE[..], &OF_COMMAND, &ALWAYS, device_keys, received].concat().contains(&entry.key) {
                return Err(
                    entry.refuse(format!("{:?} is built in. Give the variable another name.", entry.key))
                );
            }
            if !vars.contains_key(entry.key) {
                let shape = match entry.value() {
                    DeValue::Table(table) if table.contains_key("env") => Shape::Constant(constant(entry)?),
                    _ => reader.shape_of(entry, Stage::Device)?,
                };
                vars.insert(entry.key.into(), shape);
            }
        }
        Ok((reader, vars))
    }

    pub(super) fn var_names(&self) -> impl Iterator<Item = &str> {
        self.vars.iter().map(|name| &**name)
    }

    /// A name from `[vars]`, shared by all who have a value for it.
    pub fn var(&self, name: &str) -> Result<Arc<str>, String> {
        self.vars.get(name).cloned().ok_or_else(|| {
            let (meant, all) =
                (did_you_mean(name, self.var_names()), self.var_names().collect::<Vec<_>>().join(", "));
            format!("{name:?} is not a variable.{meant} Declare it under [vars], which has: {all}.")
        })
    }

    pub fn template(&self, entry: Entry, stage: Stage) -> Result<Template, Refusal> {
        let template = Template::compile(entry.text()?, matches!(stage, Stage::Command | Stage::Read))
            .map_err(|problem| {
                entry.refuse(format!("{} is not a template: {problem}. Correct it.", entry.key))
            })?;
        let built_in = match stage {
            Stage::Start => Vec::new(),
            Stage::Device => OF_DEVICE.into(),
            Stage::Read => [&OF_DEVICE[..], &["request"]].concat(),
            Stage::Command => [&OF_DEVICE[..], &OF_COMMAND].concat(),
            Stage::Notice => self.received.into(),
            Stage::Answer => [&OF_DEVICE, self.received].concat(),
        };
        let known = || built_in.iter().copied().chain(ALWAYS).chain(self.var_names());
        let mut names = template.uses.iter().map(|path| root(path));
        if let Some(name) = names.find(|name| known().all(|it| it != *name)) {
            let (key, meant) = (entry.key, did_you_mean(name, known()));
            return Err(entry.refuse(format!(
                "{key} uses {name:?}, which is not known here.{meant} Correct it, or declare it under [vars]."
            )));
        }
        self.used.borrow_mut().extend(template.uses.iter().cloned());
        Ok(template)
    }

    pub fn shape(&self, table: &Layers, key: &str, stage: Stage) -> Result<Option<Shape>, Refusal> {
        table.get(key).map(|entry| self.shape_of(entry, stage)).transpose()
    }

    pub fn shape_of(&self, entry: Entry, stage: Stage) -> Result<Shape, Refusal> {
        Ok(match entry.value() {
            DeValue::String(text) if text.contains("{{") => Shape::Template(self.template(entry, stage)?),
            DeValue::Array(_) => Shape::List(
                entry.items("a list")?.map(|it| self.shape_of(it, stage)).collect::<Result<_, _>>()?,
            ),
            DeValue::Table(_) => {
                let fields = entry.entries()?.map(|it| Ok((it.key.to_owned(), self.shape_of(it, stage)?)));
                Shape::Table(fields.collect::<Result<_, Refusal>>()?)
            }
            _ => Shape::Constant(from_json(&entry.json()?)),
        })
    }

    /// Also gives the variables that the templates of `read` use.
    pub(super) fn tracking<T>(
        &self,
        read: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<(T, Vec<String>), Refusal> {
        let before = self.used.borrow().len();
        read().map(|it| (it, self.used.borrow()[before..].into()))
    }

    /// A misspelt variable would otherwise leave the preset's own in force.
    pub(super) fn check_all_used(&self, file: &Layers) -> Result<(), Refusal> {
        let used = self.used.borrow();
        for (entry, layers) in file.named("vars")? {
            let is_own = file
                .own("vars")
                .and_then(|own| own.value().as_table())
                .is_some_and(|own| own.contains_key(entry.key));
            if is_own && layers.len() == 1 && used.iter().all(|path| root(path) != entry.key) {
                let meant = did_you_mean(entry.key, self.var_names().filter(|name| *name != entry.key));
                return Err(entry.refuse(format!(
                    "No template uses the variable {:?}.{meant} Correct or remove it.",
                    entry.key
                )));
            }
        }
        Ok(())
    }
}

fn root(path: &str) -> &str {
    path.split_once('.').map_or(path, |(root, _)| root)
}

/// A plain value, or `{ env = "NAME" }`.
pub(super) fn constant(entry: Entry) -> Result<Value, Refusal> {
    if !entry.value().as_table().is_some_and(|table| table.contains_key("env")) {
        return Ok(from_json(&entry.json()?));
    }
    let name = entry.table(&["env"])?.require("env", "")?.text()?;
    // No line is given, since the entry may be a preset's.
    let missing =
        || format!("The environment variable {name} is not set, and {} needs it. Set it.", entry.key);
    let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    value.map(|value| value.trim().into()).ok_or_else(|| Refusal::invalid("INVALID_CONFIG", missing()))
}
