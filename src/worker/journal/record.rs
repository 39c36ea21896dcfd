//! What the journal knows of one command.

use std::sync::Arc;

use prost::Message;

use crate::{
    model::{CommandId, DeviceId, Fence, JournalId, Lane, Timestamp},
    wire::pb,
};

/// What commands are deduplicated on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub device: DeviceId,
    pub command: CommandId,
}

/// The newest attempt begun in a lane.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneFence {
    pub device: DeviceId,
    pub lane: Lane,
    pub fence: Fence,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub key: Key,
    pub keep_until: Timestamp,
    /// The server has saved all that this record has to report.
    pub saved: bool,
    pub(in crate::worker) lane: Lane,
    pub(in crate::worker) fingerprint: Arc<[u8]>,
    /// The newest attempt ever begun, even if it then turned out not to be sent.
    pub(in crate::worker) begun: Fence,
    pub(in crate::worker) run: Option<Run>,
    pub(in crate::worker) bar: Option<Bar>,
}

/// The newest attempt that may have reached the device.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::worker) struct Run {
    pub fence: Fence,
    /// An earlier attempt began too, and its fate is unknown.
    pub follows_unknown: bool,
    /// The device's own journal at the time, if it has one.
    pub device_journal: Option<JournalId>,
    pub outcome: Option<Packed>,
}

/// A report, encoded. An outcome is written three times, stays in memory for long, and is rarely read.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::worker) struct Packed {
    pub status: pb::ReportStatus,
    pub bytes: Arc<[u8]>,
}

impl From<&pb::Report> for Packed {
    fn from(report: &pb::Report) -> Self {
        Self { status: report.status(), bytes: report.encode_to_vec().into() }
    }
}

/// No attempt up to this fence may begin.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::worker) struct Bar {
    pub fence: Fence,
    /// The journal that the attempt was dispatched to.
    pub journal: JournalId,
    pub report: Arc<pb::Report>,
}

impl Record {
    /// Whether an attempt has begun and no outcome of it is recorded.
    pub fn is_begun(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.outcome.is_none())
    }

    /// What became of the newest attempt that may have reached the device.
    pub fn outcome(&self) -> Option<pb::Report> {
        self.run.as_ref()?.outcome()
    }

    pub fn lane_fence(&self) -> LaneFence {
        LaneFence { device: self.key.device.clone(), lane: self.lane.clone(), fence: self.begun }
    }
}

impl Run {
    pub fn outcome(&self) -> Option<pb::Report> {
        pb::Report::decode(&*self.outcome.as_ref()?.bytes).ok()
    }

    pub fn is_unknown(&self) -> bool {
        self.outcome.as_ref().is_none_or(|outcome| outcome.status == pb::ReportStatus::Unknown)
    }
}
