//! A file on top of the presets that it builds on. For each key, the topmost that has it wins.

use std::{collections::BTreeMap, fmt::Display};

use super::Listed;
use crate::{
    adapters::InvalidSetting,
    model::{
        Refusal, did_you_mean,
        entry::{Entry, Lines, Table},
    },
};

/// Each one's name and text.
pub type Presets = &'static [(&'static str, &'static str)];

/// A config file or a preset, and what the command line adds to it.
#[derive(Default)]
pub struct Source {
    name: String,
    text: String,
    is_file: bool,
    /// These win over the file's `[vars]`.
    pub vars: Vec<(String, String)>,
    pub devices: Vec<Listed>,
    /// Names that `--preset` takes too, but that no file can build on.
    pub other_presets: &'static [&'static str],
}

impl Source {
    /// Errors begin with `name`.
    pub fn file(name: impl Display, text: String) -> Self {
        Self { name: name.to_string(), text, is_file: true, ..Self::default() }
    }

    pub fn preset(name: &str) -> Self {
        Self { name: name.into(), text: format!("preset = {}", toml::Value::from(name)), ..Self::default() }
    }

    pub(super) fn read<T>(
        &self,
        presets: Presets,
        keys: &[&str],
        read: impl FnOnce(&Layers) -> Result<T, Refusal>,
    ) -> Result<T, InvalidSetting> {
        let others = if self.is_file { &[] } else { self.other_presets };
        descend(&self.text, &[], presets, others, keys, read).map_err(|Refusal { message, .. }| {
            InvalidSetting(match message.strip_prefix("line ").and_then(|rest| rest.split_once(": ")) {
                Some(_) if self.is_file => format!("{}, {message}", self.name),
                Some((_, problem)) => problem.into(),
                None => message,
            })
        })
    }
}

fn descend<T>(
    text: &str,
    above: &[Entry],
    presets: Presets,
    others: &[&str],
    keys: &[&str],
    read: impl FnOnce(&Layers) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let lines = Lines::of(text);
    let document = lines.parse(text)?;
    let mut root = Entry::document(&document, &lines);
    root.key = "the file";
    let roots = [above, &[root]].concat();
    let Some(base) = root.table(keys)?.get("preset") else { return read(&Layers::of(&roots, keys)?) };
    let (name, names) =
        (base.text()?, || presets.iter().map(|(name, _)| *name).chain(others.iter().copied()));
    let (_, text) = presets.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let (meant, all) = (did_you_mean(name, names()), names().collect::<Vec<_>>().join(", "));
        base.refuse(format!("There is no preset {name:?}.{meant} Use one of {all}."))
    })?;
    descend(text, &roots, presets, others, keys, read)
}

/// One table as each layer has it, topmost first.
pub struct Layers<'a> {
    top: Entry<'a>,
    tables: Vec<Table<'a>>,
}

impl<'a> Layers<'a> {
    /// `entries` is not empty.
    pub fn of(entries: &[Entry<'a>], keys: &[&str]) -> Result<Self, Refusal> {
        Ok(Self {
            top: entries[0],
            tables: entries.iter().map(|it| it.table(keys)).collect::<Result<_, _>>()?,
        })
    }

    pub fn refuse(&self, problem: impl Display) -> Refusal {
        self.top.refuse(problem)
    }

    pub fn get(&self, key: &str) -> Option<Entry<'a>> {
        self.tables.iter().find_map(|table| table.get(key))
    }

    /// What the user's own file says, without the presets.
    pub fn own(&self, key: &str) -> Option<Entry<'a>> {
        self.tables[0].get(key)
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Entry<'a>, Refusal> {
        let missing =
            || self.refuse(format!("{:?} has no {key}. Add one, like {key} = {example:?}.", self.top.key));
        self.get(key).ok_or_else(missing)
    }

    /// Keys that exclude each other.
    pub fn one_of(&self, keys: &[&str]) -> Result<Option<Entry<'a>>, Refusal> {
        for table in &self.tables {
            let mut found = keys.iter().filter_map(|key| table.get(key));
            match (found.next(), found.next()) {
                (Some(one), Some(other)) => {
                    return Err(
                        other.refuse(format!("{} and {} exclude each other. Keep one.", one.key, other.key))
                    );
                }
                (Some(only), None) => return Ok(Some(only)),
                (None, _) => {}
            }
        }
        Ok(None)
    }

    pub fn table(&self, key: &str, keys: &[&str]) -> Result<Option<Self>, Refusal> {
        let entries: Vec<_> = self.tables.iter().filter_map(|table| table.get(key)).collect();
        (!entries.is_empty()).then(|| Self::of(&entries, keys)).transpose()
    }

    /// A table whose keys are the user's own names: for each name, its topmost entry and all of them.
    pub fn named(&self, key: &str) -> Result<Vec<(Entry<'a>, Vec<Entry<'a>>)>, Refusal> {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for table in self.tables.iter().filter_map(|table| table.get(key)) {
            table.entries()?.for_each(|entry| named.entry(entry.key).or_default().push(entry));
        }
        Ok(named.into_values().map(|entries| (entries[0], entries)).collect())
    }
}
