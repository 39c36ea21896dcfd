//! A worker's stream, from the engine's side.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::sync::mpsc;

use super::{
    Engine, WORKER_ROOM, shutting_down,
    ticket::{Patience, Ticket},
    weight,
    writer::Message,
};
use crate::{
    machine::{Input, Outlet},
    model::{Code, Fleet, Hello, Instruction, Refusal, Witness, Worker, WorkerEvent},
};

/// What a worker is to be told.
#[derive(Debug)]
pub enum Outgoing {
    Instructions(Vec<Instruction>),
    /// This many of the stream's events are durable.
    Saved(u64),
    /// This replica is shutting down. No instruction follows.
    Draining,
    /// The worker asked for no more deliveries, and none follows.
    Drained,
    /// The worker has attached again.
    Replaced,
}

/// Dropping it detaches the worker.
pub struct Attachment {
    engine: Engine,
    fleet: Fleet,
    witness: Arc<Witness>,
    inbox: mpsc::UnboundedSender<Message>,
    outgoing: mpsc::UnboundedReceiver<Outgoing>,
    /// Events on their way to the database, each group with the stream's count at its end.
    unsaved: VecDeque<(Arc<Ticket>, u64)>,
    received: u64,
    told_of_drain: bool,
}

impl Engine {
    /// `None` if the worker's journal was rewound, and must take a new ID first.
    pub async fn attach(&self, fleet: &Fleet, hello: &Hello) -> Result<Option<Attachment>, Refusal> {
        if self.0.draining.is_cancelled() {
            return Err(shutting_down());
        }
        let inbox = self.handle(fleet).inbox;
        if !hello.types.is_empty() {
            self.add_missing_types(fleet, &hello.types, &hello.reach).await?;
        }
        let epoch = self.0.store.open(fleet, None).await?.epoch;
        let Some(stream) = self.0.store.attach(fleet, hello, &self.0.options.replica).await? else {
            tracing::warn!(%fleet, worker = %hello.worker, "A worker's journal is behind what was heard from it");
            return Ok(None);
        };
        tracing::info!(%fleet, worker = %hello.worker, "A worker attached");
        self.0.streams.lock().insert(stream);
        let witness = Arc::new(Witness {
            worker: hello.worker.clone(),
            journal: hello.journal.clone(),
            stream,
            epoch,
            reach: hello.reach.clone(),
        });
        let (sender, outgoing) = mpsc::unbounded_channel();
        let outlet = Outlet::new(witness.clone(), hello.capacity, hello.start_interval);
        let _ = inbox.send(Message::Attach(Box::new(outlet), sender));
        Ok(Some(Attachment {
            engine: self.clone(),
            fleet: fleet.clone(),
            witness,
            inbox,
            outgoing,
            unsaved: VecDeque::new(),
            received: 0,
            told_of_drain: false,
        }))
    }

    /// Every worker that has attached, with the number of devices that its latest stream serves.
    pub async fn workers(&self, fleet: &Fleet) -> Result<Vec<(Worker, u32)>, Refusal> {
        let served: HashMap<_, _> = self.0.store.served(fleet).await?.into_iter().collect();
        let workers = self.0.store.roster(fleet).await?.0.into_values();
        Ok(workers.map(|worker| (worker.clone(), served.get(&worker.stream).copied().unwrap_or(0))).collect())
    }
}

impl Attachment {
    /// Queues a request's events. `count` includes any that could not be read. Waits while the engine is full.
    pub async fn push(&mut self, events: Vec<WorkerEvent>, count: usize, journal_position: u64) {
        let has_reports = events.iter().any(|event| matches!(event, WorkerEvent::Report(..)));
        let inputs: Vec<_> = (events.into_iter())
            .map(|event| match event {
                WorkerEvent::Device(device, update) => (device, Input::Update(self.witness.clone(), update)),
                WorkerEvent::Report(device, report) => (device, Input::Report(self.witness.clone(), report)),
            })
            .collect();
        self.engine.0.metrics.malformed(&self.fleet, count - inputs.len());
        let weight = inputs.iter().map(|(_, input)| weight(input)).sum::<usize>().min(WORKER_ROOM);
        let room = self.engine.0.worker_room.clone().acquire_many_owned(weight as u32).await.ok();
        let mark = has_reports.then(|| (self.witness.journal.clone(), journal_position));
        let (ticket, work) = Ticket::issue(inputs, Patience::Endless, mark, room);
        let _ = self.inbox.send(Message::Work(work));
        self.received += count as u64;
        self.unsaved.push_back((ticket, self.received));
    }

    /// The worker wants no more deliveries.
    pub fn drain(&self) {
        let _ = self.inbox.send(Message::Drain(self.witness.stream, Outgoing::Drained));
    }

    /// Safe to cancel. An error ends the stream, and the worker replays on its next.
    pub async fn next(&mut self) -> Result<Outgoing, Refusal> {
        loop {
            let oldest = self.unsaved.front().map(|(ticket, _)| ticket.clone());
            tokio::select! {
                biased;
                outgoing = self.outgoing.recv() => return self.pass_on(outgoing),
                Some(()) = async { oldest?.over().await; Some(()) } => return self.saved(),
                () = self.engine.0.draining.cancelled(), if !self.told_of_drain => {
                    self.told_of_drain = true;
                    let _ = self.inbox.send(Message::Drain(self.witness.stream, Outgoing::Draining));
                }
            }
        }
    }

    fn pass_on(&self, outgoing: Option<Outgoing>) -> Result<Outgoing, Refusal> {
        match outgoing {
            Some(Outgoing::Replaced) => {
                let message =
                    format!("A newer stream of the worker {} has replaced this one.", self.witness.worker);
                Err(Refusal::new(Code::Aborted, "STREAM_REPLACED", message))
            }
            Some(outgoing) => Ok(outgoing),
            None => Err(Refusal::new(
                Code::Unavailable,
                "STREAM_CLOSED",
                "The server closed this stream. Attach again.",
            )),
        }
    }

    fn saved(&mut self) -> Result<Outgoing, Refusal> {
        let mut saved = 0;
        while let Some((ticket, count)) = self.unsaved.pop_front_if(|(ticket, _)| ticket.is_over()) {
            ticket.take().into_iter().try_for_each(|answer| answer.map(drop))?;
            saved = count;
        }
        Ok(Outgoing::Saved(saved))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (engine, fleet, witness) = (self.engine.0.clone(), self.fleet.clone(), self.witness.clone());
        tracing::info!(%fleet, worker = %witness.worker, "A worker's stream ended");
        let _ = self.inbox.send(Message::Detach(witness.stream));
        engine.streams.lock().remove(&witness.stream);
        // If this fails, the next renewal of the lease says the same.
        self.engine
            .spawn(async move { drop(engine.store.detach(&fleet, &witness.worker, witness.stream).await) });
    }
}
