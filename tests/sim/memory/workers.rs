//! Workers' streams, and the replicas' leases that they hang on.

use std::{sync::Arc, time::Duration};

use actonce::{
    engine::{Lease, Replica},
    model::{Fleet, Hello, Roster, StreamId, Timestamp, Worker},
};
use uuid::Uuid;

use super::tables::Tables;

const LEASE: Duration = Duration::from_secs(5);
/// A younger stream may have attached after its replica listed its streams.
const SETTLED: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct WorkerRow {
    pub hello: Hello,
    pub stream: StreamId,
    replica: Uuid,
    attach_time: Timestamp,
    detach_time: Option<Timestamp>,
}

#[derive(Clone)]
pub(super) struct ReplicaRow {
    name: Arc<str>,
    seen_time: Timestamp,
}

impl Tables {
    pub(super) fn attach(&mut self, fleet: &Fleet, hello: Hello, replica: Uuid) -> Option<StreamId> {
        self.streams += 1;
        let (stream, attach_time) = (StreamId(self.streams), self.now);
        let fleet = self.fleet(fleet);
        if fleet.marks.get(&hello.journal).is_some_and(|heard| *heard > hello.journal_position) {
            return None;
        }
        fleet.workers.insert(
            hello.worker.clone(),
            WorkerRow { hello, stream, replica, attach_time, detach_time: None },
        );
        Some(stream)
    }

    pub(super) fn detach(&mut self, is_gone: impl Fn(&Fleet, &WorkerRow) -> bool) {
        for (name, fleet) in &mut self.fleets {
            for row in fleet.workers.values_mut().filter(|row| is_gone(name, row)) {
                row.detach_time.get_or_insert(self.now);
            }
        }
    }

    pub(super) fn roster(&self, fleet: &Fleet) -> Roster {
        let rows = self.fleets.get(fleet).into_iter().flat_map(|fleet| &fleet.workers);
        let workers = rows.map(|(id, row)| {
            let replica = self.replicas.get(&row.replica);
            let seen_time = replica.map_or(row.attach_time, |replica| replica.seen_time.max(row.attach_time));
            let worker = Worker {
                id: id.clone(),
                journal: row.hello.journal.clone(),
                stream: row.stream,
                attached: row.detach_time.is_none() && seen_time > self.now - LEASE,
                capacity: row.hello.capacity,
                replica: replica.map(|replica| replica.name.to_string()).unwrap_or_default(),
                attach_time: row.attach_time,
                seen_time: row.detach_time.unwrap_or(seen_time),
            };
            (id.clone(), worker)
        });
        Roster(workers.collect())
    }

    pub(super) fn renew(&mut self, Replica { id, name }: Replica, streams: &[StreamId]) -> Lease {
        let now = self.now;
        self.replicas.insert(id, ReplicaRow { name, seen_time: now });
        self.detach(|_, row| {
            row.replica == id && row.attach_time < now - SETTLED && !streams.contains(&row.stream)
        });
        let has_peers = self.replicas.iter().any(|(other, row)| *other != id && row.seen_time > now - LEASE);
        Lease { now, has_peers, fleets: self.fleets.keys().cloned().collect() }
    }

    pub(super) fn retire(&mut self, replica: Uuid) {
        self.detach(|_, row| row.replica == replica);
        if let Some(row) = self.replicas.get_mut(&replica) {
            row.seen_time = self.now - LEASE;
        }
    }
}
