//! A replica's background chores: its lease, pruning, and the backlog gauges.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Engine, StoreResult};
use crate::model::Fleet;

const RENEWAL: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(15);

impl Engine {
    pub(super) async fn keep_lease(self) {
        loop {
            sleep(RENEWAL).await;
            self.0.is_ready.send_replace(self.renew_lease().await.is_ok());
        }
    }

    pub(super) async fn renew_lease(&self) -> StoreResult<()> {
        let streams: Vec<_> = self.0.streams.lock().iter().copied().collect();
        let asked = Instant::now();
        let lease = self.0.store.renew(&self.0.options.replica, &streams, self.0.clock.steps()).await?;
        self.0.clock.sample(lease.now, asked);
        self.0.has_peers.store(lease.has_peers, Ordering::Relaxed);
        // Every replica sweeps every fleet, so deadlines need no leader.
        for fleet in &lease.fleets {
            self.handle(fleet);
        }
        Ok(())
    }

    pub(super) async fn keep_house(self) {
        let retention = self.0.options.history_retention;
        loop {
            sleep(retention.map_or(HOUSEKEEPING, |retention| retention.clamp(RENEWAL, HOUSEKEEPING))).await;
            for fleet in self.fleets() {
                if let Err(error) = self.prune(&fleet, retention).await {
                    tracing::warn!(%fleet, %error, "Pruning failed, and will be tried again");
                }
            }
            self.measure_backlog().await;
        }
    }

    async fn prune(&self, fleet: &Fleet, retention: Option<Duration>) -> StoreResult<()> {
        loop {
            let began = Instant::now();
            if !self.0.store.prune(fleet, retention).await? {
                return Ok(());
            }
            // Commands get the fleet's lock at least half the time.
            sleep(began.elapsed()).await;
        }
    }

    /// Brings the gauges of live commands and of the review queue up to date.
    pub async fn measure_backlog(&self) {
        for fleet in self.fleets() {
            if let Ok(census) = self.0.store.census(&fleet).await {
                self.0.metrics.census(&fleet, &census, self.now());
            }
        }
    }

    pub fn fleets(&self) -> Vec<Fleet> {
        self.0.fleets.lock().keys().cloned().collect()
    }
}
