//! Takes each attempt from its delivery to a saved report, so that no command runs twice.
//!
//! One task owns all of this. While a command's record is being saved, other inputs about that
//! command wait, which makes deliveries, queries and cancels atomic against each other.

mod commits;
mod inputs;
mod lanes;
mod late;
mod rules;
mod running;
mod supervise;

use std::{collections::VecDeque, io, sync::Arc};

use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use self::{
    commits::Commits,
    lanes::Lanes,
    late::Late,
    rules::Witness,
    running::Running,
    supervise::{Afterwards, Ended, Notice, Supervisor},
};
use super::{
    Attempt, Clock, Devices, Handler, Journal, Map,
    clock::Sample,
    devices::News,
    journal::{Key, Record, Run},
    outbox::{Outbox, Outgoing},
    probes::Probes,
    reports,
};
use crate::{
    model::{Fence, JournalId, Timestamp},
    wire::pb,
};

/// With this many reports or commands waiting, the stream is not read until there are fewer.
const CROWD: usize = 50_000;
/// Notices from running handlers. When it is full, their progress is merged until there is room.
const NOTICES: usize = 256;

pub(super) struct Attempts<J, H> {
    pub outbox: Outbox,
    pub probes: Probes<H>,
    commits: Commits<J, Then>,
    journal_id: JournalId,
    supervisor: Arc<Supervisor<H>>,
    lanes: Lanes,
    busy: Map<Key, Busy>,
    /// Durable records that the server has yet to save.
    unsaved: Map<Key, Arc<Record>>,
    sample: Option<Sample>,
    /// Whether `sample` came from the current stream.
    sample_is_current: bool,
    /// Attempts that are recorded as begun, and wait for a current sample.
    held: Vec<(Box<Order>, Box<Claim>)>,
    /// Running attempts in the order they started, each with the time to tell the server so, and how often that
    /// has been put off.
    announcements: VecDeque<(Instant, u8, Key)>,
    handlers: JoinSet<Ended>,
    recalls: JoinSet<Late>,
    notices: mpsc::Receiver<Notice>,
    late_news: mpsc::Receiver<News>,
    /// The worker can wait no longer, and begins nothing more.
    stopping: bool,
}

/// A delivery.
struct Order {
    attempt: Attempt,
    start_before: Timestamp,
    delivery: pb::Delivery,
}

enum Input {
    Deliver(Box<Order>),
    Query(Attempt),
    Cancel(Attempt),
    Late(Box<Late>),
}

/// A command that is running, or whose record is being saved.
#[derive(Default)]
struct Busy {
    running: Option<Running>,
    /// An attempt that has started, and of which the server has heard nothing.
    unannounced: Option<Fence>,
    deferred: Vec<Input>,
}

/// An attempt that holds its lane.
struct Claim {
    attempt: Attempt,
    /// The record that says "begun".
    record: Arc<Record>,
    /// The run to put back if this attempt turns out not to be sent.
    earlier: Option<Run>,
}

/// What follows a save.
enum Then {
    Start(Box<Order>, Box<Claim>),
    Report(Box<Conclusion>),
}

struct Conclusion {
    record: Arc<Record>,
    fence: Fence,
    report: pb::Report,
    /// Set if the attempt holds its lane.
    ran: Option<(Attempt, Afterwards)>,
}

impl<J: Journal, H: Handler> Attempts<J, H> {
    pub fn new(
        journal: J,
        handler: H,
        devices: Devices,
        late_news: mpsc::Receiver<News>,
        clock: Clock,
    ) -> io::Result<Self> {
        let fences = journal.lane_fences()?;
        for begun in &fences {
            devices.table().report(&begun.device, begun.fence, Default::default());
        }
        let handler = Arc::new(handler);
        let (tell, notices) = mpsc::channel(NOTICES);
        Ok(Self {
            outbox: Outbox::default(),
            probes: Probes::new(handler.clone(), devices.clone()),
            journal_id: journal.id(),
            unsaved: journal.unsaved().into_iter().map(|record| (record.key.clone(), record)).collect(),
            commits: Commits::new(journal),
            supervisor: Arc::new(Supervisor { handler, devices, clock, notices: tell }),
            lanes: Lanes::new(fences),
            busy: Map::default(),
            sample: None,
            sample_is_current: false,
            held: Vec::new(),
            announcements: VecDeque::new(),
            handlers: JoinSet::new(),
            recalls: JoinSet::new(),
            notices,
            late_news,
            stopping: false,
        })
    }

