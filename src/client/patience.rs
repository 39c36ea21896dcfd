//! Paces the tries after a failure, and ends them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Patience {
    limit: Duration,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, failing_since: None, pause: FIRST_PAUSE }
    }

    /// Pauses before another try, or hands the error back when there is to be none.
    pub async fn bear(&mut self, error: Error) -> Result<(), Error> {
        let left = self.limit.saturating_sub(self.failing_since.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() || !error.is_transient() {
            return Err(error);
        }
        tracing::debug!(%error, "Trying again");
        sleep(self.pause.min(left)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    /// The server has answered.
    pub fn renew(&mut self) {
        *self = Self::new(self.limit);
    }
}
