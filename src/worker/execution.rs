//! One attempt at a command, as its handler sees it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::{Notify, SetOnce};

use super::{
    Cause, Clock, Setback,
    clock::Sample,
    journal::Key,
    lock,
    reports::{self, START_DEADLINE},
};
use crate::{
    model::{
        CommandId, CorrelationId, DeviceId, Fence, JournalId, Lane, Timestamp, TraceContext, TypeName,
        json::Object,
    },
    wire::{self, pb},
};

/// Names one attempt at a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub command_id: CommandId,
    pub device_id: DeviceId,
    pub lane: Lane,
    /// 0 in a query after a database restore, when the server has forgotten it.
    pub fence: Fence,
    /// How long its record must be kept, on the database's clock.
    pub keep_until: Timestamp,
    /// What [`super::Handler::device_journal`] said when this attempt began.
    pub device_journal: Option<JournalId>,
    pub(super) journal_id: JournalId,
}

impl Attempt {
    pub(super) fn from_wire(attempt: &pb::Attempt) -> Option<Self> {
        Some(Self {
            command_id: CommandId::parse(&attempt.command_id).ok()?,
            device_id: DeviceId::parse(&attempt.device_id).ok()?,
            lane: Lane::trusted(&attempt.lane),
            fence: Fence(attempt.fence),
            keep_until: attempt.keep_until.and_then(wire::time::timestamp).unwrap_or(Timestamp::NEVER),
            device_journal: None,
            journal_id: JournalId::trusted(&attempt.journal_id),
        })
    }

    pub(super) fn key(&self) -> Key {
        Key { device: self.device_id.clone(), command: self.command_id.clone() }
    }
}

/// A command to carry out now. It has no `Debug`, since params can be secret.
pub struct Execution {
    pub attempt: Attempt,
    pub type_name: TypeName,
    pub params: Object,
    pub payload: Bytes,
    /// A digest of the command, for devices that deduplicate.
    pub fingerprint: Bytes,
    pub correlation_id: CorrelationId,
    /// The trace context to pass on to the device.
    pub trace: TraceContext,
    /// Whether the command is safe to send twice.
    pub repeatable: bool,
    /// On the database's clock. Check it with [`Self::time_to_start`].
    pub start_before: Timestamp,
    pub execution_timeout: Duration,
    /// If set, the server wants a [`Self::heartbeat`] more often than this.
    pub heartbeat_timeout: Option<Duration>,
    pub(super) clock: Clock,
    pub(super) sample: Sample,
    pub(super) signals: Arc<Signals>,
}

/// What passes between a running handler and the worker.
#[derive(Default)]
pub(super) struct Signals {
    pub cancelled: SetOnce<()>,
    pub timed_out: SetOnce<()>,
    pub progressed: Notify,
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub progress: Option<f32>,
    pub message: String,
    pub device_time: Option<Timestamp>,
    pub observed: Object,
    pub probe: bool,
}

impl Execution {
    /// The time left in which the command may be handed to the device, or `NotSent` if there is none.
    /// A handler that first connects or queues calls `execution.time_to_start()?` just before it writes.
    pub fn time_to_start(&self) -> Result<Duration, Setback> {
        let left = self.start_before.since(self.sample.upper_bound(&self.clock));
        if left.is_zero() { Err(Setback::NotSent(Cause::from(START_DEADLINE))) } else { Ok(left) }
    }

    /// Ends when a caller asks to cancel. A handler that can stop returns [`Setback::Aborted`], and one
    /// that cannot carries on to its real outcome.
    pub async fn cancelled(&self) {
        self.signals.cancelled.wait().await;
    }

    /// Ends at the execution timeout, or when a worker that is shutting down can wait no longer. The
    /// attempt is then reported unknown, and an outcome that the handler still returns is kept as late.
    pub async fn timed_out(&self) {
        self.signals.timed_out.wait().await;
    }

    /// Reports progress from 0 to 1, which also counts as a heartbeat. Quick calls are merged.
    pub fn progress(&self, fraction: f32, message: impl Into<String>) {
        let message = message.into();
        let mut notes = lock(&self.signals.notes);
        notes.progress = reports::progress(fraction);
        notes.message = message;
        self.heartbeat();
    }

    /// The device's clock, for the next progress report or heartbeat.
    pub fn device_time(&self, time: Timestamp) {
        lock(&self.signals.notes).device_time = Some(time);
    }

    /// Says that the action is still going on.
    pub fn heartbeat(&self) {
        self.signals.progressed.notify_one();
    }

    /// Sends heartbeats as often as the command's type wants them. It never ends.
    pub async fn keep_alive(&self) -> std::convert::Infallible {
        let Some(timeout) = self.heartbeat_timeout else { return std::future::pending().await };
        loop {
            tokio::time::sleep(timeout / 3).await;
            self.heartbeat();
        }
    }

    /// State that the device showed after it was sent this command, and not from a cache. It follows
    /// the outcome to the server, where it can confirm the command.
    pub fn observed(&self, state: Object) {
        lock(&self.signals.notes).observed.extend(state);
    }

    /// Has the device probed once the outcome is reported.
    pub fn probe_afterwards(&self) {
        lock(&self.signals.notes).probe = true;
    }
}
