//! The options that every kind of worker takes.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::Duration,
};

use crate::{
    cli::{remote::Remote, signals},
    client::Server,
    model::{WorkerId, parse_duration},
    worker::{FileJournal, Handler, Worker, journal::OpenError},
};

#[derive(clap::Args)]
pub struct Options {
    /// This worker's name. Each running worker needs its own.
    #[arg(long, env = "ACTONCE_WORKER_ID")]
    pub id: WorkerId,
    /// The file that records what was sent. It is created if missing. Never copy or restore it.
    #[arg(long, env = "ACTONCE_JOURNAL", value_name = "PATH")]
    journal: PathBuf,
    /// The most commands to run at once.
    #[arg(long, env = "ACTONCE_CAPACITY", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    capacity: Option<u32>,
    /// The least time between two commands, such as 200ms, for a shared radio or bus.
    #[arg(long, env = "ACTONCE_START_INTERVAL", value_name = "DURATION", value_parser = parse_duration)]
    start_interval: Option<Duration>,
    /// How long a shutdown waits for running commands [default: 25s]
    #[arg(long, env = "ACTONCE_DRAIN_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

impl Options {
    /// Opens the journal. Check everything else first, so that a mistake leaves no file behind.
    pub fn worker(self, default_capacity: u32) -> anyhow::Result<Worker<FileJournal, Server>> {
        let server = self.remote.server()?;
        let mut worker = Worker::new(self.id, open(&self.journal)?, server)
            .capacity(self.capacity.unwrap_or(default_capacity));
        if let Some(interval) = self.start_interval {
            worker = worker.start_interval(interval);
        }
        if let Some(timeout) = self.drain_timeout {
            worker = worker.drain_timeout(timeout);
        }
        Ok(worker)
    }
}

/// A worker that was killed just now keeps its lock until the system has cleared it away.
fn open(path: &Path) -> Result<FileJournal, OpenError> {
    for _ in 0..20 {
        match FileJournal::open(path) {
            Err(OpenError::InUse(_)) => thread::sleep(Duration::from_millis(50)),
            opened => return opened,
        }
    }
    FileJournal::open(path)
}

/// Runs a worker until SIGTERM or Ctrl-C, and then drains it.
pub async fn serve(worker: Worker<FileJournal, Server>, handler: impl Handler) -> anyhow::Result<ExitCode> {
    let stop = signals::stop_requested()?;
    let shutdown = async {
        stop.await;
        tracing::info!("Finishing the commands in flight, then stopping.");
    };
    // On the runtime's own threads, where waking a handler needs no system call.
    tokio::spawn(worker.run(handler, shutdown)).await??;
    Ok(ExitCode::SUCCESS)
}
