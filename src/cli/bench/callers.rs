//! The benchmark's callers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::runs::Runs;
use crate::{
    client::{Client, Command, Submitted, Verdict},
    model::Disposition,
};

pub const TYPE: &str = "bench.noop";
pub const WARM_UP: Duration = Duration::from_secs(3);
const PAYLOAD: &[u8; 100] =
    b"9f2c71e04ab8d6355c1e07f9a3b2d84e6017c5fa92e3b48d7a60c1f5e82d39b47f0a6c15d93e28b7a4f01c6e5d82937b0e4a";

pub struct Load {
    pub client: Client,
    pub devices: Vec<String>,
    pub callers: usize,
    pub batch: usize,
    pub runs: Runs,
}

pub struct Measured {
    /// The latency of each call that ended inside the measured window.
    pub micros: Histogram<u64>,
}

impl Load {
    pub async fn measure(self: &Arc<Self>, length: Duration) -> anyhow::Result<Measured> {
        let from = Instant::now() + WARM_UP;
        let mut callers: JoinSet<_> =
            (0..self.callers).map(|index| self.clone().call(index, from, from + length)).collect();
        let mut micros = Histogram::new(3)?;
        while let Some(latencies) = callers.join_next().await {
            latencies??.into_iter().try_for_each(|latency| micros.record(latency.into()))?;
        }
        ensure!(!micros.is_empty(), "No command ended inside the measured window. Add more --seconds.");
        Ok(Measured { micros })
    }

    /// Shows that deduplication was on while we measured.
    pub async fn check_a_copy(&self) -> anyhow::Result<()> {
        let (id, command) = Self::command(&self.devices[0]);
        self.check(id, &self.client.send(command.clone()).await?)?;
        let copy = self.client.send(command).await?;
        ensure!(
            copy.disposition == Some(Disposition::Duplicate),
            "The copy of {id} was not called a duplicate."
        );
        self.check(id, &copy)
    }

    /// One caller, which goes round its own devices.
    async fn call(self: Arc<Self>, index: usize, from: Instant, until: Instant) -> anyhow::Result<Vec<u32>> {
        let share = self.devices.len() / self.callers;
        let mut commands =
            self.devices[index * share..][..share].iter().cycle().map(|device| Self::command(device));
        let mut latencies = Vec::new();
        while Instant::now() < until {
            let (ids, mut batch): (Vec<_>, Vec<_>) = commands.by_ref().take(self.batch).unzip();
            let began = Instant::now();
            let results = match self.batch {
                1 => vec![self.client.send(batch.remove(0)).await],
                _ => self.client.send_batch(batch).await,
            };
            let ended = Instant::now();
            ids.into_iter().zip(results).try_for_each(|(id, result)| self.check(id, &result?))?;
            if (from..until).contains(&ended) {
                latencies.push(u32::try_from((ended - began).as_micros())?);
            }
        }
        Ok(latencies)
    }

    fn command(device: &str) -> (Uuid, Command) {
        let id = Uuid::now_v7();
        (id, Command::new(id, device, TYPE).payload(&PAYLOAD[..]))
    }

    fn check(&self, id: Uuid, Submitted { receipt, .. }: &Submitted) -> anyhow::Result<()> {
        ensure!(
            receipt.verdict() == Verdict::Succeeded,
            "Command {id} did not succeed. {}: {}",
            receipt.reason,
            receipt.message
        );
        self.runs.ended(id);
        Ok(())
    }
}
