//! The read that a batch makes, and the lookups.

use std::collections::{BTreeMap, BTreeSet};

use actonce::{
    engine::{Census, DueJob, Head, Listing, News, Read, Snapshot},
    machine::{Backlog, Rank, Tracked, View},
    model::{
        Claim, Command, CommandId, Device, DeviceFilter, DeviceId, Fleet, IntentKey, Page, Position, Shelf,
        State, StreamId, Timestamp, Transition, has_labels,
    },
};
use uuid::Uuid;

use super::tables::{FleetTables, Row, Tables};

pub(super) struct Since(News);

impl Since {
    pub fn makes_stale(&self, device: &DeviceId) -> bool {
        self.0.skipped || self.0.barrier || self.0.touched.contains(device)
    }
}

impl Tables {
    pub(super) fn read(&mut self, fleet: &Fleet, read: Read) -> Snapshot {
        let (rewound, reach, now) = (self.is_rewound(fleet, read.after), self.reach, self.now);
        let fleet = self.fleet(fleet);
        let head =
            Head { epoch: read.after.epoch, fence: fleet.head.fence.max(read.after.fence), ..fleet.head };
        let mut snapshot = Snapshot { now, head, ..Snapshot::default() };
        if rewound {
            snapshot.news.rewound = true;
            return snapshot;
        }
        let news = fleet.news(read.after.position, read.own, reach);
        let stale = read.cached.into_iter().filter(|device| news.makes_stale(device));
        snapshot.views.extend(read.missing.into_iter().chain(stale).map(|id| (id.clone(), fleet.view(id))));
        snapshot.news = news.0;
        if read.with_pages && !snapshot.news.skipped {
            snapshot.news.pages = fleet.pages_after(read.after.position).cloned().collect();
        }
        let named = &mut snapshot.named;
        named.ids.extend(read.ids.into_iter().filter_map(|id| Some((id.clone(), fleet.claim(id)?))));
        named
            .intents
            .extend(read.intents.into_iter().filter_map(|key| Some((key.clone(), fleet.holder(key)?))));
        snapshot
    }
}

impl FleetTables {
    pub(super) fn news(&self, after: Position, own: Option<Uuid>, reach: Option<i64>) -> Since {
        let links = &self.chain[self.chain.partition_point(|link| link.written.previous < after)..];
        let skipped = self.head.position.0 - after.0 > reach.unwrap_or(1024);
        let others = links.iter().filter(|link| !skipped && (own.is_none() || link.batch != own));
        let touched: BTreeSet<_> = others.flat_map(|link| link.devices.iter().flatten()).cloned().collect();
        Since(News {
            skipped,
            barrier: links.iter().any(|link| link.devices.is_none()),
            touched: touched.into_iter().collect(),
            due: links.iter().filter_map(|link| link.due).min(),
            ..News::default()
        })
    }

    fn view(&self, device: &DeviceId) -> View {
        let mut view = View { device: self.devices.get(device).cloned(), ..View::default() };
        let mut queues: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        for row in self.commands.values().filter(|row| row.command.spec.device == *device) {
            if let Some(job) = row.job {
                queues.entry((&row.command.policy().lane, job.shelf)).or_default().push(row);
            }
        }
        for ((lane, shelf), mut queue) in queues {
            queue.sort_by_key(|row| Rank::of(&row.command));
            let (mut bytes, mut backlogs) = (0, BTreeMap::new());
            for (place, Row { command, job }) in queue.into_iter().enumerate() {
                if shelf == Shelf::Active
                    || (shelf == Shelf::Waiting && place < View::FRONT && bytes <= View::FRONT_BYTES)
                {
                    view.commands.insert(command.id().clone(), Tracked::stored(command.clone(), *job));
                } else {
                    let (type_name, first, newest) =
                        (&command.spec.type_name, Rank::of(command), command.number);
                    let new = || Backlog {
                        lane: lane.clone(),
                        type_name: type_name.clone(),
                        shelf,
                        count: 0,
                        first,
                        newest,
                    };
                    let backlog = backlogs.entry(type_name).or_insert_with(new);
                    (backlog.count, backlog.newest) = (backlog.count + 1, backlog.newest.max(newest));
                }
                bytes += command.spec.body_bytes();
            }
            view.backlog.extend(backlogs.into_values());
        }
        view
    }

