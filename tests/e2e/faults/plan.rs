//! Which faults come, and when.

use std::{cell::RefCell, time::Duration};

use actonce::model::Timestamp;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Size,
    consumer::Progress,
    devices::{GATEWAYS, WORKERS},
    parts::{Parts, REPLICAS},
    roll,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// With no other fault near it, to measure how soon its workers are busy again.
    KillReplicaAlone,
    KillReplica,
    FreezeReplica,
    RollReplicas,
    CutDatabaseLink,
    SilenceDatabaseLink,
    KillWorker,
    FreezeWorker,
    RestartWorker,
    FillDisk,
    CutWorkerLink,
    SilenceWorkerLink,
    RestartBroker,
    CrashPostgres,
    PromoteLaggingStandby,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// The replica or worker.
    pub target: usize,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The workers that lost their replica.
    pub moved: Vec<usize>,
}

impl Fault {
    pub fn overlaps(&self, from: Timestamp, until: Timestamp) -> bool {
        self.from <= until && from <= self.until
    }
}

/// Each kind, how many parts it can strike, and how often it is drawn.
const DECK: [(Kind, usize, usize); 13] = [
    (Kind::KillReplica, REPLICAS, 12),
    (Kind::FreezeReplica, REPLICAS, 8),
    (Kind::RollReplicas, 1, 1),
    (Kind::CutDatabaseLink, REPLICAS, 12),
    (Kind::SilenceDatabaseLink, REPLICAS, 8),
    (Kind::KillWorker, WORKERS, 12),
    (Kind::FreezeWorker, WORKERS, 8),
    (Kind::RestartWorker, WORKERS, 6),
    (Kind::FillDisk, GATEWAYS, 6),
    (Kind::CutWorkerLink, WORKERS, 14),
    (Kind::SilenceWorkerLink, WORKERS, 8),
    (Kind::RestartBroker, 1, 2),
    (Kind::CrashPostgres, 1, 1),
];

const AT_ONCE: usize = 4;
const FAULTS_PER_LONE_KILL: u64 = 100;
/// Each copies the whole database.
const FAULTS_PER_PROMOTION: u64 = 400;
/// The calm around a lone kill.
const CALM: Duration = Duration::from_secs(2);
/// Outlasts every timeout by which one part gives up on another.
pub const LONGEST: Duration = Duration::from_secs(9);

/// The first faults are one of each kind, so that the shortest run has them all.
fn draw(size: Size, number: u64) -> (Kind, usize, Duration) {
    let dice = |what: &str, sides| roll((size.seed, number, what), sides);
    let weighted: Vec<_> = DECK.iter().flat_map(|card| std::iter::repeat_n(card, card.2)).collect();
    let (kind, targets, _) = match DECK.get(number as usize) {
        _ if number % FAULTS_PER_PROMOTION == DECK.len() as u64 => (Kind::PromoteLaggingStandby, 1, 0),
        Some(card) => *card,
        None => *weighted[dice("kind", weighted.len() as u64) as usize],
    };
    let longest = if dice("long", 12) == 0 { LONGEST } else { Duration::from_millis(500) };
    let length = Duration::from_millis(dice("length", longest.as_millis() as u64));
    (kind, dice("target", targets as u64) as usize, length)
}

/// Returns once there have been enough faults and commands or time is up, and every part is whole again.
pub async fn carry_out(parts: &Parts, size: Size, progress: &Progress, tell: impl Fn(&str)) -> Vec<Fault> {
    let faults = RefCell::new(Vec::new());
    for round in 0..size.faults.div_ceil(FAULTS_PER_LONE_KILL) {
        parts.spread_workers();
        sleep(CALM).await;
        let fault = parts.inflict(Kind::KillReplicaAlone, round as usize % REPLICAS, CALM).await;
        faults.borrow_mut().push(fault);
    }

    let (start, gap) = (Instant::now(), size.duration / size.faults as u32);
    let limit = start + size.duration * 4 + Duration::from_secs(60);
    // On a slow machine the faults wait for the commands, or little but recovery would be tested.
    let wait_for_commands = async |count: u64| {
        while progress.created() < count && Instant::now() < limit {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let strike = async |number: u64| {
        sleep_until(start + gap * number as u32).await;
        wait_for_commands(size.commands * number / size.faults).await;
        let (kind, target, length) = draw(size, number);
        let fault = parts.inflict(kind, target, length).await;
        faults.borrow_mut().push(fault);
        if number % 50 == 49 {
            tell(&format!("{} faults, {} commands", number + 1, progress.created()));
        }
    };
    let numbers = (0..size.faults).take_while(|_| Instant::now() < limit);
    stream::iter(numbers).for_each_concurrent(AT_ONCE, strike).await;
    wait_for_commands(size.commands).await;
    let mut faults = faults.into_inner();
    faults.sort_by_key(|fault| fault.from);
    faults
}
