//! Shows, pauses, resumes and triggers schedules.

mod agenda;
mod firing;
mod scheduler;

use std::{collections::BTreeMap, ops::Bound};

pub use self::scheduler::Scheduler;
use self::{agenda::Agenda, firing::Turn};
use super::{
    Answered, Automation, Bookmark, Listed, Query,
    documents::{Versioned, until_won, won},
};
use crate::model::{
    Actor, Fleet, Name, Refusal,
    automation::{ScheduleView, Slot},
    catalog::{Catalog, Schedule},
    json, limits,
};

const NEXT_TIMES: usize = 5;

impl Automation {
    /// One for each name, in order. That of a new schedule is blank.
    async fn agendas(&self, fleet: &Fleet, names: &[&Name]) -> Result<Vec<Versioned<Agenda>>, Refusal> {
        let keys: Vec<_> = names.iter().map(ToString::to_string).collect();
        let found = self.find::<Agenda>(fleet, Query::Keys(&keys)).await?;
        let mut found: BTreeMap<_, _> = found.into_iter().map(|it| (it.value.name.clone(), it)).collect();
        Ok(names
            .iter()
            .map(|name| found.remove(*name).unwrap_or_else(|| Versioned::new(Agenda::named(name))))
            .collect())
    }

    async fn agenda(&self, fleet: &Fleet, name: &Name) -> Result<Versioned<Agenda>, Refusal> {
        Ok(self.load(fleet, name).await?.unwrap_or_else(|| Versioned::new(Agenda::named(name))))
    }

    fn view(&self, mut agenda: Agenda, schedule: &Schedule, catalog: &Catalog) -> ScheduleView {
        let next_times = schedule.timing.calendar().map(|calendar| {
            if agenda.timing.as_ref() != Some(&schedule.timing) {
                agenda.retime(&schedule.timing, &calendar, self.now());
            }
            calendar.slots_from(agenda.next).take(NEXT_TIMES).collect()
        });
        ScheduleView {
            name: agenda.name,
            schedule: schedule.clone().redacted(catalog),
            paused: agenda.paused,
            next_times: next_times.unwrap_or_default(),
            last_slot: agenda.last_slot,
        }
    }

    /// By name, from the first after `after`.
    pub async fn schedules(
        &self,
        fleet: &Fleet,
        after: &str,
        limit: usize,
    ) -> Result<Listed<ScheduleView, Name>, Refusal> {
        let catalog = self.edition(fleet).await?.catalog;
        let (mut names, mut bytes, mut next) = (Vec::<&Name>::new(), 0, None);
        for (name, schedule) in catalog.schedules.range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
        {
            bytes += 1500 + 6 * json::to_text(schedule).len();
            if names.len() == limit || (bytes > limits::REPLY_BYTES && !names.is_empty()) {
                next = names.last().copied().cloned();
                break;
            }
            names.push(name);
        }
        let mut items = Vec::new();
        for (agenda, name) in self.agendas(fleet, &names).await?.into_iter().zip(names) {
            items.push(self.view(agenda.value, catalog.schedule(name)?, &catalog));
        }
        Ok(Listed { items, next })
    }

    /// With a page of its history, newest first.
    pub async fn schedule(
        &self,
        fleet: &Fleet,
        name: &Name,
        before: Option<&Bookmark>,
        limit: usize,
    ) -> Result<(ScheduleView, Listed<Slot>), Refusal> {
        let catalog = self.edition(fleet).await?.catalog;
        let view = self.view(self.agenda(fleet, name).await?.value, catalog.schedule(name)?, &catalog);
        let found = self.newest::<Slot>(fleet, Some(name), before, limit).await?;
        Ok((view, Listed { items: found.items.into_iter().map(|it| it.value).collect(), next: found.next }))
    }

    /// False if it was so already.
    pub async fn set_schedule_paused(
        &self,
        fleet: &Fleet,
        name: &Name,
        paused: bool,
    ) -> Result<bool, Refusal> {
        until_won(|| async {
            let edition = self.edition(fleet).await?;
            let timing = &edition.catalog.schedule(name)?.timing;
            let mut agenda = self.agenda(fleet, name).await?;
            if std::mem::replace(&mut agenda.value.paused, paused) == paused {
                return Ok(Some(false));
            }
            agenda.value.next = None;
            if !paused {
                let calendar =
                    timing.calendar().map_err(|problem| Refusal::invalid("UNKNOWN_TIME_ZONE", problem))?;
                agenda.value.retime(timing, &calendar, self.now());
            }
            Ok(won(self.write(fleet, Some(edition.version), &[agenda.revise()]).await)?.then_some(true))
        })
        .await
    }

    /// Fires an extra slot now. The same `trigger` gets the same slot.
    pub async fn trigger_schedule(
        &self,
        fleet: &Fleet,
        name: &Name,
        trigger: &str,
        actor: &Actor,
    ) -> Result<Answered<Slot>, Refusal> {
        until_won(|| async {
            // Read before the slot, so that its version guards against a copy that fires in between.
            let mut agenda = self.agenda(fleet, name).await?;
            if agenda.value.owed.is_some() {
                return self.deliver(fleet, std::slice::from_mut(&mut agenda)).await.map(|()| None);
            }
            let slot = agenda.value.extra_slot(trigger, actor, self.now());
            if let Some(saved) = self.load::<Slot>(fleet, &slot.id).await? {
                return Ok(Some(Answered { value: saved.value, duplicate: true }));
            }
            let edition = self.edition(fleet).await?;
            edition.catalog.schedule(name)?;
            let fired =
                self.fire(fleet, &edition, vec![Turn { agenda, missed: None, fresh: Some(slot) }]).await?;
            Ok(fired
                .and_then(|mut all| all.pop()?.last_slot)
                .map(|value| Answered { value, duplicate: false }))
        })
        .await
    }
}
