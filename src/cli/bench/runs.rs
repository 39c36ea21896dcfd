//! Counts how often the benchmark's handler ran for each command.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::ensure;
use uuid::Uuid;

#[derive(Default)]
pub struct Runs(Mutex<HashMap<Uuid, u32>>);

impl Runs {
    /// A command that someone else sent to one of our devices may have another kind of ID.
    pub fn record(&self, command_id: &str) {
        if let Ok(id) = command_id.parse() {
            *self.counts().entry(id).or_default() += 1;
        }
    }

    /// For a command whose outcome has arrived.
    pub fn check(&self, id: Uuid) -> anyhow::Result<()> {
        once(id, self.counts().get(&id).copied().unwrap_or_default())
    }

    /// Finds a repeat that came after its command's outcome.
    pub fn check_all(&self) -> anyhow::Result<()> {
        self.counts().iter().try_for_each(|(id, runs)| once(*id, *runs))
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<Uuid, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn once(id: Uuid, runs: u32) -> anyhow::Result<()> {
    ensure!(runs == 1, "The handler ran {runs} times for command {id}.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_ran_never_or_twice_fails_the_run() {
        let (runs, id) = (Runs::default(), Uuid::now_v7());
        assert!(runs.check(id).is_err());
        runs.record(&id.to_string());
        assert!(runs.check(id).is_ok() && runs.check_all().is_ok());
        runs.record(&id.to_string());
        assert!(runs.check(id).is_err() && runs.check_all().is_err());
    }
}
