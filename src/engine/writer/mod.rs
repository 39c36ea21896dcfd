//! One fleet's writer on one replica. The inputs that come while a commit is in flight make the
//! next batch, so there is no timer. Between batches it follows the log and sweeps deadlines.

mod ahead;
mod cache;
mod commit;
mod draft;
mod follow;
mod gather;
mod links;
mod publish;
mod sweep;
mod waiters;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};
use uuid::Uuid;

use self::{cache::Cache, gather::Size, links::Links, sweep::Sweeper, waiters::Waiters};
use super::{
    Head, Inner, Outgoing, StoreError, StoreResult,
    tail::Tail,
    ticket::{Patience, Ticket, Work},
};
use crate::{
    machine::{Input, Outlet, Settings},
    model::{Actor, DeviceId, Fleet, Roster, StreamId},
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub enum Message {
    Work(Vec<Work>),
    Attach(Box<Outlet>, mpsc::UnboundedSender<Outgoing>),
    /// Stop delivering on this stream, and tell it so with this.
    Drain(StreamId, Outgoing),
    Detach(StreamId),
    /// A reader has come, so follow the log more closely.
    Wake,
}

pub struct Writer {
    engine: Arc<Inner>,
    fleet: Fleet,
    server: Actor,
    tail: Arc<Tail>,
    inbox: mpsc::UnboundedReceiver<Message>,
    /// A message that came during a commit, and waits for its end.
    held: Option<Message>,
    /// How far the log has been followed. The cache is true as of here. `None` until the fleet is open.
    head: Option<Head>,
    /// A commit of ours that lies past `head`, because others came before it.
    own: Option<Uuid>,
    settings: Option<Settings>,
    cache: Cache,
    queue: VecDeque<Work>,
    pokes: BTreeSet<DeviceId>,
    /// The most inputs in the next batch. It shrinks to find an input that the database refuses.
    batch_limit: usize,
    races_in_a_row: u32,
    /// Copies have been coming, so IDs are read before they are decided on until then.
    wary_until: Instant,
    links: Links,
    waiters: Waiters,
    sweeper: Sweeper,
    roster: Option<Roster>,
    followed_at: Instant,
    heard_peer_at: Option<Instant>,
    tidy_at: Instant,
    is_failing: bool,
}

impl Writer {
    pub fn new(
        engine: Arc<Inner>,
        fleet: Fleet,
        tail: Arc<Tail>,
        inbox: mpsc::UnboundedReceiver<Message>,
    ) -> Self {
        Self {
            engine,
            fleet,
            server: Actor::trusted("server"),
            tail,
            inbox,
            held: None,
            head: None,
            own: None,
            settings: None,
            cache: Cache::default(),
            queue: VecDeque::new(),
            pokes: BTreeSet::new(),
            batch_limit: gather::INPUTS,
            races_in_a_row: 0,
            wary_until: Instant::now(),
            links: Links::default(),
            waiters: Waiters::default(),
            sweeper: Sweeper::new(),
            roster: None,
            followed_at: Instant::now(),
            heard_peer_at: None,
            tidy_at: Instant::now(),
            is_failing: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            if self.queue.is_empty() && self.pokes.is_empty() && self.own.is_none() && self.held.is_none() {
                match timeout_at(self.next_alarm(self.follow_at()), self.inbox.recv()).await {
                    Ok(Some(message)) => self.receive(message),
                    Ok(None) => return,
                    Err(_) => {}
                }
            }
            self.receive_all();
            match self.turn().await {
                Ok(()) if std::mem::take(&mut self.is_failing) => {
                    tracing::info!(fleet = %self.fleet, "The database answers again");
                }
                Ok(()) => {}
                // Where snapshots are older than the fleet's lock, a sweep can lose a race too.
                Err(StoreError::Raced) if self.races_in_a_row < commit::RACES_IN_A_ROW => {
                    self.races_in_a_row += 1
                }
                Err(error) => {
                    self.receive_all();
                    self.fail(&error);
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn turn(&mut self) -> StoreResult<()> {
        if self.head.is_none() {
            self.open(None).await?;
        }
        if Instant::now() >= self.tidy_at {
            self.tidy().await?;
        }
        self.sweep().await?;
        self.links.call_devices(self.engine.clock.now(), &mut self.pokes);
        let mut size = Size::default();
        let gathered = self.gather(self.room(&size, 0), &mut size);
        if !gathered.is_empty() || self.own.is_some() || Instant::now() >= self.follow_at() {
            self.process(gathered, size).await?;
        }
        Ok(())
    }

    fn receive_all(&mut self) {
        while let Some(message) = self.held.take().or_else(|| self.inbox.try_recv().ok()) {
            self.receive(message);
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Work(work) => self.queue.extend(work),
            // Its number may be that of a stream in the other epoch.
            Message::Attach(outlet, _)
                if self.head.is_some_and(|head| head.epoch != outlet.witness.epoch) => {}
            Message::Attach(outlet, sender) => self.links.attach(*outlet, sender),
            Message::Drain(stream, notice) => self.links.drain(stream, notice),
            Message::Detach(stream) => self.links.detach(stream),
            Message::Wake => {}
        }
    }

    /// Queues inputs that the writer itself came up with.
    fn feed(&mut self, inputs: Vec<(DeviceId, Input)>) -> Arc<Ticket> {
        let (ticket, work) = Ticket::issue(inputs, Patience::Endless, None, None);
        self.queue.extend(work);
        ticket
    }

    /// Refuses the callers that are queued behind a database that is not working. Reports stay.
    fn fail(&mut self, error: &StoreError) {
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(fleet = %self.fleet, %error, "The database failed");
        }
        let error = StoreError::Unavailable(error.to_string());
        self.queue.retain(|work| {
            let stays = work.ticket.patience == Patience::Endless;
            if !stays {
                work.ticket.answer(work.slot, Err(error.clone().into()), false);
            }
            stays
        });
        self.sweeper.let_reports_go_first();
    }

    fn has_peers(&self) -> bool {
        self.engine.has_peers.load(Ordering::Relaxed) || self.heard_peer_within(Duration::from_secs(3))
    }

    fn heard_peer_within(&self, span: Duration) -> bool {
        self.heard_peer_at.is_some_and(|heard| heard.elapsed() < span)
    }

    /// Polling is the only way that replicas hear of each other, so it is as quick as someone here needs.
    fn follow_at(&self) -> Instant {
        let is_awaited = !self.waiters.is_empty();
        let is_wanted = is_awaited || !self.links.outlets.is_empty() || self.tail.has_readers();
        let millis = match (self.has_peers(), is_wanted) {
            (true, true) if self.heard_peer_within(Duration::from_millis(100)) => 2,
            (true, true) if is_awaited => 4,
            (true, true) => 10,
            (true, false) | (false, true) => 200,
            (false, false) => 1000,
        };
        self.followed_at + Duration::from_millis(millis)
    }

    /// While there are writes, they find what has gone stale, and reads can be rarer.
    fn read_at(&self) -> Instant {
        self.follow_at().max(self.followed_at + Duration::from_millis(50))
    }

    fn next_alarm(&self, follow_at: Instant) -> Instant {
        if self.head.is_none() {
            return Instant::now();
        }
        let now = self.engine.clock.now();
        let alarms = [follow_at, self.tidy_at, self.sweeper.next_alarm(now)];
        alarms.into_iter().chain(self.links.next_alarm(now)).min().unwrap_or(self.tidy_at)
    }

    /// Once a second: learns which streams other replicas have, and forgets callers that have gone.
    async fn tidy(&mut self) -> StoreResult<()> {
        // This process was stalled, and its workers' reports have yet to be read.
        if self.tidy_at.elapsed() > Duration::from_secs(1) {
            self.sweeper.let_reports_go_first();
        }
        self.tidy_at = Instant::now() + Duration::from_secs(1);
        self.waiters.forget_the_gone();
        self.roster = None;
        if self.has_peers() {
            self.roster = Some(self.engine.store.roster(&self.fleet).await?);
        }
        self.links.close_replaced(self.roster.as_ref());
        Ok(())
    }
}

/// Call it before working on this many devices. Tokio keeps the task that we woke last for this thread, and wakes no
/// other to watch the sockets, so both would wait for us. A second new task makes it call another thread.
fn let_others_run_beside(devices: usize) {
    if devices >= 16 {
        (0..2).for_each(|_| drop(tokio::spawn(async {})));
    }
}