    pub(super) fn claim(&self, id: &CommandId) -> Option<Claim> {
        let join = self.joins.get(id);
        let Row { command, job } = self.commands.get(join.map_or(id, |(_, command)| command))?.clone();
        Some(Claim { fingerprint: join.map_or(command.terms.fingerprint, |join| join.0), command, job })
    }

    fn holder(&self, key: &IntentKey) -> Option<Claim> {
        let holders = self.all().filter(|command| command.spec.intent_key.as_ref() == Some(key));
        self.claim(holders.max_by_key(|it| (!it.status.ended_without_effect(), it.terms.intent_round))?.id())
    }

    fn all(&self) -> impl Iterator<Item = &Command> {
        self.commands.values().map(|row| &row.command)
    }

    pub(super) fn pages_after(&self, after: Position) -> impl Iterator<Item = &Page> {
        self.log[self.log.partition_point(|page| page.position <= after)..].iter()
    }

    pub(super) fn due(&self, from: Timestamp, until: Timestamp, limit: usize) -> Vec<DueJob> {
        let jobs =
            self.commands.iter().filter_map(|(id, row)| Some((id, &row.command.spec.device, row.job?.due)));
        let mut jobs: Vec<_> = (jobs.filter(|(_, _, due)| (from..=until).contains(due)))
            .map(|(id, device, due)| DueJob { due, device: device.clone(), id: id.clone() })
            .collect();
        jobs.sort_by_key(|job| job.due);
        jobs.truncate(limit);
        jobs
    }

    pub(super) fn transitions(&self, command: &Command) -> Vec<Transition> {
        let pages = self.log.iter().filter(|page| command.status.positions.contains(&page.position));
        let entries = pages.flat_map(|page| &page.entries).filter(|entry| entry.command_id == *command.id());
        entries.flat_map(|entry| entry.transitions.clone()).collect()
    }

    pub(super) fn list(&self, listing: &Listing) -> Vec<Command> {
        let filter = &listing.filter;
        let matches = |Command { number, spec, terms, status, .. }: &&Command| {
            admits(&filter.command_ids, Some(&spec.id))
                && admits(&filter.device_ids, Some(&spec.device))
                && admits(&filter.types, Some(&spec.type_name))
                && admits(&filter.states, Some(&status.state))
                && admits(&filter.worker_ids, status.worker())
                && admits(&filter.reasons, Some(&status.cause.reason.to_string()))
                && filter.correlation_id.as_ref().is_none_or(|id| *id == spec.correlation_id)
                && (filter.intent_key.is_none() || filter.intent_key == spec.intent_key)
                && (status.needs_review || !filter.needs_review)
                && has_labels(&spec.labels, &filter.labels)
                && listing.before.is_none_or(|before| *number < before)
                && listing.created_after.is_none_or(|time| terms.create_time >= time)
                && listing.created_before.is_none_or(|time| terms.create_time < time)
        };
        let mut found: Vec<_> = self.all().filter(matches).cloned().collect();
        found.sort_by_key(|command| std::cmp::Reverse(command.number));
        found.truncate(listing.limit);
        found
    }

    pub(super) fn list_devices(
        &self,
        filter: &DeviceFilter,
        after: &DeviceId,
        limit: usize,
    ) -> Vec<(DeviceId, Device)> {
        let found = self.devices.iter().filter(|(id, device)| {
            *id > after && admits(&filter.device_ids, Some(id)) && has_labels(&device.labels, &filter.labels)
        });
        found.take(limit).map(|(id, device)| (id.clone(), device.clone())).collect()
    }

    pub(super) fn served(&self) -> Vec<(StreamId, u32)> {
        let mut served = BTreeMap::new();
        for serving in self.devices.values().flat_map(|device| &device.servings) {
            *served.entry(serving.stream).or_default() += 1;
        }
        served.into_iter().collect()
    }

    pub(super) fn census(&self) -> Census {
        let mut live: BTreeMap<State, (u64, Timestamp)> = BTreeMap::new();
        for command in self.all().filter(|command| !command.status.state.is_done()) {
            let (count, oldest) = live.entry(command.status.state).or_insert((0, Timestamp::NEVER));
            (*count, *oldest) = (*count + 1, command.terms.create_time.min(*oldest));
        }
        Census {
            live: live.into_iter().map(|(state, (count, oldest))| (state, count, oldest)).collect(),
            needs_review: self.all().filter(|command| command.status.needs_review).count() as u64,
        }
    }
}

fn admits<T: Ord>(wanted: &BTreeSet<T>, value: Option<&T>) -> bool {
    wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
}
