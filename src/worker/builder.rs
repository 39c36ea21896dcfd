//! A worker's settings, and the call that runs it.

use std::{io, time::Duration};

use tokio::sync::mpsc;

use super::{Devices, Handler, Journal, Link, devices::News, run};
use crate::{
    model::WorkerId,
    wire::{self, pb},
};

/// Runs a [`Handler`] for a set of devices, at most once for each command.
pub struct Worker<J, L> {
    pub(super) hello: pb::Hello,
    pub(super) journal: J,
    pub(super) link: L,
    pub(super) devices: Devices,
    pub(super) late_news: mpsc::Receiver<News>,
    pub(super) probe_interval: Option<Duration>,
    pub(super) drain_timeout: Duration,
}

/// Why a worker cannot go on. It rides out everything else.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(
        "The server did not accept this worker's token: {0} Set --token or ACTONCE_TOKEN to a worker's token."
    )]
    Token(String),
    #[error("The server refused this worker: {0}")]
    Refused(String),
    #[error("The journal failed: {0}. Check its disk, then start the worker again.")]
    Journal(io::Error),
}

impl<J: Journal, L: Link> Worker<J, L> {
    /// Each running worker needs an ID and a journal of its own, and keeps both across restarts.
    pub fn new(id: WorkerId, journal: J, link: L) -> Self {
        let (devices, late_news) = Devices::new();
        Self {
            hello: pb::Hello { worker_id: id.to_string(), capacity: 1024, ..Default::default() },
            journal,
            link,
            devices,
            late_news,
            probe_interval: None,
            drain_timeout: Duration::from_secs(25),
        }
    }

    /// The most attempts in flight at once. The default is 1,024.
    pub fn capacity(mut self, attempts: u32) -> Self {
        self.hello.capacity = attempts.max(1);
        self
    }

    /// The least time between two deliveries, for a shared radio or bus.
    pub fn start_interval(mut self, interval: Duration) -> Self {
        self.hello.start_interval = Some(wire::time::duration_to_wire(interval));
        self
    }

    /// Command types in the catalog's TOML syntax. The server adds those that it lacks.
    pub fn types(mut self, toml: impl Into<String>) -> Self {
        self.hello.types = toml.into();
        self
    }

    /// Probes every served device this often, and on each new stream.
    pub fn probe_interval(mut self, interval: Duration) -> Self {
        self.probe_interval = Some(interval.max(Duration::from_millis(10)));
        self
    }

    /// How long a shutdown waits for running handlers. The default is 25 seconds.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }

    pub fn devices(&self) -> Devices {
        self.devices.clone()
    }

    /// Serves until `shutdown` ends, and then drains. Dropping this future is like a crash: handlers
    /// are dropped, and their attempts become unknown.
    pub async fn run(self, handler: impl Handler, shutdown: impl Future) -> Result<(), WorkerError> {
        run::run(self, handler, shutdown).await
    }
}
