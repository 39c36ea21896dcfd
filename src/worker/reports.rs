//! Builds reports that the journal and the server can always store.

use super::{Cause, Outcome, Setback, journal::Key};
use crate::{
    model::{
        Effect, Evidence, Fence, ReportStatus, Secrets, Timestamp,
        json::{storable_result, storable_text},
        limits,
    },
    wire::{self, pb},
};

/// A cause that the worker finds by itself: the reason and the message.
#[derive(Clone, Copy)]
pub(super) struct Finding(pub &'static str, pub &'static str);

pub(super) const START_DEADLINE: Finding =
    Finding("START_DEADLINE", "The time to start had passed, so this attempt was not sent.");
pub(super) const STALE_FENCE: Finding =
    Finding("STALE_FENCE", "A newer attempt has begun in this lane, so this one was not sent.");
pub(super) const LANE_BUSY: Finding =
    Finding("LANE_BUSY", "An earlier action in this lane has not stopped, so this attempt was not sent.");
pub(super) const NEVER_BEGUN: Finding =
    Finding("NEVER_BEGUN", "The worker had not begun this attempt, and now never will.");
pub(super) const WORKER_STOPPING: Finding =
    Finding("WORKER_STOPPING", "The worker shut down before it could begin, so this attempt was not sent.");
pub(super) const BEGUN_NOT_SAVED: Finding =
    Finding("JOURNAL_FAILED", "The worker's journal failed, so this attempt was not sent. Check its disk.");
pub(super) const JOURNAL_FAILED: Finding =
    Finding("JOURNAL_FAILED", "The worker's journal failed, so it can prove nothing. Check its disk.");
pub(super) const INTERRUPTED: Finding =
    Finding("INTERRUPTED", "The worker began the action and recorded no outcome. Check the device.");
pub(super) const OTHER_JOURNAL: Finding = Finding(
    "OTHER_JOURNAL",
    "This journal cannot vouch for an attempt that went to another. Check the device.",
);
pub(super) const NO_RECORD: Finding =
    Finding("NO_RECORD", "The journal has no outcome, and that proves nothing any more. Check the device.");
pub(super) const EXECUTION_TIMEOUT: Finding =
    Finding("EXECUTION_TIMEOUT", "The action did not finish in time. Check the device.");
pub(super) const HANDLER_PANIC: Finding =
    Finding("HANDLER_PANIC", "The worker's handler panicked. Check the device and the worker's log.");
pub(super) const ID_REUSED: Finding =
    Finding("ID_REUSED", "The worker has run another command under this ID. Use a new ID.");

impl From<Finding> for Cause {
    fn from(Finding(reason, message): Finding) -> Self {
        Self::new(reason, message)
    }
}

impl Finding {
    pub fn report(self, status: ReportStatus) -> pb::Report {
        pb::Report { reason: self.0.into(), message: self.1.into(), ..plain(status) }
    }

    pub fn unknown(self) -> pb::Report {
        self.report(ReportStatus::Unknown)
    }
}

pub(super) fn plain(status: ReportStatus) -> pb::Report {
    pb::Report { status: status.into(), evidence: Evidence::Worker.into(), ..Default::default() }
}

/// Reports are built and stored without their IDs, which are added on the way out.
pub(super) fn addressed(report: pb::Report, key: &Key, fence: Fence) -> pb::Report {
    pb::Report {
        command_id: key.command.as_str().into(),
        device_id: key.device.as_str().into(),
        fence: fence.0,
        ..report
    }
}

pub(super) fn progress(fraction: f32) -> Option<f32> {
    (!fraction.is_nan()).then(|| fraction.clamp(0.0, 1.0))
}

/// Secrets go before the cut, which could otherwise leave half of one.
pub(super) fn message(text: String, secrets: &Secrets) -> String {
    storable_text(secrets.text(text), limits::MESSAGE_BYTES)
}

pub(super) fn device_time(time: Option<Timestamp>) -> Option<prost_types::Timestamp> {
    time.filter(|time| (Timestamp(0)..Timestamp::NEVER).contains(time)).map(Into::into)
}

pub(super) fn of_outcome(outcome: Outcome, secrets: &Secrets) -> pb::Report {
    let (status, cause, effect): (_, _, Option<Effect>) = match outcome {
        Ok(success) => {
            let result = success.result.map(|result| storable_result(secrets.value(result)));
            return pb::Report {
                evidence: success.evidence.into(),
                result: result.as_ref().map(wire::json::value_to_wire),
                device_time: device_time(success.device_time),
                ..plain(ReportStatus::Succeeded)
            };
        }
        Err(Setback::Rejected(cause)) => (ReportStatus::Rejected, cause, None),
        Err(Setback::Failed { cause, effect }) => (ReportStatus::Failed, cause, Some(effect)),
        Err(Setback::Aborted { cause, effect }) => (ReportStatus::Aborted, cause, Some(effect)),
        Err(Setback::NotSent(cause)) => (ReportStatus::NotSent, cause, None),
        Err(Setback::Unknown(cause)) => (ReportStatus::Unknown, cause, None),
    };
    pb::Report {
        evidence: cause.evidence.into(),
        reason: storable_text(cause.reason, limits::NAME_CHARACTERS),
        error_code: storable_text(secrets.text(cause.error_code), limits::NAME_CHARACTERS),
        message: message(cause.message, secrets),
        effect: effect.map_or(0, Into::into),
        device_time: device_time(cause.device_time),
        ..plain(status)
    }
}
