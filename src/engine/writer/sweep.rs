//! Finds the jobs that have fallen due and feeds them to the machine, which alone decides.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Writer;
use crate::{
    engine::{StoreResult, ticket::Ticket},
    machine::Input,
    model::Timestamp,
};

const JOBS: usize = 1000;
/// A sweep looks this far ahead to learn when the next is needed.
const HORIZON: Duration = Duration::from_secs(1);
/// Deadlines that are closer together than this share a sweep.
const PAUSE: Duration = Duration::from_millis(10);
/// After a start or an outage, workers get this long to attach and replay what they know.
const GRACE: Duration = Duration::from_millis(1500);

pub struct Sweeper {
    /// No job is due before this. Sweeping from it passes over the dead rows that a long transaction leaves.
    watermark: Timestamp,
    not_before: Instant,
    last: Option<Arc<Ticket>>,
}

impl Sweeper {
    pub fn new() -> Self {
        Self { watermark: Timestamp::default(), not_before: Instant::now() + GRACE, last: None }
    }

    /// Every commit, ours or another's, says when its earliest job is due.
    pub fn expect(&mut self, due: Timestamp) {
        self.watermark = self.watermark.min(due);
    }

    pub fn let_reports_go_first(&mut self) {
        self.not_before = Instant::now() + GRACE;
    }

    pub fn next_alarm(&self, now: Timestamp) -> Instant {
        (Instant::now() + self.watermark.since(now).min(HORIZON)).max(self.not_before)
    }
}

impl Writer {
    pub(super) async fn sweep(&mut self) -> StoreResult<()> {
        let (now, sweeper) = (self.engine.clock.now(), &mut self.sweeper);
        if now < sweeper.watermark
            || Instant::now() < sweeper.not_before
            || sweeper.last.as_ref().is_some_and(|ticket| !ticket.is_over())
        {
            return Ok(());
        }
        let mut jobs = self.engine.store.due(&self.fleet, sweeper.watermark, now + HORIZON, JOBS).await?;
        // It stays at the first job until a later sweep finds that job gone.
        sweeper.watermark = jobs.first().map_or(now + HORIZON, |job| job.due);
        jobs.retain(|job| job.due <= now);
        sweeper.not_before = Instant::now() + if jobs.len() < JOBS { PAUSE } else { Duration::ZERO };
        let deadlines = jobs.into_iter().map(|job| (job.device, Input::Deadline(job.id))).collect();
        self.sweeper.last = Some(self.feed(deadlines));
        Ok(())
    }
}
