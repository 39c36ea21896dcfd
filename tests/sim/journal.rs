//! A worker's journal, on a disk that outlives the process and that can fail.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use actonce::{
    model::{DeviceId, Fence, JournalId, Lane, Timestamp},
    worker::{
        Journal,
        journal::{Key, LaneFence, Record},
    },
};

use crate::{faults::Fault, process::Process, world::World};

/// A clone is a copy of the file.
#[derive(Clone, Default)]
pub struct Disk {
    pub id: JournalId,
    pub position: u64,
    /// Stays the same for as long as no record is lost.
    pub lineage: String,
    records: BTreeMap<Key, Arc<Record>>,
    fences: BTreeMap<(DeviceId, Lane), Fence>,
}

impl Disk {
    /// As a file does that finds itself to be a copy.
    pub fn renamed(self, name: &str) -> Self {
        Self { id: JournalId::trusted(name), lineage: name.into(), ..self }
    }

    /// The commands that it has begun and has no outcome of.
    pub fn begun(&self) -> impl Iterator<Item = String> {
        self.records.values().filter(|record| record.is_begun()).map(|record| record.key.command.to_string())
    }

    fn write(&mut self, records: &[Arc<Record>]) {
        self.position += u64::from(!records.is_empty());
        for record in records {
            let LaneFence { device, lane, fence } = record.lane_fence();
            let highest = self.fences.entry((device, lane)).or_default();
            *highest = fence.max(*highest);
            self.records.insert(record.key.clone(), record.clone());
        }
    }
}

pub struct OpenDisk {
    pub world: Arc<World>,
    pub process: Arc<Process>,
    pub disk: Arc<Mutex<Disk>>,
}

impl Journal for OpenDisk {
    fn id(&self) -> JournalId {
        self.disk.lock().unwrap().id.clone()
    }

    fn position(&self) -> u64 {
        self.disk.lock().unwrap().position
    }

    fn find(&self, key: &Key) -> io::Result<Option<Arc<Record>>> {
        Ok(self.disk.lock().unwrap().records.get(key).cloned())
    }

    fn unsaved(&self) -> Vec<Arc<Record>> {
        self.disk.lock().unwrap().records.values().filter(|record| !record.saved).cloned().collect()
    }

    fn lane_fences(&self) -> io::Result<Vec<LaneFence>> {
        let fences = self.disk.lock().unwrap().fences.clone().into_iter().filter(|(_, fence)| fence.0 > 0);
        Ok(fences.map(|((device, lane), fence)| LaneFence { device, lane, fence }).collect())
    }

    async fn save(&self, records: Vec<Arc<Record>>) -> io::Result<()> {
        let world = &self.world;
        world.latency().await;
        if world.strikes(Fault::FailedSave, 12) {
            let (written, lost) = records.split_at(world.roll(0..=records.len() as u64) as usize);
            let mut disk = self.disk.lock().unwrap();
            disk.write(written);
            let lacks_its_outcome =
                |id: &String| lost.iter().any(|it| *it.key.command == **id && !it.is_begun());
            world.state().history.unwitnessed.extend(disk.begun().filter(lacks_its_outcome));
            return Err(io::Error::other("the disk is full"));
        }
        self.process.step(world, "before a sync").await;
        self.disk.lock().unwrap().write(&records);
        self.process.step(world, "after a sync").await;
        world.latency().await;
        Ok(())
    }

    async fn renew(&self) -> io::Result<()> {
        self.world.latency().await;
        let mut disk = self.disk.lock().unwrap();
        disk.id = JournalId::trusted(&format!("{}+{}", disk.id, self.process.name));
        Ok(())
    }

    fn prune(&self, _now: Timestamp) {}

    fn pruned_through(&self) -> Timestamp {
        Timestamp::default()
    }
}
