//! The processes of the run, and the links between them. A fault holds the lock of the part that it strikes.

use std::{
    cell::Cell,
    sync::{self, Arc},
};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Size,
    devices::{self, Deed, Names, WORKERS},
    order,
};
use crate::harness::*;

pub const REPLICAS: usize = 3;

pub struct Parts {
    pub workers: Vec<Worker>,
    pub replicas: Vec<Replica>,
    pub replica_urls: Vec<String>,
    pub broker: Mutex<(Mosquitto, MqttClient)>,
    pub heard: Arc<sync::Mutex<Vec<Deed>>>,
    pub postgres: Arc<Mutex<Cluster>>,
}

pub struct Replica {
    pub server: Mutex<Server>,
    pub address: std::net::SocketAddr,
    /// To the database.
    pub link: Proxy,
}

pub struct Worker {
    pub process: Mutex<Process>,
    /// To its replica. It stands in for a load balancer.
    pub link: Proxy,
    pub replica: Cell<usize>,
    pub folder: TempDir,
}

impl Parts {
    pub async fn start(size: Size) -> Self {
        // Frequent checkpoints keep recovery from a crash short.
        let postgres = Cluster::start(&["max_wal_size=256MB", "wal_keep_size=512MB", "shared_buffers=512MB"]);
        let database = postgres.database();
        let replicas = join_all((0..REPLICAS).map(async |_| {
            let link = Proxy::to(database.address).await;
            let server = Server::start(&database.url_through(link.address)).await;
            Replica { address: server.address(), server: Mutex::new(server), link }
        }))
        .await;
        let replica_urls = replicas.iter().map(|replica| format!("http://{}", replica.address)).collect();
        let first = replicas[0].server.lock().await;
        first.apply(&order::catalog()).await;

        let (broker, heard) =
            (Mosquitto::start_with("allow_anonymous true\nset_tcp_nodelay true").await, Arc::default());
        let client = devices::connect(&broker, Arc::clone(&heard)).await;
        let workers = join_all((0..WORKERS).map(async |index| {
            let (folder, replica, names) = (scratch(), index % REPLICAS, Names::new(size));
            let link = Proxy::to(replicas[replica].address).await;
            let mut process =
                Process::spawn(devices::worker(index, names, &link.url(), &broker, folder.path()));
            process.wait_for_line("Attached.").await;
            first.wait_for_worker(&format!("w{index}"), &[names.served_by(index).last().unwrap()]).await;
            Worker { process: Mutex::new(process), link, replica: replica.into(), folder }
        }))
        .await;
        drop(first);
        let (broker, postgres) = (Mutex::new((broker, client)), Arc::new(Mutex::new(postgres)));
        Self { workers, replicas, replica_urls, broker, heard, postgres }
    }

    pub async fn replica(&self, index: usize) -> MutexGuard<'_, Server> {
        self.replicas[index].server.lock().await
    }

    /// Sends the next connections of a replica's workers to the next replica, and says which workers those are.
    pub fn steer_away_from(&self, replica: usize) -> Vec<usize> {
        let moved: Vec<_> =
            (0..WORKERS).filter(|index| self.workers[*index].replica.get() == replica).collect();
        for index in &moved {
            self.steer(*index, (replica + 1) % REPLICAS);
        }
        moved
    }

    /// Otherwise restarts would gather them all on one replica.
    pub fn spread_workers(&self) {
        for (index, worker) in self.workers.iter().enumerate() {
            if worker.replica.get() != index % REPLICAS {
                self.steer(index, index % REPLICAS);
                worker.link.cut();
            }
        }
    }

    pub fn steer(&self, worker: usize, replica: usize) {
        self.workers[worker].replica.set(replica);
        self.workers[worker].link.redirect(self.replicas[replica].address);
    }

    pub async fn deeds(&self) -> Vec<Deed> {
        self.broker.lock().await.1.catch_up().await;
        let mut deeds = std::mem::take(&mut *self.heard.lock().unwrap());
        for (index, worker) in self.workers.iter().enumerate() {
            deeds.extend(devices::deeds_in(worker.folder.path(), index));
        }
        deeds
    }
}

/// Ends a process by SIGTERM or SIGKILL. It must have lived until now, and without a panic.
pub async fn end(process: &mut Process, gently: bool) {
    assert!(process.is_running(), "A process ended by itself:\n{}", process.stderr());
    if gently {
        process.terminate().await.exits(0);
    }
    process.kill();
    assert!(!process.stderr().contains("panicked"), "{}", process.stderr());
}

/// A replica that cannot reach the database at its start exits, and a supervisor would try again.
pub async fn revive(server: &mut Server) {
    until("a replica to listen", async || {
        if !server.is_running() {
            server.respawn();
        }
        server.stdout().contains("Listening on ")
    })
    .await;
}