    pub fn journal(&self) -> &J {
        &self.commits.journal
    }

    pub fn is_crowded(&self) -> bool {
        self.outbox.waiting() > CROWD || self.busy.len() - self.handlers.len() > CROWD
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_empty() && self.outbox.is_saved()
    }

    /// Waits for the journal or a handler, and deals with it. Safe to cancel.
    pub async fn advance(&mut self) {
        self.commits.start(false);
        tokio::select! {
            biased;
            (durable, thens) = self.commits.ended() => self.after_save(durable, thens),
            Some(Ok(ended)) = self.handlers.join_next() => {
                self.end(ended);
                while let Some(Ok(ended)) = self.handlers.try_join_next() {
                    self.end(ended);
                }
            }
            Some(notice) = self.notices.recv() => self.notice(notice),
            Some(Ok(late)) = self.recalls.join_next() => self.take(Input::Late(Box::new(late))),
            Some(news) = self.late_news.recv(), if self.outbox.waiting() < CROWD => self.take(news.into()),
            () = self.probes.advance() => {}
        }
    }

    /// Tells a new stream all that the last one may have missed.
    pub fn attached(&mut self) {
        self.outbox = Outbox::opened();
        self.supervisor.devices.table().resend();
        let mut unsaved: Vec<_> = self.unsaved.values().cloned().collect();
        unsaved.retain(|record| !(record.is_begun() && self.busy.contains_key(&record.key)));
        unsaved.sort_by_key(|record| record.begun);
        for record in unsaved {
            let mut replay = self.witness().replay(&record).into_iter().peekable();
            while let Some(report) = replay.next() {
                // The state that would have confirmed a hand-off may have been lost with the stream.
                if report.status() == pb::ReportStatus::Succeeded && report.evidence() == pb::Evidence::Worker
                {
                    self.probes.ask(record.key.device.clone());
                }
                let record = replay.peek().is_none().then(|| record.clone());
                self.outbox.push(Outgoing { report, record });
            }
        }
        for (key, running) in self.busy.iter().filter_map(|(key, busy)| Some((key, busy.running.as_ref()?))) {
            self.outbox.say(reports::addressed(running.status(), key, running.fence()));
        }
    }

    pub fn detached(&mut self) {
        self.outbox = Outbox::default();
        self.sample_is_current = false;
    }

    pub fn sampled(&mut self, sample: Sample) {
        (self.sample, self.sample_is_current) = (Some(sample), true);
        self.journal().prune(sample.received);
        self.release_held();
    }

    pub fn saved(&mut self, saved_events: u64) {
        while let Some(record) = self.outbox.next_saved(saved_events) {
            // A mark on an older version would overwrite the newer one.
            let newest = self.unsaved.get(&record.key).is_some_and(|newest| Arc::ptr_eq(newest, &record));
            if newest && !self.busy.contains_key(&record.key) {
                self.unsaved.remove(&record.key);
                self.commits.stage_lazily(Record { saved: true, ..Record::clone(&record) });
            }
        }
    }

    /// Ends the waits that have run out, and writes down what the server has saved.
    pub fn tidy(&mut self) {
        self.release_held();
        for order in self.lanes.take_all_waiting() {
            self.take(Input::Deliver(order));
        }
        self.commits.start(true);
    }

    /// Ends every save that is under way or staged.
    pub async fn flush(&mut self) {
        self.commits.start(true);
        while self.commits.is_saving() {
            let (durable, thens) = self.commits.ended().await;
            self.after_save(durable, thens);
            self.commits.start(true);
        }
    }

    pub async fn renew_journal(&mut self) -> io::Result<()> {
        self.flush().await;
        self.commits.journal.renew().await?;
        self.journal_id = self.journal().id();
        Ok(())
    }

    /// The latest that the database's time can be, as far as any stream has told.
    fn now(&self) -> Timestamp {
        self.sample.map(|sample| sample.upper_bound(&self.supervisor.clock)).unwrap_or_default()
    }

    fn witness(&self) -> Witness<'_> {
        Witness {
            journal: &self.journal_id,
            forgotten_through: self.now().max(self.journal().pruned_through()),
        }
    }
}
