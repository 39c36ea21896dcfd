//! Holds the benchmark's handler to one run for each command that ended.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::ensure;
use uuid::Uuid;

/// Plain lists, compared once the clock has stopped.
#[derive(Default)]
pub struct Runs {
    ran: Mutex<Vec<Uuid>>,
    ended: Mutex<Vec<Uuid>>,
}

fn lock(ids: &Mutex<Vec<Uuid>>) -> MutexGuard<'_, Vec<Uuid>> {
    ids.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runs {
    /// A command that someone else sent to one of our devices may have another kind of ID.
    pub fn record(&self, command_id: &str) {
        lock(&self.ran).extend(command_id.parse::<Uuid>());
    }

    pub fn ended(&self, id: Uuid) {
        lock(&self.ended).push(id);
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let mut ran = lock(&self.ran);
        ran.sort_unstable();
        for id in lock(&self.ended).iter() {
            let runs = ran[ran.partition_point(|other| other < id)..]
                .iter()
                .take_while(|other| *other == id)
                .count();
            ensure!(runs == 1, "The handler ran {runs} times for command {id}.");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_ran_never_or_twice_fails_the_run() {
        let (runs, id) = (Runs::default(), Uuid::now_v7());
        runs.ended(id);
        assert!(runs.check().is_err());
        runs.record(&id.to_string());
        assert!(runs.check().is_ok());
        runs.record(&id.to_string());
        assert!(runs.check().is_err());
    }
}
