//! A batch that is decided while another commits, with that commit held up for as long as the test likes.

use std::{sync::Arc, time::Duration};

use actonce::{
    engine::{Attachment, Commands, Engine, Options, Outgoing, Replica, StoreError, StoreResult},
    model::{
        Actor, Command, CommandId, DeviceId, DeviceUpdate, Expiration, Fleet, Hello, Instruction, JournalId,
        Reach, Refusal, Spec, Submission, Timestamp, TypeName, WorkerEvent, WorkerId,
    },
};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

use crate::memory::{Call, Database, Memory, Route, Statement, Tables};

const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Pass,
    Wait,
    Fail,
}

struct Gate(Database, watch::Receiver<Writes>);

impl Route for Gate {
    async fn look<T: Send>(
        &self,
        _: Call,
        statement: impl FnOnce(&mut Tables) -> T + Send,
    ) -> StoreResult<T> {
        Ok(self.0.run(statement))
    }

    async fn change<T: Send + 'static>(&self, call: Call, statement: Statement<T>) -> StoreResult<T> {
        let mut writes = self.1.clone();
        if call == Call::Write && *writes.wait_for(|it| *it != Writes::Wait).await.unwrap() == Writes::Fail {
            return Err(StoreError::Unavailable("down".into()));
        }
        self.0.run(statement)
    }
}

/// One replica has a worker for two devices. The door's command is on its way to the database, and the lamp's waits.
struct Held {
    engine: Engine,
    rival: Engine,
    worker: Attachment,
    writes: watch::Sender<Writes>,
    lamp: JoinHandle<Result<Command, Refusal>>,
    _rivals_writes: watch::Sender<Writes>,
}

async fn replica(database: &Database) -> (Engine, watch::Sender<Writes>) {
    let (writes, gate) = watch::channel(Writes::Pass);
    let options =
        Options { replica: Replica { id: Uuid::new_v4(), name: "r".into() }, history_retention: None };
    (Engine::start(Arc::new(Memory(Gate(database.clone(), gate))), options).await.unwrap(), writes)
}

async fn submit(engine: &Engine, id: &str, device: &str) -> JoinHandle<Result<Command, Refusal>> {
    let (id, device, type_name) =
        (CommandId::trusted(id), DeviceId::trusted(device), TypeName::trusted("open"));
    let spec = Spec { id, device, type_name, ..Spec::default() };
    let (engine, submission) =
        (engine.clone(), Submission::new(spec, Expiration::Default, Actor::trusted("t")));
    let submitted = tokio::spawn(async move {
        Ok(engine.submit_one(&Fleet::trusted(Fleet::DEFAULT), submission, Duration::ZERO).await?.command)
    });
    sleep(MOMENT).await;
    submitted
}

impl Held {
    async fn start() -> Self {
        let start = Instant::now();
        let database = Database::new(move || Timestamp(1 << 50) + start.elapsed());
        let ((engine, writes), (rival, _rivals_writes)) =
            (replica(&database).await, replica(&database).await);
        let hello = Hello {
            worker: WorkerId::trusted("w"),
            journal: JournalId::trusted("j"),
            journal_position: 0,
            capacity: 100,
            start_interval: Duration::ZERO,
            types: "types.open.side_effect = 'action'".into(),
            reach: Reach::default(),
        };
        let mut worker = engine.attach(&Fleet::trusted(Fleet::DEFAULT), &hello).await.unwrap().unwrap();
        let serve = |device| WorkerEvent::Device(DeviceId::trusted(device), DeviceUpdate::default());
        worker.push(["door", "lamp"].map(serve).into(), 2, 0).await;
        assert!(matches!(worker.next().await, Ok(Outgoing::Saved(2))));

        writes.send_replace(Writes::Wait);
        submit(&engine, "for the door", "door").await;
        let lamp = submit(&engine, "for the lamp", "lamp").await;
        Self { engine, rival, worker, writes, lamp, _rivals_writes }
    }

    /// The deliveries of the next second.
    async fn deliveries(&mut self) -> Vec<String> {
        let mut deliveries = Vec::new();
        while let Ok(Ok(outgoing)) = timeout(Duration::from_secs(1), self.worker.next()).await {
            let Outgoing::Instructions(instructions) = outgoing else { continue };
            for instruction in instructions {
                if let Instruction::Deliver { attempt, .. } = instruction {
                    deliveries.push(attempt.spec.id.to_string());
                }
            }
        }
        deliveries
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_is_decided_during_the_commit_before_its_own() {
    let mut held = Held::start().await;
    let released = held.engine.now();
    held.writes.send_replace(Writes::Pass);
    assert_eq!(held.deliveries().await, ["for the door", "for the lamp"]);
    assert!(held.lamp.await.unwrap().unwrap().terms.create_time < released);
}

#[tokio::test(start_paused = true)]
async fn it_is_decided_again_if_another_replica_came_between() {
    let mut held = Held::start().await;
    submit(&held.rival, "first in the lane", "lamp").await.await.unwrap().unwrap();
    held.writes.send_replace(Writes::Pass);
    assert_eq!(held.deliveries().await, ["for the door", "first in the lane"]);
}

#[tokio::test(start_paused = true)]
async fn it_is_neither_stored_nor_sent_if_the_commit_before_it_fails() {
    let mut held = Held::start().await;
    held.writes.send_replace(Writes::Fail);
    assert_eq!((&mut held.lamp).await.unwrap().unwrap_err().reason, "DATABASE_UNAVAILABLE");
    held.writes.send_replace(Writes::Pass);
    submit(&held.engine, "afterwards", "lamp").await;
    assert_eq!(held.deliveries().await, ["afterwards"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_drains_meanwhile_is_told_so_after_its_last_delivery() {
    let mut held = Held::start().await;
    held.worker.drain();
    sleep(MOMENT).await;
    held.writes.send_replace(Writes::Pass);
    let mut delivered = 0;
    while let Outgoing::Instructions(instructions) = held.worker.next().await.unwrap() {
        delivered += instructions.len();
    }
    assert_eq!((delivered, held.deliveries().await.len()), (2, 0));
}
