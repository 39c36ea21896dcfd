//! Counts this replica's commands in memory, so that plots need no scan of the tables.

use std::{collections::BTreeMap, time::Duration};

use strum::VariantArray;

use super::{Engine, Shared};
use crate::{
    machine::Tracked,
    model::{Fleet, State, Timestamp},
};

/// Slots that nobody has taken are dropped past this many, oldest first.
const KEPT: usize = 4096;
const STATES: usize = State::VARIANTS.len();
/// Latency is counted in bands, four to each doubling. The last takes all from about half an hour up.
const BANDS: usize = 88;
const FIRST_BAND_SECONDS: f64 = 0.0005;

/// New commands under `Created`, first outcomes under their states, and then the latency bands.
/// Tallies add up place by place, and are stored in this order.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally(pub Vec<i64>);

impl Default for Tally {
    fn default() -> Self {
        Self(vec![0; STATES + BANDS])
    }
}

impl Tally {
    /// The time that one covers when it is counted.
    pub const SLOT: Duration = Duration::from_secs(10);

    pub fn of(&self, state: State) -> i64 {
        self.0[state as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, count)| *sum += count);
    }

    /// The time from being due to the first outcome that this share of commands kept within, to about 10%.
    pub fn latency(&self, share: f64) -> Option<Duration> {
        let bands = &self.0[STATES..];
        let mut left = (bands.iter().sum::<i64>() as f64 * share).ceil().max(1.0) as i64;
        let band = bands.iter().position(|count| {
            left -= count;
            left <= 0
        })?;
        Some(Duration::from_secs_f64(FIRST_BAND_SECONDS * ((band as f64 + 0.5) / 4.0).exp2()))
    }

    fn count_outcome(&mut self, state: State, latency: Duration) {
        let band = ((latency.as_secs_f64() / FIRST_BAND_SECONDS).log2() * 4.0) as usize;
        self.0[state as usize] += 1;
        self.0[STATES + band.min(BANDS - 1)] += 1;
    }
}

/// By the start of the slot.
pub type Tallies = BTreeMap<(Timestamp, Fleet), Tally>;

impl Shared<Tallies> {
    /// Counts a commit's commands, before they are marked as stored.
    pub(super) fn count<'a>(&self, fleet: &Fleet, now: Timestamp, all: impl Iterator<Item = &'a Tracked>) {
        let mut changed = all.filter(|tracked| tracked.changed && !tracked.stored_outcome).peekable();
        if changed.peek().is_none() {
            return;
        }
        let mut tallies = self.lock();
        if tallies.len() > KEPT {
            tallies.pop_first();
        }
        let tally = tallies.entry((now.floor(Tally::SLOT), fleet.clone())).or_default();
        for tracked in changed {
            let (command, status) = (&tracked.command, &tracked.command.status);
            tally.0[State::Created as usize] += i64::from(tracked.is_new());
            if status.state.is_done() {
                tally.count_outcome(status.state, status.update_time.since(command.due_from()));
            }
        }
    }
}

impl Engine {
    /// What has been counted since the last call.
    pub fn take_tallies(&self) -> Tallies {
        std::mem::take(&mut self.0.tallies.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_added_tallies_are_within_a_tenth() {
        let (mut odd, mut even) = (Tally::default(), Tally::default());
        assert_eq!(odd.latency(0.5), None);
        for millis in 1..=1000 {
            let tally = if millis % 2 == 0 { &mut even } else { &mut odd };
            tally.count_outcome(State::Succeeded, Duration::from_millis(millis));
        }
        odd.count_outcome(State::Expired, Duration::ZERO);
        odd.count_outcome(State::Unknown, Duration::from_secs(1_000_000));
        odd.add(&even);
        assert_eq!((odd.of(State::Succeeded), odd.of(State::Unknown)), (1000, 1));
        for share in [0.1, 0.5, 0.99] {
            let seconds = odd.latency(share).unwrap().as_secs_f64();
            assert!((seconds / share - 1.0).abs() < 0.1, "{share}: {seconds}");
        }
    }
}
