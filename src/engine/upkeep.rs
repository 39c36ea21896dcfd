//! A replica's background chores: its lease, pruning, and the backlog gauges.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Engine, StoreResult};
use crate::model::Fleet;

const RENEWAL: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(15);
/// A fleet that has much to prune lets the others, and the gauges, have their turn after this.
const PRUNING_TURN: Duration = Duration::from_secs(5);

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
        let mut is_behind = false;
        loop {
            if !std::mem::take(&mut is_behind) {
                sleep(retention.map_or(HOUSEKEEPING, |retention| retention.clamp(RENEWAL, HOUSEKEEPING)))
                    .await;
            }
            for fleet in self.fleets() {
                for retention in retention.map(Some).into_iter().chain([None]) {
                    match self.prune(&fleet, retention).await {
                        Ok(has_more) => is_behind |= has_more,
                        Err(error) => {
                            tracing::warn!(%fleet, %error, "Pruning failed, and will be tried again")
                        }
                    }
                }
            }
            self.measure_backlog().await;
        }
    }

    /// True if its turn ended with more to do.
    async fn prune(&self, fleet: &Fleet, retention: Option<Duration>) -> StoreResult<bool> {
        let until = Instant::now() + PRUNING_TURN;
        while Instant::now() < until {
            let began = Instant::now();
            if !self.0.store.prune(fleet, retention).await? {
                return Ok(false);
            }
            // Commands get the fleet's lock at least half the time.
            sleep(began.elapsed()).await;
        }
        Ok(true)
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
