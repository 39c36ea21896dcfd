//! An operator's stop on dispatch.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Actor, DeviceId, Timestamp, TypeName, WorkerId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Fleet,
    Worker(WorkerId),
    Type(TypeName),
    Device(DeviceId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub scope: Scope,
    pub note: String,
    pub actor: Actor,
    pub time: Timestamp,
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => write!(formatter, "the fleet"),
            Self::Worker(id) => write!(formatter, "worker {id}"),
            Self::Type(name) => write!(formatter, "type {name}"),
            Self::Device(id) => write!(formatter, "device {id}"),
        }
    }
}
