//! Lets the unknowns settle, and finds for each that stays the fault that took its witness.
//!
//! It opens the journals. A command may stay unknown only if none of them has its outcome, and one that
//! began it lost the outcome to a fault, or the database was rewound while it was live.

use std::collections::{BTreeMap, BTreeSet};

use actonce::{
    model::{CommandId, DeviceId, Timestamp},
    worker::{
        FileJournal, Journal,
        journal::{Key, Record},
    },
};
use futures_util::future::join_all;

use super::{
    ACK_TIMEOUT, EXECUTION_TIMEOUT,
    devices::GATEWAYS,
    order::Order,
    parts::{Parts, end},
    plan::{Fault, Kind, LONGEST},
};
use crate::harness::*;

/// The server asks again whenever a journal attaches, and a worker may stop before it has been asked.
const ROUNDS: usize = 4;

const UNKNOWN: &str = "select c.command_id, c.create_time,
        array(select time from actonce.trail(c.command_id) where to_state = 'dispatched'),
        exists(select from actonce.trail(c.command_id) where reason = 'DATABASE_REWOUND')
    from actonce.outcomes o join actonce.commands c on c.fleet = o.fleet and c.number between o.first_number and o.last_number
    where o.state = 'unknown' and c.joined_to is null";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    WorkerKilled,
    JournalUnwritable,
    AnswerLostWithBroker,
    /// The gateway was too slow or frozen, and hung up on the broker so that nothing would leave late.
    AnswerLostWithConnection,
    DatabaseRewound,
}

#[derive(Default)]
pub struct Unwitnessed {
    pub ids: BTreeSet<String>,
    pub by_cause: BTreeMap<Cause, usize>,
}

struct Unknown {
    id: String,
    created: Timestamp,
    dispatches: Vec<Timestamp>,
    was_rewound: bool,
}

/// The workers have stopped when it returns.
pub async fn settle(parts: &Parts, faults: &[Fault]) -> Unwitnessed {
    let database = parts.postgres.lock().await.database();
    for round in 1.. {
        until("every command to end", async || {
            database.count("actonce.jobs WHERE state IN ('created', 'dispatched', 'accepted', 'executing', 'reconciling')").await == 0
        })
        .await;
        let mut processes = join_all(parts.workers.iter().map(|worker| worker.process.lock())).await;
        join_all(processes.iter_mut().map(|process| end(process, true))).await;
        let (unwitnessed, others) = examine(parts, &database, faults).await;
        if others.is_empty() || round == ROUNDS {
            others.iter().take(10).for_each(|other| println!("{other}"));
            return unwitnessed;
        }
        processes.iter_mut().for_each(|process| process.respawn());
        join_all(processes.iter_mut().map(|process| process.wait_for_line("Attached."))).await;
        tokio::time::sleep(ACK_TIMEOUT * round as u32).await;
    }
    unreachable!()
}

/// Also what the journals have of the unknowns that no fault explains.
async fn examine(parts: &Parts, database: &Database, faults: &[Fault]) -> (Unwitnessed, Vec<String>) {
    let open =
        |worker: &super::parts::Worker| FileJournal::open(worker.folder.path().join("journal")).unwrap();
    let journals: Vec<_> = parts.workers.iter().map(open).collect();
    let (mut unwitnessed, mut others) = (Unwitnessed::default(), Vec::new());
    for row in database.rows(UNKNOWN).await {
        let unknown =
            Unknown { id: row.get(0), created: row.get(1), dispatches: row.get(2), was_rewound: row.get(3) };
        let key = Key {
            device: DeviceId::trusted(Order::of(&unknown.id).device),
            command: CommandId::trusted(&unknown.id),
        };
        let records: Vec<_> =
            (0..).zip(&journals).filter_map(|(worker, it)| Some((worker, it.find(&key).unwrap()?))).collect();
        let is_known =
            |record: &Record| record.outcome().is_some_and(|it| it.status() != pb::ReportStatus::Unknown);
        let lost = records.iter().find_map(|(worker, record)| unknown.loss_of(*worker, record, faults));
        match lost.or_else(|| unknown.rewind(faults)).filter(|_| !records.iter().any(|it| is_known(&it.1))) {
            Some(cause) => {
                *unwitnessed.by_cause.entry(cause).or_default() += 1;
                unwitnessed.ids.insert(unknown.id);
            }
            None => others.push(format!("{} is unknown, and the journals have {records:?}", unknown.id)),
        }
    }
    (unwitnessed, others)
}

impl Unknown {
    fn rewind(&self, faults: &[Fault]) -> Option<Cause> {
        let took_it =
            |fault: &Fault| fault.kind == Kind::PromoteLaggingStandby && self.created <= fault.until;
        (self.was_rewound && faults.iter().any(took_it)).then_some(Cause::DatabaseRewound)
    }

    fn loss_of(&self, worker: usize, record: &Record, faults: &[Fault]) -> Option<Cause> {
        self.dispatches.iter().find_map(|dispatch| {
            // A freeze can stretch an attempt.
            let latest = *dispatch + ACK_TIMEOUT + EXECUTION_TIMEOUT + LONGEST;
            let during = || faults.iter().filter(|fault| fault.overlaps(*dispatch, latest));
            if record.is_begun() {
                let mut its_own = during().filter(|fault| fault.target == worker);
                its_own.find_map(|fault| match fault.kind {
                    Kind::KillWorker => Some(Some(Cause::WorkerKilled)),
                    Kind::FillDisk => Some(Some(Cause::JournalUnwritable)),
                    // A process that stopped gently has no excuse, whatever became of the next one.
                    Kind::RestartWorker if fault.from >= *dispatch => Some(None),
                    _ => None,
                })?
            } else {
                let restarted = during().any(|fault| fault.kind == Kind::RestartBroker);
                let cause =
                    if restarted { Cause::AnswerLostWithBroker } else { Cause::AnswerLostWithConnection };
                (worker < GATEWAYS && record.outcome().is_some()).then_some(cause)
            }
        })
    }
}
