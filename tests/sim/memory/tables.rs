//! What is stored, and the epochs that tell one history from another.

use std::collections::BTreeMap;

use actonce::{
    automation::{Document, Kind},
    engine::{Extent, Head, StoreError, StoreResult, Written},
    machine::Settings,
    model::{
        Command, CommandId, Device, DeviceId, Epoch, Fence, Fingerprint, Fleet, Job, JournalId, Page,
        Position, Timestamp, WorkerId, catalog::DeclaredDevice,
    },
};
use uuid::Uuid;

use super::workers::{ReplicaRow, WorkerRow};

/// A clone is a backup.
#[derive(Clone, Default)]
pub struct Tables {
    pub now: Timestamp,
    /// Whoever restores a backup changes this, as a restore changes PostgreSQL's timeline.
    pub timeline: u32,
    /// A reader that is further behind than this many positions is told no details. `None` is 1,024.
    pub reach: Option<i64>,
    pub(super) fleets: BTreeMap<Fleet, FleetTables>,
    pub(super) replicas: BTreeMap<Uuid, ReplicaRow>,
    pub(super) streams: i64,
}

#[derive(Clone, Default)]
pub struct FleetTables {
    pub commands: BTreeMap<CommandId, Row>,
    /// Each with the fingerprint that claimed it and the command that it leads to.
    pub joins: BTreeMap<CommandId, (Fingerprint, CommandId)>,
    pub log: Vec<Page>,
    pub marks: BTreeMap<JournalId, u64>,
    pub(super) head: Head,
    pub(super) timeline: u32,
    pub(super) forks: Vec<(Epoch, Position)>,
    pub(super) settings: (Settings, i64),
    pub(super) devices: BTreeMap<DeviceId, Device>,
    pub(super) chain: Vec<Link>,
    /// Each with the version that is stored.
    pub(super) documents: BTreeMap<(Kind, String), Document>,
    pub(super) workers: BTreeMap<WorkerId, WorkerRow>,
}

#[derive(Clone)]
pub struct Row {
    pub command: Command,
    pub job: Option<Job>,
}

/// One commit, as later writers and readers learn of it.
#[derive(Clone)]
pub(super) struct Link {
    pub written: Written,
    pub batch: Option<Uuid>,
    /// `None` for a barrier, which touches every device.
    pub devices: Option<Vec<DeviceId>>,
    pub due: Option<Timestamp>,
}

impl Tables {
    /// It is made at its first use.
    pub fn fleet(&mut self, fleet: &Fleet) -> &mut FleetTables {
        self.fleets.entry(fleet.clone()).or_insert_with(|| FleetTables {
            head: Head { epoch: Epoch(self.now.0), position: Position(0), fence: Fence(0) },
            timeline: self.timeline,
            ..FleetTables::default()
        })
    }

    pub(super) fn open(&mut self, name: &Fleet, rewound: Option<Epoch>) -> Head {
        let (now, timeline) = (self.now, self.timeline);
        let fleet = self.fleet(name);
        if fleet.timeline != timeline || Some(fleet.head.epoch) == rewound {
            fleet.timeline = timeline;
            fleet.forks.push((fleet.head.epoch, fleet.head.position));
            // The timeline stands in for the random part, which sets two restores of one backup apart.
            fleet.head.epoch = Epoch(now.0.max(fleet.head.epoch.0 + 1 + i64::from(timeline) * 1000));
            for job in fleet.commands.values_mut().filter_map(|row| row.job.as_mut()) {
                job.due = job.due.min(now);
            }
            fleet.raise_barrier();
            self.streams = now.0.max(self.streams + 1_000_000);
        }
        self.fleet(name).head
    }

    pub(super) fn save_settings(
        &mut self,
        fleet: &Fleet,
        version: i64,
        settings: Settings,
        devices: Vec<(DeviceId, DeclaredDevice)>,
    ) -> StoreResult<()> {
        let timeline = self.timeline;
        let fleet = self.fleet(fleet);
        if fleet.settings.1 != version {
            return Err(StoreError::Raced);
        }
        fleet.settings = (settings, version + 1);
        for (id, declared) in devices {
            let device = fleet.devices.entry(id).or_default();
            (device.labels, device.wake) = (declared.labels, declared.wake);
        }
        if fleet.timeline == timeline {
            fleet.raise_barrier();
        }
        Ok(())
    }

    /// Whether the fleet's history is not the one that led to `after`.
    pub(super) fn is_rewound(&mut self, fleet: &Fleet, after: Head) -> bool {
        let timeline = self.timeline;
        let fleet = self.fleet(fleet);
        fleet.timeline != timeline || fleet.head.epoch != after.epoch || fleet.head.position < after.position
    }
}

impl FleetTables {
    pub(super) fn raise_barrier(&mut self) {
        let previous = self.head.position;
        self.head.position = Position(previous.0 + 1);
        let written = Written { previous, position: self.head.position, lost: Vec::new() };
        self.chain.push(Link { written, batch: None, devices: None, due: None });
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { head: self.head, pruned: Position(0), forks: self.forks.clone() }
    }
}
