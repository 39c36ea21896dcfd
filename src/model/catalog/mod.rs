//! A fleet's command types, the overrides that adjust them by device, and its routines and schedules.

mod automation_plan;
pub mod differences;
mod file;
#[cfg(test)]
mod fuzz;
mod overrides;
mod plan;
mod routine;
mod routine_entry;
mod schedule;
mod schedule_entry;
mod schema;
#[cfg(test)]
mod tests;
mod type_entry;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

pub use file::CatalogFile;
pub use overrides::*;
pub use plan::{Change, Plan};
pub use routine::{Call, Routine, Step};
pub use schedule::{Calendar, Overlap, Schedule, Task, Timing};
pub use schema::*;
pub use type_entry::check_type;

use super::{DeviceId, Labels, Name, Policy, TypeName, entry, json::Object};

/// The stored catalog. Declared devices are kept with the other devices, not here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub types: BTreeMap<TypeName, Arc<CommandType>>,
    pub overrides: Vec<Override>,
    #[serde(default)]
    pub routines: BTreeMap<Name, Arc<Routine>>,
    #[serde(default)]
    pub schedules: BTreeMap<Name, Arc<Schedule>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandType {
    /// 1, 2, 3... It grows whenever the type, or an override that can apply to it, changes.
    pub revision: u32,
    pub policy: Policy,
    pub description: String,
    pub params_schema: Option<ParamsSchema>,
    /// Top-level params that reach the worker and appear nowhere else.
    pub sensitive_params: Vec<String>,
    pub compensation: Option<TypeName>,
    /// State that the device must freshly show before anything is sent.
    pub requires: Object,
}

/// What a catalog file says of one device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclaredDevice {
    pub labels: Labels,
    pub wake: Option<TypeName>,
}

impl Catalog {
    /// The policy for one type on one device. Later overrides win, but `retry` only gets stricter.
    pub fn policy(&self, name: &TypeName, kind: &CommandType, device: &DeviceId, labels: &Labels) -> Policy {
        let mut policy = kind.policy.clone();
        for matching in self.overrides.iter().filter(|candidate| candidate.matches(name, device, labels)) {
            matching.set.apply_to(&mut policy);
        }
        policy
    }
}
