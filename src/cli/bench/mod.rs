//! `actonce bench`: a closed loop of callers and one real worker, against a running server.

mod callers;
mod runs;

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use uuid::Uuid;

use self::{
    callers::{Load, Measured, TYPE, WARM_UP},
    runs::Runs,
};
use super::{
    json::{self, Json},
    output,
    remote::Remote,
    signals, workers,
};
use crate::{
    model::{DeviceId, WorkerId, limits},
    worker::{Execution, FileJournal, Succeeded, Worker},
};

/// For the worker to attach, and again for the last commands to end.
const GRACE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Callers, each of which waits for its outcome before it sends again.
    #[arg(long, env = "ACTONCE_BENCH_CALLERS", value_name = "N", default_value = "512")]
    callers: NonZeroU32,
    /// How long to measure, after 3 seconds of warm-up.
    #[arg(long, env = "ACTONCE_BENCH_SECONDS", value_name = "N", default_value = "10")]
    seconds: NonZeroU32,
    /// Devices, shared out among the callers.
    #[arg(long, env = "ACTONCE_BENCH_DEVICES", value_name = "N", default_value = "10000")]
    devices: NonZeroU32,
    /// Commands in each call. Latency is then the whole call's.
    #[arg(long, env = "ACTONCE_BENCH_BATCH", value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=limits::BATCH_COMMANDS as i64))]
    batch: u32,
    /// Where the worker keeps its journal during the run. It should be on a real disk.
    #[arg(long, env = "ACTONCE_BENCH_JOURNAL_DIR", value_name = "DIR", default_value = "/var/tmp")]
    journal_dir: PathBuf,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let in_flight = self.callers.get().saturating_mul(self.batch);
        ensure!(
            in_flight <= self.devices.get(),
            "{in_flight} commands would be in flight, and a device takes one at a time. Add --devices {in_flight}."
        );
        let id = WorkerId::trusted(&format!("bench-{:08x}", Uuid::new_v4().as_fields().0));
        let folder = self.journal_dir.join(format!("actonce-{id}"));
        fs::create_dir(&folder)
            .with_context(|| format!("{} cannot be made. Choose another --journal-dir", folder.display()))?;
        let measured = self.with_worker(id, &folder, in_flight).await;
        fs::remove_dir_all(&folder).with_context(|| format!("{} cannot be removed", folder.display()))?;
        self.report(&measured?).map(|()| ExitCode::SUCCESS)
    }

    async fn with_worker(&self, id: WorkerId, folder: &Path, in_flight: u32) -> anyhow::Result<Measured> {
        let load = Arc::new(Load {
            client: self.remote.client()?,
            devices: (0..self.devices.get()).map(|index| format!("bench-{index}")).collect(),
            callers: self.callers.get() as usize,
            batch: self.batch as usize,
            runs: Runs::default(),
        });
        let worker =
            Worker::new(id.clone(), FileJournal::open(folder.join("journal"))?, self.remote.server()?)
                .types(format!("types.'{TYPE}'.side_effect = 'action'"))
                // With room to spare, since part of a worker's capacity is held in reserve.
                .capacity(in_flight.saturating_mul(2).max(1024));
        let devices = worker.devices();
        load.devices.iter().for_each(|device| devices.serve(&DeviceId::trusted(device)));

        let counted = load.clone();
        let handler = move |execution: Execution| {
            counted.runs.record(&execution.attempt.command_id);
            async { Ok(Succeeded::replied().result(json!({ "ok": true }))) }
        };
        let (stop, shutdown) = (signals::stop_requested()?, CancellationToken::new());
        let mut worker =
            AbortOnDropHandle::new(tokio::spawn(worker.run(handler, shutdown.clone().cancelled_owned())));
        let measured = tokio::select! {
            measured = self.measure(&id, &load) => measured,
            () = stop => Err(anyhow::anyhow!("Interrupted, so there is no result.")),
            ended = &mut worker => {
                ended??;
                bail!("The worker stopped early.");
            }
        };
        shutdown.cancel();
        worker.await??;
        let measured = measured?;
        // Only now can nothing more reach the handler.
        load.runs.check()?;
        Ok(measured)
    }

    async fn measure(&self, worker: &WorkerId, load: &Arc<Load>) -> anyhow::Result<Measured> {
        tokio::time::timeout(GRACE, self.attached(worker)).await.context("The worker could not attach")??;
        let length = Duration::from_secs(self.seconds.get().into());
        if !self.json.wanted {
            output::note(format_args!("Warming up for {WARM_UP:?}, then measuring for {length:?}."));
        }
        let run = async {
            let measured = load.measure(length).await?;
            load.check_a_copy().await.map(|()| measured)
        };
        tokio::time::timeout(WARM_UP + length + GRACE, run).await.context("Some commands never ended")?
    }

    async fn attached(&self, id: &WorkerId) -> anyhow::Result<()> {
        loop {
            let all = workers::all(&self.remote).await?;
            if all
                .iter()
                .any(|worker| worker.worker_id == id.as_str() && worker.devices == self.devices.get())
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn report(&self, Measured { micros }: &Measured) -> anyhow::Result<()> {
        let commands = micros.len() * u64::from(self.batch);
        let per_second = (commands as f64 / f64::from(self.seconds.get())).round() as u64;
        let [p50, p99] =
            [0.5, 0.99].map(|part| (micros.value_at_quantile(part) as f64 / 10.0).round() / 100.0);
        if self.json.wanted {
            return json::say(&json!({
                "callers": self.callers, "batch": self.batch, "devices": self.devices, "seconds": self.seconds,
                "commands": commands, "per_second": per_second, "p50_ms": p50, "p99_ms": p99,
            }));
        }
        output::say(format_args!(
            "{per_second} commands a second; latency {p50} ms at p50, {p99} ms at p99."
        ))?;
        output::say("Each command ran once, and a resubmitted ID did not run again.")
    }
}
