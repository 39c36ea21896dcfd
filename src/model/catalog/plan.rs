//! Works out what applying a file would change, and checks the catalog that would result.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Adjustment, Catalog, CatalogFile, CommandType, DeclaredDevice, differences, entry::Line,
    file::OverrideEntry, type_entry::TypeEntry,
};
use crate::model::{DeviceId, Refusal, TypeName, did_you_mean, format_duration};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The whole catalog, as it is to be stored.
    pub catalog: Catalog,
    /// Only the devices that are new or changed.
    pub devices: Vec<(DeviceId, DeclaredDevice)>,
    /// Empty when there is nothing to store.
    pub changes: Vec<Change>,
    /// How many things the file names that are already as it says.
    pub unchanged: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// `type`, `device`, `overrides`, `routine` or `schedule`.
    pub kind: &'static str,
    pub name: String,
    pub added: bool,
    /// One line for each key that differs, such as `ack_timeout: 5s -> 10s`.
    pub differences: Vec<String>,
}

impl CatalogFile {
    /// `devices` holds those of [`Self::device_ids`] that exist already.
    pub fn plan(
        &self,
        current: &Catalog,
        devices: &BTreeMap<DeviceId, DeclaredDevice>,
    ) -> Result<Plan, Refusal> {
        let mut plan = Plan::keeping(current);
        self.types.iter().for_each(|entry| plan.put_type(entry));
        if let Some(overrides) = &self.overrides {
            plan.put_overrides(overrides)?;
        }
        self.types.iter().try_for_each(|entry| check_type(&plan.catalog, entry))?;
        check_longer_deadlines(&plan.catalog, self.overrides.as_deref().unwrap_or_default())?;
        plan.raise_revisions(current);

        for device in &self.devices {
            if let Some(wake) = &device.declared.wake {
                find_type(&plan.catalog, wake, device.wake_line)?;
            }
            let differences =
                devices.get(&device.id).map(|old| differences::of_device(old, &device.declared));
            if plan.note("device", &device.id, differences) {
                plan.devices.push((device.id.clone(), device.declared.clone()));
            }
        }
        self.plan_automation(&mut plan, devices)?;
        Ok(plan)
    }

    /// Adds the types that are missing, changes none, and ignores the rest of the file.
    pub fn plan_missing_types(&self, current: &Catalog) -> Result<Plan, Refusal> {
        let types =
            self.types.iter().filter(|entry| !current.types.contains_key(&entry.name)).cloned().collect();
        let missing = Self { types, ..Self::default() };
        let plan = missing.plan(current, &BTreeMap::new())?;
        Ok(Plan { unchanged: self.types.len() - missing.types.len(), ..plan })
    }
}

impl Plan {
    fn keeping(current: &Catalog) -> Self {
        Self { catalog: current.clone(), devices: Vec::new(), changes: Vec::new(), unchanged: 0 }
    }

    /// Counts one thing, which has no `differences` if it is new. Says whether it must be stored.
    pub(super) fn note(&mut self, kind: &'static str, name: &str, differences: Option<Vec<String>>) -> bool {
        if differences.as_ref().is_some_and(Vec::is_empty) {
            self.unchanged += 1;
            return false;
        }
        let (added, differences) = (differences.is_none(), differences.unwrap_or_default());
        self.changes.push(Change { kind, name: name.to_owned(), added, differences });
        true
    }

    fn put_type(&mut self, entry: &TypeEntry) {
        let differences =
            self.catalog.types.get(&entry.name).map(|old| differences::of_type(old, &entry.kind));
        if self.note("type", &entry.name, differences) {
            self.catalog.types.insert(entry.name.clone(), Arc::new(entry.kind.clone()));
        }
    }

    fn put_overrides(&mut self, entries: &[OverrideEntry]) -> Result<(), Refusal> {
        for OverrideEntry { rule, match_line, set_line } in entries {
            let Some(name) = &rule.type_name else { continue };
            let own = find_type(&self.catalog, name, *match_line)?.policy.retry;
            if let Some(retry) = rule.set.retry.filter(|retry| *retry < own) {
                return Err(set_line.refuse(format!(
                    "An override can only make retry stricter, and \"{retry}\" is looser than the \"{own}\" \
                     of {:?}. Remove it, or change the type.",
                    name.as_str()
                )));
            }
        }
        let overrides: Vec<_> = entries.iter().map(|entry| entry.rule.clone()).collect();
        self.note(
            "overrides",
            "overrides",
            Some(differences::of_overrides(&self.catalog.overrides, &overrides)),
        );
        self.catalog.overrides = overrides;
        Ok(())
    }

    fn raise_revisions(&mut self, current: &Catalog) {
        let Catalog { types, overrides, .. } = &mut self.catalog;
        for (name, kind) in types {
            let Some(old) = current.types.get(name) else { continue };
            let [before, after] =
                [&current.overrides, &*overrides].map(|all| all.iter().filter(|rule| rule.covers(name)));
            if !Arc::ptr_eq(old, kind) || before.ne(after) {
                Arc::make_mut(kind).revision = old.revision.saturating_add(1);
            }
        }
    }
}

fn find_type<'a>(catalog: &'a Catalog, name: &TypeName, line: Line) -> Result<&'a CommandType, Refusal> {
    catalog.types.get(name).map(Arc::as_ref).ok_or_else(|| {
        let (name, meant) = (name.as_str(), did_you_mean(name, catalog.types.keys().map(TypeName::as_str)));
        line.refuse(format!("There is no type {name:?}.{meant} Correct the name, or add [types.{name:?}]."))
    })
}

fn check_type(catalog: &Catalog, entry: &TypeEntry) -> Result<(), Refusal> {
    if let Some(compensation) = &entry.kind.compensation {
        find_type(catalog, compensation, entry.compensation_line)?;
    }
    check_retention(catalog, &entry.name, &entry.kind, entry.retention_line)
}

/// New overrides can outlast the retention of a type that the file does not name.
fn check_longer_deadlines(catalog: &Catalog, entries: &[OverrideEntry]) -> Result<(), Refusal> {
    for (name, kind) in &catalog.types {
        let longest = entries.iter().filter(|entry| entry.rule.covers(name)).max_by_key(|entry| {
            let set = &entry.rule.set;
            set.dispatch_timeout.max(set.ack_timeout).max(set.execution_timeout)
        });
        if let Some(entry) = longest {
            check_retention(catalog, name, kind, entry.set_line)?;
        }
    }
    Ok(())
}

/// A copy must be recognised for at least as long as its command can be live, on any device.
fn check_retention(
    catalog: &Catalog,
    name: &TypeName,
    kind: &CommandType,
    line: Line,
) -> Result<(), Refusal> {
    let longest = |own: Duration, adjusted: fn(&Adjustment) -> Option<Duration>| {
        let rules = catalog.overrides.iter().filter(|rule| rule.covers(name));
        rules.filter_map(|rule| adjusted(&rule.set)).fold(own, Duration::max)
    };
    let policy = &kind.policy;
    let needed = longest(policy.dispatch_timeout, |set| set.dispatch_timeout)
        + longest(policy.ack_timeout, |set| set.ack_timeout)
        + longest(policy.execution_timeout, |set| set.execution_timeout);
    if policy.dedup_retention >= needed {
        return Ok(());
    }
    let (name, kept, needed) =
        (name.as_str(), format_duration(policy.dedup_retention), format_duration(needed));
    Err(line.refuse(format!(
        "The dedup_retention of {name:?} is {kept}, but its dispatch, ack and execution timeouts, with \
         overrides, add up to {needed}. Raise dedup_retention to at least that, or shorten them."
    )))
}
