//! A server on a fresh database, workers for it, and what the operating system says of them.

use std::{
    fs,
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

use actonce::{
    client::{self, Client},
    model::{DeviceId, WorkerId},
    worker::{Execution, FileJournal, Succeeded, Worker},
};
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{
    harness::{Cluster, Database, Process, Server, actonce, pb, scratch},
    load::{Load, Measured},
};

/// The settings that the peers are measured with.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["shared_buffers=1GB"]));

pub const TYPE: &str = "noop";
pub const CATALOG: &str = "types.noop.side_effect = 'action'\ntypes.rare.side_effect = 'action'\n";
pub const DEVICES: usize = 10_000;

pub struct Stack {
    pub server: Server,
    pub database: Database,
}

impl Stack {
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Command)) -> Self {
        let first = CLUSTER.database();
        // Earlier databases would take cache, and their writes would be flushed on this one's time.
        for earlier in first.rows("SELECT datname::text FROM pg_database WHERE datname LIKE 'test%'").await {
            first.execute(&format!("DROP DATABASE {} WITH (FORCE)", earlier.get::<_, &str>(0))).await;
        }
        Self::beside(adjust).await
    }

    /// On a fresh database, leaving the earlier ones.
    pub async fn beside(adjust: impl FnOnce(&mut Command)) -> Self {
        let first = CLUSTER.database();
        let database = first.sibling().await;
        first.execute("CHECKPOINT").await;
        let mut command = actonce(&["serve", "--no-auth", "--database-url", &database.url()]);
        adjust(&mut command);
        let server = Server::start_with(command).await;
        server.apply(CATALOG).await;
        Self { server, database }
    }

    /// On disk, with its indexes and audit trail.
    pub async fn bytes_a_command(&self) -> i64 {
        let size = "SELECT sum(pg_total_relation_size(it))::bigint / (SELECT count(*) FROM actonce.commands)
                    FROM unnest('{actonce.commands,actonce.bodies,actonce.outcomes,actonce.log,actonce.arrivals}'::regclass[]) it";
        self.database.value(size).await
    }

    /// Runs a load, and gives the server's processor time for each command as well, in microseconds.
    pub async fn cost_of(&self, load: &Load) -> (Measured, f64) {
        let (before, began) = (processor_time(self.server.id()), Instant::now());
        let measured = load.run(&[client(&self.server)]).await;
        let share = (processor_time(self.server.id()) - before).div_duration_f64(began.elapsed());
        let micros = share * 1e6 / measured.per_second;
        (measured, micros)
    }

    /// With one worker for the usual devices.
    pub async fn with_worker() -> (Self, Workers) {
        let stack = Self::start().await;
        let workers = Workers::start(&stack.server, 1, DEVICES).await;
        (stack, workers)
    }
}

pub fn client(server: &Server) -> Client {
    Client::new(&client::Server::new(&server.url()).unwrap())
}

pub fn device(index: usize) -> String {
    format!("d{index}")
}

/// SDK workers in this process, with their journals on disk. Their handler does nothing.
pub struct Workers {
    _tasks: JoinSet<()>,
    _journals: TempDir,
}

impl Workers {
    /// Shares out the devices, and waits until they are all served.
    pub async fn start(server: &Server, count: usize, devices: usize) -> Self {
        let workers = Self::spawn(&[client::Server::new(&server.url()).unwrap()], count, devices);
        served(server, devices).await;
        workers
    }

    pub fn spawn(servers: &[client::Server], count: usize, devices: usize) -> Self {
        let (mut tasks, journals) = (JoinSet::new(), scratch());
        for (index, server) in (0..count).zip(servers.iter().cycle()) {
            let id = WorkerId::trusted(&format!("w{index}"));
            let journal = FileJournal::open(journals.path().join(id.as_str())).unwrap();
            let worker = Worker::new(id, journal, server.clone()).capacity(10_000);
            for index in (index..devices).step_by(count) {
                worker.devices().serve(&DeviceId::trusted(&device(index)));
            }
            let handler = async |_: Execution| Ok(Succeeded::replied().result(json!({ "ok": true })));
            tasks.spawn(async move { worker.run(handler, std::future::pending::<()>()).await.unwrap() });
        }
        Self { _tasks: tasks, _journals: journals }
    }
}

pub async fn served(server: &Server, devices: usize) {
    loop {
        let workers =
            server.fleet().list_workers(pb::ListWorkersRequest::default()).await.unwrap().into_inner();
        if workers.workers.iter().filter(|it| it.attached).map(|it| it.devices as usize).sum::<usize>()
            >= devices
        {
            return;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// `VmRSS` for now, or `VmHWM` for the most so far.
pub fn megabytes(process: &Process, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)).unwrap();
    format!("{} MB", kilobytes.parse::<u64>().unwrap() * 1024 / 1_000_000)
}

/// Of the threads that are alive.
pub fn processor_time(process: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let nanos = threads.filter_map(|thread| {
        fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanos.sum())
}
