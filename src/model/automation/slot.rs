//! A schedule's history, and a schedule as readers see it.

use serde::{Deserialize, Serialize};

use crate::model::{Actor, CommandId, DeviceId, Name, RunId, Timestamp, catalog::Schedule, words};

words! {
    pub enum SlotResult {
        Fired,
        Missed,
        Skipped,
        Refused,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// Also the ID of its command, run or rollout.
    pub id: CommandId,
    pub schedule: Name,
    pub time: Timestamp,
    pub result: SlotResult,
    pub message: String,
    /// Slots that were missed in a row share one record.
    pub count: u32,
    pub triggered_by: Option<Actor>,
    pub started: Option<Started>,
}

/// What a slot has started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Started {
    Command(DeviceId, CommandId),
    Run(RunId),
    Rollout(RunId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScheduleView {
    pub name: Name,
    /// With sensitive values hidden.
    pub schedule: Schedule,
    pub paused: bool,
    pub next_times: Vec<Timestamp>,
    pub last_slot: Option<Slot>,
}
