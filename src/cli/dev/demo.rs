//! Runs each demo device behind a real worker with its own journal.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::demo_devices::{Dispenser, Door, Lamp, TvBox};
use crate::{
    client::Server,
    model::{DeviceId, WorkerId},
    wire::pb::{self, device_service_client::DeviceServiceClient, fleet_service_client::FleetServiceClient},
    worker::{FileJournal, Handler, Worker, WorkerError},
};

const CATALOG: &str = include_str!("demo.toml");
const TV: &str = "demo-tv";

pub const STEPS: &[&str] = &[
    "devices",
    "send demo-door door.open --id order-1       # twice: the door opens once",
    "get order-1                                 # every transition",
    "send demo-lamp lamp.set '{\"on\": true}'      # twice: it is already so",
    "send demo-dispenser dispenser.pour          # twice: one answer is lost",
    "list --review",
    "send demo-tv box.key '{\"key\": \"play\"}'      # it is woken first",
    "run movie                                   # each step waits for the last",
    "rollout start lamp.set '{\"on\": true}' --label kind=lamp --wait 30s",
    "schedules trigger lights-out",
    "watch",
];

pub struct Demo {
    server: Server,
    journals: PathBuf,
    stop: CancellationToken,
    workers: JoinSet<Result<(), WorkerError>>,
}

pub async fn start(url: &str, folder: &Path) -> anyhow::Result<Demo> {
    let server = Server::new(url)?;
    declare(&server).await.context("The demo's catalog could not be stored. Try --no-demo")?;
    let journals = folder.join("demo-journals");
    DirBuilder::new().recursive(true).mode(0o700).create(&journals)?;
    let mut demo = Demo { server, journals, stop: CancellationToken::new(), workers: JoinSet::new() };
    for lamp in ["demo-lamp", "demo-lamp-2", "demo-lamp-3"] {
        demo.add(lamp, Lamp::default())?;
    }
    demo.add("demo-door", Door::default())?;
    demo.add("demo-dispenser", Dispenser::default())?;
    demo.add(TV, TvBox::default())?;
    Ok(demo)
}

/// Only on the first run, so that later changes to the demo's types and labels are kept.
async fn declare(server: &Server) -> Result<(), tonic::Status> {
    let tv = pb::GetDeviceRequest { device_id: TV.into() };
    match DeviceServiceClient::new(server.connection()).get_device(tv).await {
        Err(status) if status.code() == tonic::Code::NotFound => {
            let request = pb::ApplyCatalogRequest { toml: CATALOG.into(), dry_run: false };
            FleetServiceClient::new(server.connection()).apply_catalog(request).await.map(drop)
        }
        found => found.map(drop),
    }
}

impl Demo {
    fn add(&mut self, name: &str, device: impl Handler) -> anyhow::Result<()> {
        let journal = FileJournal::open(self.journals.join(format!("{name}.journal")))?;
        let worker = Worker::new(WorkerId::trusted(name), journal, self.server.clone())
            .types(CATALOG)
            .probe_interval(Duration::from_secs(10));
        worker.devices().serve(&DeviceId::trusted(name));
        self.workers.spawn(worker.run(device, self.stop.clone().cancelled_owned()));
        Ok(())
    }

    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => self.stop.cancel(),
            Some(ended) = self.workers.join_next() => {
                ended??;
                bail!("A demo device has stopped. Run this again, or use --no-demo.");
            }
        }
        while let Some(ended) = self.workers.join_next().await {
            ended??;
        }
        Ok(())
    }
}
