//! Reads a catalog file, and checks all that can be checked without the stored catalog.

use super::{
    Adjustment, DeclaredDevice, Override,
    entry::{Entry, Line, Lines, Table},
    routine_entry::RoutineEntry,
    schedule_entry::ScheduleEntry,
    type_entry::TypeEntry,
};
use crate::model::{DeviceId, Refusal, Retry, TypeName};

/// Each new command is matched against all of them.
const MOST_OVERRIDES: usize = 1000;
const MOST_ATTEMPTS: u32 = 1000;

pub(super) const ADJUSTMENT_KEYS: [&str; 7] = [
    "retry",
    "max_attempts",
    "dispatch_timeout",
    "ack_timeout",
    "execution_timeout",
    "heartbeat_timeout",
    "state_max_age",
];

#[derive(Clone, Debug, Default)]
pub struct CatalogFile {
    pub(super) types: Vec<TypeEntry>,
    pub(super) devices: Vec<DeviceEntry>,
    /// `None` leaves the stored overrides alone.
    pub(super) overrides: Option<Vec<OverrideEntry>>,
    pub(super) routines: Vec<RoutineEntry>,
    pub(super) schedules: Vec<ScheduleEntry>,
}

#[derive(Clone, Debug)]
pub(super) struct DeviceEntry {
    pub id: DeviceId,
    pub declared: DeclaredDevice,
    pub wake_line: Line,
}

#[derive(Clone, Debug)]
pub(super) struct OverrideEntry {
    pub rule: Override,
    pub match_line: Line,
    pub set_line: Line,
}

impl CatalogFile {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let lines = Lines::of(text);
        let document = lines.parse(text)?;
        let file = Entry::document(&document, &lines).table(&[
            "types",
            "devices",
            "overrides",
            "routines",
            "schedules",
        ])?;
        Ok(Self {
            types: file
                .read("types", |all| all.entries()?.map(TypeEntry::read).collect())?
                .unwrap_or_default(),
            devices: file.read("devices", |all| all.entries()?.map(device).collect())?.unwrap_or_default(),
            overrides: file.read("overrides", overrides)?,
            routines: file
                .read("routines", |all| all.entries()?.map(RoutineEntry::read).collect())?
                .unwrap_or_default(),
            schedules: file
                .read("schedules", |all| all.entries()?.map(ScheduleEntry::read).collect())?
                .unwrap_or_default(),
        })
    }

    /// Leaves out the types that a token may not add.
    pub fn keep_types_within(&mut self, reach: &crate::model::Reach) {
        self.types.retain(|entry| reach.admits_type(&entry.name));
    }

    /// The devices that the file declares or sends to.
    pub fn device_ids(&self) -> Vec<DeviceId> {
        self.devices.iter().map(|device| &device.id).chain(self.automated_devices()).cloned().collect()
    }
}

fn device(entry: Entry) -> Result<DeviceEntry, Refusal> {
    let table = entry.table(&["labels", "wake"])?;
    Ok(DeviceEntry {
        id: entry.own_name(DeviceId::parse)?,
        declared: DeclaredDevice {
            labels: table.read("labels", Entry::labels)?.unwrap_or_default(),
            wake: table.read("wake", |wake| wake.name(TypeName::parse))?,
        },
        wake_line: table.get("wake").unwrap_or(entry).line,
    })
}

fn overrides(list: Entry) -> Result<Vec<OverrideEntry>, Refusal> {
    let items = list.items("each override under its own [[overrides]] line")?;
    let read = |(index, item): (usize, Entry)| match index {
        MOST_OVERRIDES => Err(item.refuse(format!(
            "The limit is {MOST_OVERRIDES} overrides. Give similar devices a label, and match that."
        ))),
        _ => one_override(item),
    };
    items.enumerate().map(read).collect()
}

fn one_override(entry: Entry) -> Result<OverrideEntry, Refusal> {
    let table = entry.table(&["match", "set"])?;
    let matched = table.require("match", "Add one, like match = { device = \"door-1\" }.")?;
    let set = table.require("set", "Add one, like set = { ack_timeout = \"45s\" }.")?;
    let wanted = matched.table(&["device", "labels", "type"])?;
    let rule = Override {
        device: wanted.read("device", |device| device.name(DeviceId::parse))?,
        labels: wanted.read("labels", Entry::labels)?.unwrap_or_default(),
        type_name: wanted.read("type", |name| name.name(TypeName::parse))?,
        set: adjustment(&set.table(&ADJUSTMENT_KEYS)?)?,
    };
    if rule.device.is_none() && rule.labels.is_empty() && rule.type_name.is_none() {
        return Err(matched.refuse("match is empty. Give it a device, labels or a type."));
    }
    if rule.type_name.is_none() && rule.set.retry == Some(Retry::Safe) {
        return Err(set.refuse(
            "An override can only make retry stricter, and \"safe\" is the loosest. \
             Use \"query_first\" or \"never\", or remove it.",
        ));
    }
    Ok(OverrideEntry { rule, match_line: matched.line, set_line: set.line })
}

/// Reads the keys that a type and an override share.
pub(super) fn adjustment(table: &Table) -> Result<Adjustment, Refusal> {
    Ok(Adjustment {
        retry: table.read("retry", Entry::word)?,
        max_attempts: table.read("max_attempts", |attempts| attempts.count(MOST_ATTEMPTS))?,
        dispatch_timeout: table.read("dispatch_timeout", Entry::duration)?,
        ack_timeout: table.read("ack_timeout", Entry::duration)?,
        execution_timeout: table.read("execution_timeout", Entry::duration)?,
        heartbeat_timeout: table.read("heartbeat_timeout", Entry::duration)?,
        state_max_age: table.read("state_max_age", Entry::duration)?,
    })
}
