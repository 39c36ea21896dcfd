//! Feeds the machine and carries out what it decides. Each fleet has one writer per replica, which
//! batches inputs, follows the log and sweeps deadlines.

mod clock;
mod commands;
mod devices;
mod many;
mod metrics;
mod outcomes;
mod review;
mod settings;
mod store;
mod tail;
mod tally;
mod ticket;
mod upkeep;
mod within;
mod workers;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool},
    time::Duration,
};

use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use commands::{Cancelled, CommandPage, Commands, Submitted};
pub use devices::{DeviceChanges, DeviceReader};
pub use outcomes::{Event, Events, OutcomeReader, Start};
pub use review::{Compensation, Resolution, Resolved, ResolvedPage};
pub use store::*;
pub use tally::{Tallies, Tally};
pub use within::{EventReader, Within};
pub use workers::{Attachment, Outgoing};

use self::{
    clock::Clock,
    metrics::Metrics,
    tail::Tail,
    ticket::{Patience, Ticket},
    writer::{Message, Writer},
};
use crate::{
    machine::{Answer, Input},
    model::{Code, DeviceId, Fleet, Refusal, StreamId, Timestamp, json},
};

/// The memory, in KiB, that callers' requests may take. Past it they are refused.
const CALLER_ROOM: usize = 128 * 1024;
/// The same for workers' events. Past it their streams are read more slowly.
const WORKER_ROOM: usize = 32 * 1024;

#[derive(Clone, Debug)]
pub struct Options {
    pub replica: Replica,
    /// How long payloads and audit rows are kept. `None` keeps them for ever.
    pub history_retention: Option<Duration>,
}

/// One replica's engine. Clones share it.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    store: Arc<dyn Store>,
    options: Options,
    clock: Clock,
    metrics: Metrics,
    tallies: Shared<Tallies>,
    fleets: Shared<BTreeMap<Fleet, Handle>>,
    streams: Shared<BTreeSet<StreamId>>,
    caller_room: Arc<Semaphore>,
    worker_room: Arc<Semaphore>,
    has_peers: AtomicBool,
    is_ready: watch::Sender<bool>,
    draining: CancellationToken,
    stopped: CancellationToken,
    tasks: TaskTracker,
}

/// The way to one fleet's writer.
#[derive(Clone)]
struct Handle {
    /// Bounded by `caller_room` and `worker_room`, not by the channel.
    inbox: mpsc::UnboundedSender<Message>,
    tail: Arc<Tail>,
}

impl Engine {
    pub async fn start(store: Arc<dyn Store>, options: Options) -> StoreResult<Self> {
        let engine = Self(Arc::new(Inner {
            store,
            options,
            clock: Clock::default(),
            metrics: Metrics::new(),
            tallies: Shared::default(),
            fleets: Shared::default(),
            streams: Shared::default(),
            caller_room: Arc::new(Semaphore::new(CALLER_ROOM)),
            worker_room: Arc::new(Semaphore::new(WORKER_ROOM)),
            has_peers: AtomicBool::new(false),
            is_ready: watch::Sender::new(true),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        engine.renew_lease().await?;
        engine.spawn(engine.clone().keep_lease());
        engine.spawn(engine.clone().keep_house());
        Ok(engine)
    }

    /// Sends workers to another replica, and ends every wait and stream. Inputs are still taken.
    pub fn drain(&self) {
        self.0.draining.cancel();
    }

    pub async fn stop(&self) {
        self.drain();
        self.0.stopped.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        // If this fails, the lease runs out by itself.
        let _ =
            tokio::time::timeout(Duration::from_secs(1), self.0.store.retire(&self.0.options.replica)).await;
    }

    /// Waits until whether the database answers is no longer `known`. `None` once the replica drains.
    pub async fn readiness_other_than(&self, known: bool) -> Option<bool> {
        let mut is_ready = self.0.is_ready.subscribe();
        let changed =
            self.0.draining.run_until_cancelled(is_ready.wait_for(|is_ready| *is_ready != known)).await;
        changed?.ok().map(|is_ready| *is_ready)
    }

    /// The database's clock is at least this late.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// The database's clock is at most this late.
    pub fn latest_time(&self) -> Timestamp {
        self.0.clock.latest()
    }

    /// Is cancelled once the replica drains.
    pub fn draining(&self) -> &CancellationToken {
        &self.0.draining
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// Runs a task until the engine stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(self.0.stopped.clone().run_until_cancelled_owned(task));
    }

    fn handle(&self, fleet: &Fleet) -> Handle {
        let mut fleets = self.0.fleets.lock();
        if let Some(handle) = fleets.get(fleet) {
            return handle.clone();
        }
        let (inbox, messages) = mpsc::unbounded_channel();
        let handle = Handle { inbox, tail: Arc::default() };
        self.spawn(Writer::new(self.0.clone(), fleet.clone(), handle.tail.clone(), messages).run());
        fleets.insert(fleet.clone(), handle.clone());
        handle
    }

    /// Puts a caller's inputs to the machine. With `wait`, the answers show outcomes that come by then.
    async fn ask(
        &self,
        fleet: &Fleet,
        inputs: Vec<(DeviceId, Input)>,
        wait: Duration,
    ) -> Result<Vec<Result<Answer, Refusal>>, Refusal> {
        let weight = inputs.iter().map(|(_, input)| weight(input)).sum::<usize>().min(CALLER_ROOM);
        let room = self
            .0
            .caller_room
            .clone()
            .try_acquire_many_owned(weight as u32)
            .map_err(|_| Refusal::overloaded())?;
        let patience = if wait.is_zero() { Patience::Answer } else { Patience::Outcome };
        let (ticket, work) = Ticket::issue(inputs, patience, None, Some(room));
        self.handle(fleet).inbox.send(Message::Work(work)).map_err(|_| shutting_down())?;

        if !wait.is_zero() {
            let _ = tokio::time::timeout(wait, self.0.draining.run_until_cancelled(ticket.over())).await;
            ticket.stop_awaiting_outcomes();
        }
        if !ticket.is_over() && self.0.stopped.run_until_cancelled(ticket.over()).await.is_none() {
            return Err(StoreError::ReplyLost("the server stopped".into()).into());
        }
        Ok(ticket.take())
    }

    async fn ask_one(
        &self,
        fleet: &Fleet,
        device: DeviceId,
        input: Input,
        wait: Duration,
    ) -> Result<Answer, Refusal> {
        self.ask(fleet, vec![(device, input)], wait).await?.pop().unwrap_or_else(|| Err(shutting_down()))
    }
}

/// About the KiB that an input takes until it is answered.
fn weight(input: &Input) -> usize {
    let bytes = match input {
        Input::Submit(submission) | Input::Vet(submission) => submission.spec.body_bytes() * 2,
        Input::Report(_, report) => {
            report.result.as_deref().map_or(0, json::size) + report.cause.message.len()
        }
        Input::Update(_, update) => json::object_size(&update.state),
        Input::Cancel(_)
        | Input::Withdraw(_)
        | Input::Resolve(_)
        | Input::Look(_)
        | Input::Deadline(_)
        | Input::Relabel(_)
        | Input::Remove
        | Input::Poke => 0,
    };
    2 + bytes / 1024
}

fn shutting_down() -> Refusal {
    let message = "This replica is shutting down. This request stored and sent nothing. Send it again.";
    Refusal::new(Code::Unavailable, "SHUTTING_DOWN", message)
}

/// A mutex for short sections that leave their data whole at every step, so poison means nothing.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Mutex::new(value))
    }
}
