//! True time, and the clocks that stray from it.

use std::{sync::Mutex, time::Duration};

use actonce::{model::Timestamp, worker};
use tokio::time::Instant;

/// 2030-01-01T00:00:58Z.
const START: Timestamp = Timestamp(1_893_456_058_000_000);

pub struct Clock {
    start: Instant,
    error: Mutex<Error>,
}

/// How the database's clock differs from true time.
#[derive(Default)]
struct Error {
    parts_per_million: i64,
    offset_micros: i64,
    stepped: Duration,
}

impl Clock {
    pub fn new() -> Self {
        Self { start: Instant::now(), error: Mutex::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        START + self.elapsed()
    }

    pub fn database(&self) -> Timestamp {
        let error = self.error.lock().unwrap();
        Timestamp((START + drifted(self.elapsed(), error.parts_per_million)).0 + error.offset_micros)
    }

    /// When the database's clock shows this, if it runs on as it is.
    pub fn to_true(&self, time: Timestamp) -> Timestamp {
        Timestamp(time.0 - self.database().0 + self.now().0)
    }

    /// Call it at the start.
    pub fn skew(&self, parts_per_million: i64) {
        self.error.lock().unwrap().parts_per_million = parts_per_million;
    }

    pub fn step(&self, millis: i64) {
        let mut error = self.error.lock().unwrap();
        error.offset_micros += millis * 1000;
        error.stepped += Duration::from_millis(millis.unsigned_abs());
    }

    /// The sum of all steps. Nobody can keep a deadline more closely than this.
    pub fn stepped(&self) -> Duration {
        self.error.lock().unwrap().stepped
    }
}

pub fn of_worker(since_boot: Duration, parts_per_million: i64) -> worker::Clock {
    let start = Instant::now();
    worker::Clock::new(move || since_boot + drifted(start.elapsed(), parts_per_million))
}

fn drifted(time: Duration, parts_per_million: i64) -> Duration {
    Duration::from_micros(time.as_micros() as u64 * (1_000_000 + parts_per_million) as u64 / 1_000_000)
}
