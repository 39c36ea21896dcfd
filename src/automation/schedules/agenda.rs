//! What is kept of one schedule between slots, and which slots are due. Nothing here does I/O or reads a clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    automation::{Kind, documents::Stored},
    model::{
        Actor, Name, Timestamp,
        automation::{Action, Slot, SlotResult, Started, derived_id, digest},
        catalog::{Calendar, Timing},
    },
};

/// Missed slots are counted only this far, so that a long outage costs no more than a short one.
const MOST_COUNTED: usize = 1000;
const INSTANT: Duration = Duration::from_micros(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agenda {
    pub name: Name,
    /// What `next` was worked out from. `None` once the schedule is removed.
    pub timing: Option<Timing>,
    pub next: Option<Timestamp>,
    /// The latest slot that was not missed. None at or before it fires, whatever the clock says.
    pub taken: Option<Timestamp>,
    pub paused: bool,
    pub last_slot: Option<Slot>,
    pub last_started: Option<Started>,
    pub owed: Option<Owed>,
    /// A replica is at it, or cannot work out its slots. Others need not look before then.
    pub busy_until: Option<Timestamp>,
}

/// A slot's command that has been released, and may not have been submitted yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    pub slot: Slot,
    pub action: Action,
    /// After this it is no longer submitted.
    pub latest: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub struct Due {
    pub missed: Option<Slot>,
    pub fresh: Option<Slot>,
}

impl Stored for Agenda {
    const KIND: Kind = Kind::Schedule;

    fn key(&self) -> String {
        self.name.to_string()
    }

    fn due(&self) -> Option<Timestamp> {
        self.busy_until.or(self.next)
    }
}

impl Stored for Slot {
    const KIND: Kind = Kind::Slot;

    fn key(&self) -> String {
        self.id.to_string()
    }

    fn parent(&self) -> &str {
        &self.schedule
    }

    fn time(&self) -> Option<Timestamp> {
        Some(self.time)
    }
}

impl Agenda {
    pub fn named(name: &Name) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    /// Takes up an edit. A slot that is due, and is a slot of the new timing too, stays due.
    pub fn retime(&mut self, timing: &Timing, calendar: &Calendar, now: Timestamp) {
        self.timing = Some(timing.clone());
        if !self.next.is_some_and(|next| next <= now && calendar.after(next - INSTANT) == Some(next)) {
            self.restart(calendar, now);
        }
    }

    /// Goes on from now. A single time that has passed stays, so that it is recorded as missed.
    pub fn restart(&mut self, calendar: &Calendar, now: Timestamp) {
        let from = if matches!(calendar, Calendar::Once(_)) { Timestamp::default() } else { now };
        self.next = calendar.after(from.max(self.taken.unwrap_or_default())).filter(|_| !self.paused);
    }

    /// Moves past every slot up to now. Only the newest can fire, so a stall ends in no burst.
    pub fn take_due(&mut self, calendar: &Calendar, grace: Duration, now: Timestamp) -> Due {
        let Some(first) = self.next.filter(|next| *next <= now) else { return Due::default() };
        let up_to_now = |first| calendar.slots_from(first).take_while(|slot| *slot <= now);
        let newest = up_to_now(calendar.after(first.max(now - grace) - INSTANT)).last();
        let missed =
            up_to_now(Some(first)).filter(|slot| Some(*slot) != newest).take(MOST_COUNTED).count() as u32;
        self.next = calendar.after(now);
        self.taken = newest.or(self.taken);
        let message = "No server got to it in time, so nothing was sent.".to_owned();
        Due {
            missed: (missed > 0).then(|| Slot {
                result: SlotResult::Missed,
                message,
                count: missed,
                ..self.slot(first)
            }),
            fresh: newest.map(|time| self.slot(time)),
        }
    }

    fn slot(&self, time: Timestamp) -> Slot {
        Slot {
            id: derived_id("schedule", &self.name, &time.to_string().replace(".000Z", "Z")),
            schedule: self.name.clone(),
            time,
            result: SlotResult::Fired,
            message: String::new(),
            count: 1,
            triggered_by: None,
            started: None,
        }
    }

    pub fn extra_slot(&self, trigger: &str, actor: &Actor, now: Timestamp) -> Slot {
        Slot {
            id: derived_id("trigger", &self.name, &digest(trigger)),
            triggered_by: Some(actor.clone()),
            ..self.slot(now)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(text: &str) -> Timestamp {
        Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_microsecond())
    }

    fn timing(expression: &str, zone: &str) -> (Timing, Calendar) {
        let timing = Timing::Cron { expression: expression.into(), zone: zone.into() };
        (timing.clone(), timing.calendar().unwrap())
    }

    /// The slots that fire when a replica looks once a minute.
    fn fired(expression: &str, zone: &str, from: Timestamp, minutes: u32) -> Vec<Timestamp> {
        let ((timing, calendar), mut agenda) = (timing(expression, zone), Agenda::default());
        agenda.retime(&timing, &calendar, from);
        let look = |minute| {
            let due = agenda.take_due(&calendar, MINUTE, from + MINUTE * minute + Duration::from_millis(3));
            assert_eq!(due.missed, None);
            due.fresh.map(|slot| slot.time)
        };
        (1..=minutes).filter_map(look).collect()
    }

    #[test]
    fn a_fixed_time_fires_once_on_the_long_day_and_right_after_the_gap_on_the_short_day() {
        for (zone, expression, slot) in [
            ("Europe/Berlin", "30 2 * * *", "2025-10-26T02:30+02:00"),
            ("Europe/Berlin", "30 2 * * *", "2025-03-30T03:00+02:00"),
            ("America/New_York", "30 1 * * *", "2025-11-02T01:30-04:00"),
            ("America/New_York", "30 2 * * *", "2025-03-09T03:00-04:00"),
            ("America/New_York", "15,45 2 * * *", "2025-03-09T03:00-04:00"),
            ("Australia/Lord_Howe", "45 1 * * *", "2025-04-06T01:45+11:00"),
            ("Australia/Lord_Howe", "15 2 * * *", "2025-10-05T02:30+11:00"),
        ] {
            assert_eq!(fired(expression, zone, at(slot) - MINUTE * 300, 600), [at(slot)], "{zone} {slot}");
        }
    }

    #[test]
    fn every_real_minute_fires_through_both_changes() {
        for (zone, from) in [
            ("Europe/Berlin", "2025-10-26T01:59+02:00"),
            ("Europe/Berlin", "2025-03-30T01:00+01:00"),
            ("America/New_York", "2025-11-02T00:59-04:00"),
            ("Australia/Lord_Howe", "2025-04-06T01:00+11:00"),
            ("Australia/Lord_Howe", "2025-10-05T01:00+10:30"),
        ] {
            let minutes: Vec<_> = (1..=120).map(|minute| at(from) + MINUTE * minute).collect();
            assert_eq!(fired("* * * * *", zone, at(from), 120), minutes, "{zone} {from}");
        }
    }

    #[test]
    fn a_slot_does_not_fire_again_when_the_clock_is_set_back_and_the_schedule_edited() {
        let ((daily, calendar), mut agenda) = (timing("30 2 * * *", "UTC"), Agenda::default());
        let slot = at("2025-01-01T02:30Z");
        agenda.retime(&daily, &calendar, slot - MINUTE);
        assert_eq!(agenda.take_due(&calendar, MINUTE, slot).fresh.unwrap().time, slot);
        let (hourly, calendar) = timing("30 * * * *", "UTC");
        agenda.retime(&hourly, &calendar, slot - MINUTE * 200);
        assert_eq!(agenda.take_due(&calendar, MINUTE, slot), Due::default());
        assert_eq!(agenda.next, Some(slot + MINUTE * 60));
    }

    #[test]
    fn after_a_stall_only_the_newest_slot_fires_and_only_if_it_is_fresh() {
        for (expression, late, missed, fires) in
            [("* * * * * *", 30, 30, true), ("0 * * * *", 61, 1, false), ("* * * * *", 864_000, 1000, true)]
        {
            let ((timing, calendar), mut agenda) = (timing(expression, "UTC"), Agenda::default());
            let first = at("2025-01-01T00:00Z");
            agenda.retime(&timing, &calendar, first - INSTANT);
            let now = first + Duration::from_secs(late);
            let due = agenda.take_due(&calendar, MINUTE, now);
            assert_eq!(
                (due.missed.unwrap().count, due.fresh.map(|it| it.time)),
                (missed, fires.then_some(now))
            );
        }
    }
}
