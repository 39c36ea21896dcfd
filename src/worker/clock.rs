//! The worker's own clock, and what it says about the database's. The wall clock plays no part.

use std::{sync::Arc, time::Duration};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    model::{Timestamp, limits::DRIFT},
    wire::{self, pb},
};

/// A clock that never goes back and that counts time spent suspended.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Duration + Send + Sync>);

impl Clock {
    pub fn new(now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The time since this machine started.
    pub fn boot() -> Self {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        const ID: ClockId = ClockId::Boottime;
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        const ID: ClockId = ClockId::Monotonic;
        Self::new(|| Duration::try_from(clock_gettime(ID)).unwrap_or_default())
    }

    /// Follows Tokio's clock, which a test can pause. It does not count time spent suspended.
    pub fn tokio() -> Self {
        let start = tokio::time::Instant::now();
        Self::new(move || start.elapsed())
    }

    pub(crate) fn now(&self) -> Duration {
        (self.0)()
    }

    /// Microseconds, plus one because zero means "not set" on the wire.
    pub(super) fn to_wire(&self) -> u64 {
        self.now().as_micros() as u64 + 1
    }
}

/// The server read `received` on the database's clock some time after we read `asked` on ours.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    asked: Duration,
    pub received: Timestamp,
}

impl Sample {
    pub fn from_wire(sample: pb::ClockSample) -> Option<Self> {
        Some(Self {
            asked: Duration::from_micros(sample.worker_clock.checked_sub(1)?),
            received: wire::time::timestamp(sample.receive_time?)?,
        })
    }

    /// The latest that the database's time can be.
    pub fn upper_bound(&self, clock: &Clock) -> Timestamp {
        let passed = clock.now().saturating_sub(self.asked);
        self.received + (passed + passed / DRIFT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_holds_if_our_clock_runs_slow() {
        let sample = Sample { asked: Duration::ZERO, received: Timestamp(0) };
        let slow = Clock::new(|| Duration::from_micros(999_600));
        assert!(sample.upper_bound(&slow) >= Timestamp(1_000_000));
    }
}
