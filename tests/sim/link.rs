//! The network between a worker and a replica.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actonce::{
    api,
    auth::Principal,
    wire::pb::{self, instruction::Instruction, worker_event::Event},
    worker::{Clock, Link, Responses},
};
use futures_util::StreamExt;
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::{
    faults::Fault,
    process::Process,
    world::{World, note},
};

type ToWorker = mpsc::UnboundedSender<Result<pb::AttachResponse, Status>>;

type Newest = mpsc::WeakUnboundedSender<Result<pb::AttachResponse, Status>>;

#[derive(Clone)]
pub struct Network {
    world: Arc<World>,
    worker: Arc<Process>,
    clock: Clock,
    /// An instruction that was held back arrives on whichever stream the worker then has.
    newest: Arc<Mutex<Option<Newest>>>,
}

impl Link for Network {
    fn attach(&self, requests: mpsc::Receiver<pb::AttachRequest>) -> Responses {
        let (to_worker, responses) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().carry(requests, to_worker));
        UnboundedReceiverStream::new(responses).boxed()
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }
}

impl Network {
    pub fn new(world: Arc<World>, worker: Arc<Process>, clock: Clock) -> Self {
        Self { world, worker, clock, newest: Arc::default() }
    }

    async fn carry(self, requests: mpsc::Receiver<pb::AttachRequest>, to_worker: ToWorker) {
        let world = &self.world;
        world.latency().await;
        let Some(replica) = world.pick(&world.state().replicas) else { return };
        note!(world, "{} connects to {}", self.worker.name, replica.process.name);
        let call = replica.calls.token();
        let (to_server, arriving) = mpsc::unbounded_channel();
        let arriving = UnboundedReceiverStream::new(arriving).map(Ok);
        let mut responses = api::attach_stream(replica.home.clone(), Principal::anonymous(), arriving);
        // The server's numbers for the events that the network added.
        let copies = Mutex::default();
        tokio::select! {
            biased;
            () = replica.process.killed.cancelled() => {}
            () = self.up(requests, &to_server, &replica.process, &copies) => {}
            () = self.down(&mut responses, &to_worker, &replica.process, &copies) => {}
        }
        note!(world, "{} loses {}", self.worker.name, replica.process.name);
        let unnoticed =
            || if world.strikes(Fault::HalfOpen, 40) { world.millis(100..=7000) } else { Duration::ZERO };
        let (by_server, by_worker) = (unnoticed(), unnoticed());
        tokio::spawn(async move {
            sleep(by_server).await;
            drop((to_server, responses, call));
        });
        sleep(by_worker).await;
    }

    async fn up(
        &self,
        mut requests: mpsc::Receiver<pb::AttachRequest>,
        to_server: &mpsc::UnboundedSender<pb::AttachRequest>,
        server: &Process,
        copies: &Mutex<Vec<u64>>,
    ) {
        let (world, mut reports, mut count) = (&self.world, Vec::new(), 0);
        while let Some(mut request) = requests.recv().await {
            world.latency().await;
            server.awake().await;
            if world.strikes(Fault::Disconnect, 4) {
                return;
            }
            reports.extend(
                request.events.iter().filter(|it| matches!(it.event, Some(Event::Report(_)))).cloned(),
            );
            count += request.events.len() as u64;
            if !reports.is_empty() && world.strikes(Fault::Duplicate, 20) {
                request.events.extend(world.pick(&reports));
                count += 1;
                copies.lock().unwrap().push(count);
            }
            for event in request.events.iter().filter(|_| world.is_told()) {
                note!(world, "{} says {}", self.worker.name, describe_event(event));
            }
            world.stirred.notify_waiters();
            let _ = to_server.send(request);
        }
    }

    async fn down(
        &self,
        responses: &mut Responses,
        to_worker: &ToWorker,
        server: &Process,
        copies: &Mutex<Vec<u64>>,
    ) {
        let world = &self.world;
        while let Some(mut response) = responses.next().await {
            server.awake().await;
            world.latency().await;
            if world.strikes(Fault::Disconnect, 2) {
                return;
            }
            if let Ok(response) = &mut response {
                let saved = response.saved_events;
                response.saved_events -=
                    copies.lock().unwrap().iter().filter(|copy| **copy <= saved).count() as u64;
                if response.welcome.is_some() && !to_worker.is_closed() {
                    *self.newest.lock().unwrap() = Some(to_worker.downgrade());
                }
                response.instructions.retain(|instruction| {
                    let is_overtaken = world.strikes(Fault::Reorder, 20);
                    if is_overtaken || world.strikes(Fault::Duplicate, 20) {
                        world.errands.spawn(self.clone().deliver_later(instruction.clone()));
                    }
                    !is_overtaken
                });
                response.instructions.iter().for_each(|instruction| self.tell_of(instruction));
            }
            if to_worker.send(response).is_err() {
                // What the worker sent before it hung up may still be on its way.
                std::future::pending::<()>().await;
            }
        }
    }

    async fn deliver_later(self, instruction: pb::Instruction) {
        sleep(self.world.millis(0..=700)).await;
        if let Some(to_worker) = self.newest.lock().unwrap().as_ref().and_then(|newest| newest.upgrade()) {
            self.tell_of(&instruction);
            let _ = to_worker
                .send(Ok(pb::AttachResponse { instructions: vec![instruction], ..Default::default() }));
        }
    }

    fn tell_of(&self, instruction: &pb::Instruction) {
        let (verb, attempt) = match instruction.instruction.as_ref().unwrap() {
            Instruction::Deliver(delivery) => ("deliver", delivery.attempt.as_ref().unwrap()),
            Instruction::Query(attempt) => ("query", attempt),
            Instruction::Cancel(attempt) => ("cancel", attempt),
            Instruction::Probe(probe) => {
                return note!(self.world, "{} hears probe {}", self.worker.name, probe.device_id);
            }
        };
        let pb::Attempt { command_id, fence, journal_id, .. } = attempt;
        note!(
            self.world,
            "{} hears {verb} {command_id} fence={fence} journal={journal_id}",
            self.worker.name
        );
    }
}

fn describe_event(event: &pb::WorkerEvent) -> String {
    match event.event.as_ref().unwrap() {
        Event::Report(it) => format!("{} fence={} {:?} {}", it.command_id, it.fence, it.status(), it.reason),
        Event::Device(it) => {
            let state = it.state.clone().map(actonce::wire::json::object).unwrap_or_default();
            format!(
                "{} {:?} asleep={} {state:?} after={}",
                it.device_id,
                it.presence(),
                it.asleep,
                it.after_fence
            )
        }
    }
}
