//! What the server and a worker say to each other.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Cause, CommandId, DeviceId, Effect, Epoch, Evidence, Fence, JournalId, Presence, Reach, ReportStatus,
    Spec, StreamId, Terms, Timestamp, WorkerId, json::Object,
};

#[derive(Clone, Debug)]
pub struct Hello {
    pub worker: WorkerId,
    pub journal: JournalId,
    pub journal_position: u64,
    pub capacity: u32,
    pub start_interval: Duration,
    /// Command types in the catalog's syntax.
    pub types: String,
    /// The limits of the worker's token.
    pub reach: Reach,
}

/// The stream that an event came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    pub worker: WorkerId,
    pub journal: JournalId,
    pub stream: StreamId,
    /// From just before the stream was numbered. Numbers from two epochs cannot be compared.
    pub epoch: Epoch,
    pub reach: Reach,
}

#[derive(Clone, Debug)]
pub enum WorkerEvent {
    Device(DeviceId, DeviceUpdate),
    Report(DeviceId, Report),
}

#[derive(Clone, Debug, Default)]
pub struct DeviceUpdate {
    /// `None` leaves presence, `asleep` and `delayed` as this stream last gave them.
    pub presence: Option<Presence>,
    pub asleep: bool,
    pub delayed: bool,
    pub state: Object,
    pub cached: bool,
    pub released: bool,
    pub after_fence: Fence,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub command_id: CommandId,
    pub fence: Fence,
    pub status: ReportStatus,
    /// Its reason is empty if the worker gave none.
    pub cause: Cause,
    pub result: Option<Arc<Value>>,
    pub progress: Option<f32>,
    /// Of a failed or aborted attempt.
    pub effect: Effect,
    /// Answered from the journal, without acting.
    pub duplicate: bool,
    /// It stands for "accepted" and "executing" as well.
    pub with_steps: bool,
}

impl Report {
    /// The reports that it stands for, which come before it.
    pub fn steps(&self) -> impl Iterator<Item = Self> {
        [ReportStatus::Accepted, ReportStatus::Executing].into_iter().filter(|_| self.with_steps).map(
            |status| Self {
                command_id: self.command_id.clone(),
                fence: self.fence,
                status,
                cause: Cause::new("", Evidence::Worker),
                result: None,
                progress: None,
                effect: Effect::Possible,
                duplicate: false,
                with_steps: false,
            },
        )
    }
}

#[derive(Clone, Debug)]
pub enum Instruction {
    Deliver { attempt: AttemptRef, start_before: Timestamp },
    Query(AttemptRef),
    Cancel(AttemptRef),
    Probe(DeviceId),
}

/// Names an attempt to a worker.
#[derive(Clone, Debug)]
pub struct AttemptRef {
    pub spec: Arc<Spec>,
    pub terms: Arc<Terms>,
    pub fence: Fence,
    pub journal: JournalId,
    pub keep_until: Timestamp,
}
