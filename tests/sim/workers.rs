//! Keeps one real worker running. Between its lives, things happen to its journal.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actonce::{
    model::{DeviceId, WorkerId},
    worker::Worker,
};
use tokio::time::sleep;

use crate::{
    clock,
    devices::Driver,
    faults::Fault,
    journal::{Disk, OpenDisk},
    link::Network,
    process::Process,
    world::{World, note},
};

#[derive(Clone)]
pub struct Gateway {
    pub world: Arc<World>,
    pub id: String,
    pub devices: Vec<DeviceId>,
}

impl Gateway {
    pub async fn keep_running(self) {
        let world = &self.world;
        let disk = Arc::new(Mutex::new(Disk::default().renamed(&self.id)));
        world.state().disks.push(disk.clone());
        for life in 0.. {
            let name = format!("{}.{life}", self.id);
            let process = Process::start(world, name.clone());
            let mut older = disk.lock().unwrap().clone();
            let copying = async {
                sleep(world.millis(0..=1200)).await;
                older = disk.lock().unwrap().clone();
                if world.strikes(Fault::ClonedWorker, 40) {
                    world
                        .errands
                        .spawn(self.clone().run_clone(older.clone().renamed(&format!("{name}-clone"))));
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.live(&process, &disk) => {}
                () = copying => {}
            }
            sleep(world.millis(5..=400)).await;
            self.tamper(&mut disk.lock().unwrap(), older, &name);
        }
    }

    fn tamper(&self, disk: &mut Disk, mut older: Disk, name: &str) {
        let world = &self.world;
        let heard = world.database.run(|tables| tables.fleet(&world.fleet).marks.get(&older.id).copied());
        // A restore that hides only what the server never heard of, or has forgotten, cannot be noticed.
        let is_noticeable = heard > Some(older.position) && !world.state().faults.contains(&Fault::Rewind);
        if world.strikes(Fault::WipedJournal, 50) {
            *disk = Disk::default().renamed(name);
        } else if world.strikes(Fault::CopiedJournal, 50) {
            *disk = older.renamed(name);
        } else if is_noticeable && world.strikes(Fault::RestoredJournal, 80) {
            older.lineage = name.into();
            *disk = older;
        }
    }

    async fn run_clone(self, disk: Disk) {
        let process = Process::start(&self.world, disk.lineage.clone());
        let _ =
            tokio::time::timeout(self.world.millis(50..=900), self.live(&process, &Arc::new(disk.into())))
                .await;
        process.killed.cancel();
    }

    async fn live(&self, process: &Arc<Process>, disk: &Arc<Mutex<Disk>>) {
        let world = &self.world;
        let drift = if world.strikes(Fault::SkewedClock, 100) { world.roll(0..=400) as i64 - 200 } else { 0 };
        let link =
            Network::new(world.clone(), process.clone(), clock::of_worker(world.millis(0..=1 << 32), drift));
        let journal = OpenDisk { world: world.clone(), process: process.clone(), disk: disk.clone() };
        let worker = Worker::new(WorkerId::trusted(&self.id), journal, link)
            .capacity(world.pick(&[1, 2, 64]).unwrap())
            .probe_interval(Duration::from_secs(1));
        self.devices.iter().for_each(|device| worker.devices().serve(device));
        let lineage = disk.lock().unwrap().lineage.clone();
        let driver =
            Driver { world: world.clone(), process: process.clone(), devices: worker.devices(), lineage };
        if let Some(ended) = process.host(worker.run(driver, process.asked_to_stop.cancelled())).await {
            ended.unwrap();
        }
        note!(world, "{} has ended", process.name);
        process.killed.cancel();
        let begun: Vec<_> = disk.lock().unwrap().begun().collect();
        world.state().history.unwitnessed.extend(begun);
    }
}
