//! Starts a worker, and gives the test the server's end of each stream.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::faulty::{Faults, Faulty};
pub use crate::wire::pb::{
    self,
    ReportStatus::{Aborted, Accepted, Executing, Failed, NotSent, Rejected, Succeeded as Success, Unknown},
    instruction::Instruction::{Cancel, Deliver, Query},
};
use crate::{
    model::Timestamp,
    wire::{
        pb::{instruction::Instruction, worker_event::Event},
        time::duration_to_wire,
    },
    worker::{journal::OpenError, *},
};

/// Only ends a test that would otherwise hang.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The database's time when a test begins. It is years from any wall clock, which must not matter.
pub const EPOCH: Timestamp = Timestamp(4_000_000_000_000_000);

struct Scripted(mpsc::UnboundedSender<Peer>, Clock);

impl Link for Scripted {
    fn attach(&self, mut requests: mpsc::Receiver<pb::AttachRequest>) -> Responses {
        let (responses, received) = mpsc::unbounded_channel();
        let first = requests.try_recv().unwrap();
        let (hello, clock) = (first.hello.clone().unwrap(), self.1.clone());
        let peer = Peer { hello, last: first, requests, responses, events: VecDeque::new(), heard: 0, clock };
        drop(self.0.send(peer));
        UnboundedReceiverStream::new(received).boxed()
    }

    fn clock(&self) -> Clock {
        self.1.clone()
    }
}

/// A program that another test is starting shares our locks for a moment, and so may a last save.
pub fn once_free<T>(open: impl Fn() -> Result<T, OpenError>) -> Result<T, OpenError> {
    let start = Instant::now();
    loop {
        match open() {
            Err(OpenError::InUse(_)) if start.elapsed() < PATIENCE => std::thread::yield_now(),
            opened => return opened,
        }
    }
}

pub fn open(path: &Path) -> FileJournal {
    once_free(|| FileJournal::open(path)).unwrap()
}

pub struct Rig {
    pub folder: Arc<tempfile::TempDir>,
    pub faults: Faults,
    pub devices: Devices,
    pub shutdown: CancellationToken,
    pub task: JoinHandle<Result<(), WorkerError>>,
    pub streams: mpsc::UnboundedReceiver<Peer>,
}

impl Rig {
    pub fn start(handler: impl Handler) -> Self {
        Self::start_in(Arc::new(tempfile::tempdir().unwrap()), handler)
    }

    pub fn start_in(folder: Arc<tempfile::TempDir>, handler: impl Handler) -> Self {
        let (opened, streams) = mpsc::unbounded_channel();
        let (faults, shutdown) = (Faults::default(), CancellationToken::new());
        let journal = Faulty(open(&folder.path().join("journal")), faults.clone());
        let worker = Worker::new("w1".parse().unwrap(), journal, Scripted(opened, Clock::tokio()));
        let devices = worker.devices();
        let task = tokio::spawn(worker.run(handler, shutdown.clone().cancelled_owned()));
        Self { folder, faults, devices, shutdown, task, streams }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn crash(self) -> Arc<tempfile::TempDir> {
        self.task.abort();
        drop(self.task.await);
        self.folder
    }

    /// The next stream, not yet welcomed.
    pub async fn stream(&mut self) -> Peer {
        timeout(PATIENCE, self.streams.recv()).await.unwrap().unwrap()
    }

    pub async fn attach(&mut self) -> Peer {
        let peer = self.stream().await;
        peer.welcome(PATIENCE);
        peer.sample();
        peer
    }
}

pub struct Peer {
    pub hello: pb::Hello,
    /// The latest request, without its events.
    pub last: pb::AttachRequest,
    /// The events of that request that the test has not looked at.
    pub events: VecDeque<Event>,
    requests: mpsc::Receiver<pb::AttachRequest>,
    responses: mpsc::UnboundedSender<Result<pb::AttachResponse, Status>>,
    heard: u64,
    clock: Clock,
}

impl Peer {
    pub fn respond(&self, response: pb::AttachResponse) {
        self.responses.send(Ok(response)).unwrap();
    }

    pub fn fail(self, status: Status) {
        self.responses.send(Err(status)).unwrap();
    }

    pub fn welcome(&self, heartbeat: Duration) {
        let welcome =
            pb::Welcome { heartbeat_interval: Some(duration_to_wire(heartbeat)), journal_rewound: false };
        self.respond(pb::AttachResponse { welcome: Some(welcome), ..Default::default() });
    }

