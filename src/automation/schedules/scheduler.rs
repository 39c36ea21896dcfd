//! Follows one fleet's schedules. Every replica does, and the guarded write decides which one fires a slot.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    agenda::{Agenda, Due},
    firing::Turn,
};
use crate::{
    automation::{
        Automation, BEAT, Edition, Query,
        documents::{Versioned, won},
        drivers::LEASE,
    },
    model::{Fleet, Refusal, catalog::Catalog},
};

/// Slots are fired this many at a time, so that other callers' commands get in between.
const BATCH: usize = 500;
/// A replica that lost a race leaves the winner to its next batch.
const AFTER_A_RACE: Duration = Duration::from_millis(100);
/// The clock is known only within bounds, so a timer for the very instant could ring too early.
const MARGIN: Duration = Duration::from_millis(2);

pub struct Scheduler {
    automation: Automation,
    fleet: Fleet,
    /// The version of the settings whose schedules all have an agenda.
    synced: Option<i64>,
}

impl Scheduler {
    pub fn new(automation: Automation, fleet: Fleet) -> Self {
        Self { automation, fleet, synced: None }
    }

    pub async fn run(mut self) {
        loop {
            let pause = self.turn().await.unwrap_or_else(|error| {
                tracing::debug!(fleet = %self.fleet, %error, "Schedules could not be fired");
                BEAT
            });
            sleep(pause).await;
        }
    }

    /// Gives the time until its next turn.
    async fn turn(&mut self) -> Result<Duration, Refusal> {
        let (automation, fleet) = (&self.automation, &self.fleet);
        let glance = automation.inner.store.glance(fleet).await?;
        let edition = automation.edition_at(fleet, glance.settings_version).await?;
        if self.synced != Some(edition.version) {
            let is_synced = automation.sync(fleet, &edition).await?;
            self.synced = is_synced.then_some(edition.version);
            return Ok(if is_synced { Duration::ZERO } else { AFTER_A_RACE });
        }
        let now = automation.now();
        match glance.schedule_due {
            Some(due) if due <= now => {}
            later => return Ok(later.map_or(BEAT, |due| (due.since(now) + MARGIN).min(BEAT))),
        }
        let due = automation.find::<Agenda>(fleet, Query::Due { now, limit: BATCH }).await?;
        let (mut owing, due): (Vec<_>, Vec<_>) = due.into_iter().partition(|it| it.value.owed.is_some());
        automation.deliver(fleet, &mut owing).await?;
        let turns: Vec<_> = due.into_iter().map(|agenda| self.take_turn(agenda, &edition.catalog)).collect();
        let has_won = turns.is_empty() || automation.fire(fleet, &edition, turns).await?.is_some();
        Ok(if has_won { Duration::ZERO } else { AFTER_A_RACE })
    }

    fn take_turn(&self, mut agenda: Versioned<Agenda>, catalog: &Catalog) -> Turn {
        let (state, now) = (&mut agenda.value, self.automation.now());
        state.busy_until = None;
        let Due { missed, fresh } = match catalog
            .schedules
            .get(&state.name)
            .map(|it| (it, it.timing.calendar()))
        {
            Some((schedule, Ok(calendar))) => {
                if state.timing.as_ref() != Some(&schedule.timing) {
                    state.retime(&schedule.timing, &calendar, now);
                }
                state.take_due(&calendar, schedule.grace, now)
            }
            Some((_, Err(error))) => {
                tracing::warn!(fleet = %self.fleet, schedule = %state.name, error, "This replica cannot fire it");
                state.busy_until = Some(now + LEASE);
                Due::default()
            }
            None => {
                (state.timing, state.next) = (None, None);
                Due::default()
            }
        };
        Turn { agenda, missed, fresh }
    }
}

impl Automation {
    /// Gives new and edited schedules their next slot at once. Otherwise that is done within a second.
    pub async fn notice_catalog(&self, fleet: &Fleet) -> Result<(), Refusal> {
        self.sync(fleet, &self.edition(fleet).await?).await.map(drop)
    }

    /// False if another wrote first.
    async fn sync(&self, fleet: &Fleet, edition: &Edition) -> Result<bool, Refusal> {
        let names: Vec<_> = edition.catalog.schedules.keys().collect();
        for some in names.chunks(BATCH) {
            let mut documents = Vec::new();
            for mut agenda in self.agendas(fleet, some).await? {
                let timing = &edition.catalog.schedule(&agenda.value.name)?.timing;
                if agenda.value.timing.as_ref() != Some(timing) {
                    match timing.calendar() {
                        Ok(calendar) => agenda.value.retime(timing, &calendar, self.now()),
                        Err(_) => agenda.value.busy_until = Some(self.now()),
                    }
                    documents.push(agenda.revise());
                }
            }
            if !documents.is_empty() && !won(self.write(fleet, Some(edition.version), &documents).await)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
