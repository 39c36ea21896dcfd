//! Stores a batch, without the devices that lost a race.

use std::{collections::BTreeSet, time::Duration};

use actonce::{
    engine::{Batch, Head, StoreError, StoreResult, Written},
    machine::Join,
    model::{Command, Device, DeviceId, Entry, Fleet, JournalId, Page, Position},
};
use uuid::Uuid;

use super::tables::{FleetTables, Link, Row, Tables};

/// A batch that owns its data.
pub struct Commit {
    id: Uuid,
    after: Head,
    guarded: Vec<(DeviceId, bool)>,
    devices: Vec<(DeviceId, Option<Device>)>,
    rows: Vec<(Row, Option<usize>)>,
    joins: Vec<(DeviceId, Join)>,
    pages: Vec<Vec<Entry>>,
    marks: Vec<(JournalId, u64)>,
}

impl Commit {
    pub fn of(batch: &Batch) -> Self {
        let rows =
            batch.commands.iter().map(|(it, page)| (Row { command: it.command.clone(), job: it.job }, *page));
        Self {
            id: batch.id,
            after: batch.after,
            guarded: batch.guarded.iter().map(|&(id, changes)| (id.clone(), changes)).collect(),
            devices: batch.devices.iter().map(|&(id, device)| (id.clone(), device.cloned())).collect(),
            rows: rows.collect(),
            joins: batch.joins.iter().map(|&(id, join)| (id.clone(), join.clone())).collect(),
            pages: batch.pages.to_vec(),
            marks: batch.marks.iter().map(|&(id, position)| (id.clone(), position)).collect(),
        }
    }

    fn leave_out(&mut self, lost: &[DeviceId]) {
        self.guarded.retain(|(device, _)| !lost.contains(device));
        self.devices.retain(|(device, _)| !lost.contains(device));
        self.rows.retain(|(row, _)| !lost.contains(&row.command.spec.device));
        self.joins.retain(|(device, _)| !lost.contains(device));
        self.pages.iter_mut().for_each(|page| page.retain(|entry| !lost.contains(&entry.device_id)));
    }
}

impl Tables {
    pub(super) fn write(&mut self, fleet: &Fleet, mut commit: Commit) -> StoreResult<Written> {
        let (is_rewound, reach) = (self.is_rewound(fleet, commit.after), self.reach);
        let fleet = self.fleet(fleet);
        let news = fleet.news(commit.after.position, None, reach);
        let is_lost = |device: &DeviceId| is_rewound || news.makes_stale(device);
        let lost = commit.guarded.iter().map(|(device, _)| device.clone()).filter(is_lost).collect();
        let mut written = Written { previous: fleet.head.position, position: fleet.head.position, lost };
        if is_rewound {
            return Ok(written);
        }
        commit.leave_out(&written.lost);
        if fleet.claims_what_is_taken(&commit) {
            return Err(StoreError::Raced);
        }

        if commit.guarded.iter().any(|(_, changes)| *changes) {
            written.position = Position(written.previous.0 + commit.pages.len().max(1) as i64);
            fleet.store(commit, &written);
        }
        Ok(written)
    }

    pub(super) fn settle(&mut self, fleet: &Fleet, batch: Uuid, after: Head) -> StoreResult<Option<Written>> {
        let is_rewound = self.is_rewound(fleet, after);
        let fleet = self.fleet(fleet);
        if let Some(link) = fleet.chain.iter().find(|link| link.batch == Some(batch)) {
            return Ok(Some(link.written.clone()));
        }
        if is_rewound {
            return Err(StoreError::Refused("The log no longer reaches back to the write.".into()));
        }
        fleet.raise_barrier();
        Ok(None)
    }
}

impl FleetTables {
    fn claims_what_is_taken(&self, commit: &Commit) -> bool {
        let round = |it: &Command| Some((it.spec.intent_key.clone()?, it.terms.intent_round));
        let new = commit.rows.iter().map(|(row, _)| &row.command).filter(|it| it.number.index().is_some());
        let mut ids = BTreeSet::new();
        let mut rounds: BTreeSet<_> = self.commands.values().filter_map(|row| round(&row.command)).collect();
        (new.clone().map(Command::id).chain(commit.joins.iter().map(|(_, join)| &join.id)))
            .any(|id| self.commands.contains_key(id) || self.joins.contains_key(id) || !ids.insert(id))
            || new.filter_map(round).any(|round| !rounds.insert(round))
    }

    fn store(&mut self, commit: Commit, written: &Written) {
        let due = commit.rows.iter().filter_map(|(row, _)| Some(row.job?.due)).min();
        for (mut row, page) in commit.rows {
            let command = &mut row.command;
            command.number = command.number.index().map_or(command.number, |index| written.number(index));
            command.status.positions.extend(page.map(|index| written.page(index)));
            self.commands.insert(command.id().clone(), row);
        }
        for (journal, position) in commit.marks {
            let mark = self.marks.entry(journal).or_default();
            *mark = position.max(*mark);
        }
        for (_, join) in commit.joins {
            self.joins.insert(join.id, (join.fingerprint, join.command_id));
        }
        for (id, device) in commit.devices {
            match device {
                Some(device) => self.devices.insert(id, device),
                None => self.devices.remove(&id),
            };
        }
        for (index, mut entries) in commit.pages.into_iter().enumerate().filter(|(_, page)| !page.is_empty())
        {
            entries.iter_mut().flat_map(|it| &mut it.transitions).for_each(|it| it.after = Duration::ZERO);
            self.log.push(Page { position: written.page(index), entries });
        }
        let devices =
            Some(commit.guarded.into_iter().filter(|(_, changes)| *changes).map(|it| it.0).collect());
        self.chain.push(Link { written: written.clone(), batch: Some(commit.id), devices, due });
        self.head =
            Head { position: written.position, fence: self.head.fence.max(commit.after.fence), ..self.head };
    }
}