    pub fn sample(&self) {
        let clock = pb::ClockSample { worker_clock: self.clock.to_wire(), receive_time: self.after(0) };
        self.respond(pb::AttachResponse { clock: Some(clock), ..Default::default() });
    }

    /// The database's time, some seconds from now.
    pub fn after(&self, seconds: u64) -> Option<prost_types::Timestamp> {
        Some((EPOCH + self.clock.now() + Duration::from_secs(seconds)).into())
    }

    pub fn attempt(&self, command: &str, fence: u64) -> pb::Attempt {
        pb::Attempt {
            command_id: command.into(),
            device_id: "door".into(),
            lane: "main".into(),
            fence,
            keep_until: self.after(86_400),
            journal_id: self.hello.journal_id.clone(),
        }
    }

    pub fn delivery(&self, command: &str, fence: u64) -> pb::Delivery {
        pb::Delivery {
            attempt: Some(self.attempt(command, fence)),
            r#type: "door.unlock".into(),
            fingerprint: "print".into(),
            start_before: self.after(30),
            correlation_id: "visit-1".into(),
            ..Default::default()
        }
    }

    pub fn tell(&self, instructions: impl IntoIterator<Item = Instruction>) {
        let instructions =
            instructions.into_iter().map(|one| pb::Instruction { instruction: Some(one) }).collect();
        self.respond(pb::AttachResponse { instructions, ..Default::default() });
    }

    pub fn deliver(&self, command: &str, fence: u64) {
        self.tell([Deliver(self.delivery(command, fence))]);
    }

    pub fn save_all(&self) {
        self.respond(pb::AttachResponse { saved_events: self.heard, ..Default::default() });
    }

    pub async fn request(&mut self) {
        self.last = timeout(PATIENCE, self.requests.recv()).await.unwrap().unwrap();
        self.heard += self.last.events.len() as u64;
        self.events.extend(self.last.events.drain(..).filter_map(|event| event.event));
    }

    pub async fn event(&mut self) -> Event {
        loop {
            match self.events.pop_front() {
                Some(event) => return event,
                None => self.request().await,
            }
        }
    }

    pub async fn report(&mut self) -> pb::Report {
        loop {
            if let Event::Report(report) = self.event().await {
                return report;
            }
        }
    }

    pub async fn update(&mut self) -> pb::DeviceUpdate {
        loop {
            if let Event::Device(update) = self.event().await {
                return update;
            }
        }
    }

    pub async fn executing(&mut self) {
        while self.report().await.status() != Executing {}
    }

    pub async fn outcome(&mut self) -> pb::Report {
        loop {
            let report = self.report().await;
            if !matches!(report.status(), Accepted | Executing) {
                return report;
            }
        }
    }

    /// The next outcome's fence and status.
    pub async fn ended(&mut self) -> (u64, pb::ReportStatus) {
        let report = self.outcome().await;
        (report.fence, report.status())
    }

    pub async fn ask(&mut self, instruction: Instruction) -> pb::Report {
        self.tell([instruction]);
        self.outcome().await
    }

    pub async fn query(&mut self, command: &str, fence: u64) -> pb::ReportStatus {
        let answer = self.ask(Query(self.attempt(command, fence))).await;
        assert_eq!((answer.command_id.as_str(), answer.fence), (command, fence));
        answer.status()
    }
}

/// A device that counts its runs. A command whose ID begins with `slow` waits for `finish`.
#[derive(Clone, Default)]
pub struct Door {
    runs: Arc<Mutex<Vec<String>>>,
    pub finish: CancellationToken,
}

impl Door {
    pub fn runs(&self) -> Vec<String> {
        self.runs.lock().unwrap().clone()
    }
}

impl Handler for Door {
    async fn execute(&self, execution: Execution) -> Outcome {
        let command = execution.attempt.command_id.to_string();
        self.runs.lock().unwrap().push(command.clone());
        if command.starts_with("slow") {
            self.finish.cancelled().await;
        }
        Ok(Succeeded::replied().result(command))
    }
}

pub async fn door() -> (Door, Rig, Peer) {
    let door = Door::default();
    let mut rig = Rig::start(door.clone());
    let peer = rig.attach().await;
    (door, rig, peer)
}

pub fn wire_object(value: serde_json::Value) -> Option<prost_types::Struct> {
    value.as_object().map(crate::wire::json::object_to_wire)
}

pub fn result(report: &pb::Report) -> serde_json::Value {
    report.result.clone().map(crate::wire::json::value).unwrap_or_default()
}
