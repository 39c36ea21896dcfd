//! The database's clock, known within bounds from samples and this process's steady clock.

use std::time::Duration;

use tokio::time::Instant;

use super::Shared;
use crate::model::{Timestamp, limits::DRIFT};

/// A sample this far outside the bounds means that a clock was set.
const STEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Clock(Shared<Estimate>);

#[derive(Default)]
struct Estimate {
    /// The earliest and latest that the database's clock can have shown at an instant.
    bounds: Option<(Instant, Timestamp, Timestamp)>,
    steps: u32,
}

impl Estimate {
    fn at(&self, instant: Instant) -> Option<(Timestamp, Timestamp)> {
        let (then, earliest, latest) = self.bounds?;
        let passed = instant.saturating_duration_since(then);
        Some((earliest + (passed - passed / DRIFT), latest + (passed + passed / DRIFT)))
    }
}

impl Clock {
    /// Takes a time that the database gave in answer to a request sent at `asked`.
    pub fn sample(&self, time: Timestamp, asked: Instant) {
        let mut estimate = self.0.lock();
        let now = Instant::now();
        let (mut earliest, mut latest) = (time, time + (now - asked));
        match estimate.at(now) {
            Some(known) if known.0 <= latest && earliest <= known.1 => {
                (earliest, latest) = (earliest.max(known.0), latest.min(known.1));
            }
            Some(known) if earliest.since(known.1).max(known.0.since(latest)) > STEP => {
                estimate.steps += 1;
                tracing::warn!(expected = %known.0, found = %time, "The database's clock stepped");
            }
            Some(_) | None => {}
        }
        estimate.bounds = Some((now, earliest, latest));
    }

    /// It is at least this late, so a deadline before it has passed.
    pub fn now(&self) -> Timestamp {
        self.0.lock().at(Instant::now()).unwrap_or_default().0
    }

    /// It is at most this late, so an action may begin before any later deadline.
    pub fn latest(&self) -> Timestamp {
        self.0.lock().at(Instant::now()).map_or(Timestamp::NEVER, |bounds| bounds.1)
    }

    pub fn steps(&self) -> u32 {
        self.0.lock().steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_sample_does_not_loosen_the_bounds_and_a_step_replaces_them() {
        let (clock, second) = (Clock::default(), Duration::from_secs(1));
        let start = Timestamp(1_000_000_000);
        clock.sample(start, Instant::now());

        let asked = Instant::now();
        tokio::time::advance(second).await;
        clock.sample(start + second / 2, asked);
        assert!(clock.now() <= start + second && start + second <= clock.latest());
        assert!(clock.latest().since(clock.now()) <= second / 1000);
        assert_eq!(clock.steps(), 0);

        clock.sample(start - second * 60, Instant::now());
        assert_eq!((clock.now(), clock.steps()), (start - second * 60, 1));
    }
}
