//! Our side of the link, as the rules see it: moves go out, and all that comes back is noted.

use std::time::Duration;

use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::Timestamp,
    wire::pb::{self, instruction::Instruction},
};

/// Moves that wait for the link. When it is full, the rule waits.
const MOVES: usize = 16;
/// Far more than any rule causes. Further reports are dropped.
const REPORTS: usize = 100_000;

pub enum Move {
    /// These go out together.
    Instruct(Vec<Instruction>),
    /// Whether to tell it that its outcomes are saved.
    Acknowledge(bool),
    /// Ends the connection, and treats the next one like this.
    Reconnect(Reception),
    /// Whether to go on setting deadlines by the hello that a device gave last.
    KeepHello(bool),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reception {
    #[default]
    Usual,
    /// Asks for frequent heartbeats.
    Brisk,
    /// The same, and then says nothing more.
    Mute,
    /// Says that its journal was rewound.
    Rewound,
}

#[derive(Default)]
pub struct Seen {
    /// The connections that have begun.
    pub greetings: u32,
    /// The latest connection on which it became ready for commands.
    pub ready: u32,
    pub device: String,
    pub journal: String,
    /// The journal's position in the latest hello, and the highest ever heard. A device has none.
    pub greeted_position: Option<u64>,
    pub position: Option<u64>,
    pub heartbeats: u32,
    pub draining: bool,
    /// Those since the rule began.
    pub reports: Vec<pb::Report>,
    /// Something that it said which the protocol does not allow.
    pub fault: Option<String>,
    /// Why our own side cannot work.
    pub failure: Option<String>,
}

impl Seen {
    pub fn report(&mut self, report: pb::Report) {
        if self.reports.len() < REPORTS {
            self.reports.push(report);
        }
    }
}

/// The check's stand-in for the database's clock.
#[derive(Clone, Copy)]
pub struct Clock {
    pub wall_at_start: Timestamp,
    started: Instant,
}

impl Clock {
    /// The lead over the wall clock, which shows up a worker that trusts its own.
    pub const LEAD: Duration = Duration::from_secs(600);

    pub fn now(&self) -> Timestamp {
        self.wall_at_start + Self::LEAD + self.started.elapsed()
    }
}

/// What the task that speaks a protocol works with.
pub struct Side {
    pub moves: mpsc::Receiver<Move>,
    pub seen: watch::Sender<Seen>,
    pub clock: Clock,
}

pub struct Peer {
    moves: mpsc::Sender<Move>,
    pub seen: watch::Sender<Seen>,
    pub clock: Clock,
    _task: AbortOnDropHandle<()>,
}

impl Peer {
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(play: impl FnOnce(Side) -> F) -> Self {
        let (moves, received) = mpsc::channel(MOVES);
        let seen = watch::Sender::default();
        let wall_at_start = Timestamp(jiff::Timestamp::now().as_microsecond());
        let clock = Clock { wall_at_start, started: Instant::now() };
        let task = tokio::spawn(play(Side { moves: received, seen: seen.clone(), clock }));
        Self { moves, seen, clock, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn make(&self, next: Move) {
        // The task ends only when it is dropped.
        let _ = self.moves.send(next).await;
    }
}
