//! Real processes under load and faults, judged by the checker. docs/faults.md has the method.

mod callers;
#[allow(dead_code, reason = "the simulation uses the rest")]
#[path = "../../checker/mod.rs"]
mod checker;
mod consumer;
mod devices;
mod history;
mod inflict;
mod order;
mod parts;
mod plan;
mod records;
mod summary;
mod witnesses;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, SystemTime},
};

use actonce::model::Timestamp;

use self::{callers::Callers, consumer::Consumer, parts::Parts, records::Records};

const DISPATCH_TIMEOUT: Duration = Duration::from_secs(20);
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const EXECUTION_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
struct Size {
    /// The run goes on until it has had both of these.
    commands: u64,
    faults: u64,
    /// They are spread over this long, if the machine keeps up.
    duration: Duration,
    seed: u64,
}

impl Size {
    fn from_variables() -> Self {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
        Self {
            commands: number("FAULTS_COMMANDS", 1000),
            faults: number("FAULTS_COUNT", 16),
            duration: Duration::from_secs(number("FAULTS_SECONDS", 12)),
            seed: number("FAULTS_SEED", 1),
        }
    }
}

/// A number below `sides` that depends on `of` alone.
fn roll(of: impl Hash, sides: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish() % sides
}

/// The database is on this machine, so this is its clock too.
fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_fault_breaks_the_promise() {
    let (size, began) = (Size::from_variables(), now());
    let tell = |stage: &str| println!("{:>5} s  {stage}", now().since(began).as_secs());
    let parts = Parts::start(size).await;
    let consumer = Consumer::start(parts.replica_urls.clone());
    let callers = Callers::start(&parts.replica_urls, size, consumer.progress());
    tell(&format!("Started: {size:?}"));

    let faults = plan::carry_out(&parts, size, &consumer.progress(), tell).await;
    let calls = callers.stop().await;
    tell("Faults and load have stopped");

    let unwitnessed = witnesses::settle(&parts, &faults).await;
    let (stream, restarts) = consumer.finish(&parts.replica(0).await.cursor().await).await;
    tell("All is quiet");

    let records = Records::read(&*parts.postgres.lock().await);
    let history = history::assemble(records, calls, stream, parts.deeds().await, unwitnessed.ids, &faults);
    tell("The records are read");

    let verdict = checker::check(&history.checked);
    tell("Checked");
    summary::print(&history, &verdict, &faults, &unwitnessed.by_cause);
    for violation in verdict.violations.iter().take(10) {
        summary::explain(violation, &history, &faults);
    }
    assert_eq!(verdict.violations.len(), 0, "violations");
    assert!(restarts <= history.checked.rewinds.len(), "A cursor was refused without a rewind.");
    assert!(verdict.commands as u64 >= size.commands && faults.len() as u64 >= size.faults, "Time ran out.");
    assert!(history.checked.actions.len() > verdict.commands / 4, "Hardly any command got through.");
}
