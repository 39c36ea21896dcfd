//! What the engine needs from a database. A store keeps what the machine decided and decides nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use uuid::Uuid;

use crate::{
    machine::{Join, Named, Settings, Tracked, View},
    model::{
        Code, Command, CommandFilter, CommandId, Device, DeviceFilter, DeviceId, Entry, Epoch, Fence, Fleet,
        Hello, IntentKey, JournalId, Number, Page, Position, Refusal, Roster, State, Stored, StreamId,
        Timestamp, Transition, WorkerId, catalog::DeclaredDevice,
    },
};

pub type StoreResult<T> = Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was stored.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was stored, and the cause lies in what was sent.
    #[error("{0}")]
    Refused(String),
    /// Nothing was stored, because another writer got there first. Read and decide again.
    #[error("another writer got there first")]
    Raced,
    /// It may have been stored.
    #[error("{0}")]
    ReplyLost(String),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let stored_nothing = |code, reason| {
            let message =
                format!("The database failed: {error}. This request stored and sent nothing. Try again.");
            Self::new(code, reason, message)
        };
        match &error {
            StoreError::Unavailable(_) | StoreError::Raced => {
                stored_nothing(Code::Unavailable, "DATABASE_UNAVAILABLE")
            }
            StoreError::Refused(_) => stored_nothing(Code::Internal, "DATABASE_REFUSED"),
            StoreError::ReplyLost(_) => {
                let message = format!(
                    "The database's reply was lost ({error}). The request may be stored, and a command may reach its \
                     device. Look it up or repeat it unchanged. Do not use a new ID."
                );
                Self { stored: Stored::Unknown, ..Self::new(Code::Unavailable, "COMMIT_LOST", message) }
            }
        }
    }
}

/// The end of a fleet's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub epoch: Epoch,
    pub position: Position,
    /// The highest fence given out.
    pub fence: Fence,
}

/// All that one batch needs to know, read from one snapshot.
pub struct Read<'a> {
    pub after: Head,
    /// The reader's own commit since then, whose devices it need not be told of.
    pub own: Option<Uuid>,
    pub with_pages: bool,
    pub missing: Vec<&'a DeviceId>,
    /// Read only if a commit since `after` touched them.
    pub cached: Vec<&'a DeviceId>,
    pub ids: Vec<&'a CommandId>,
    pub intents: Vec<&'a IntentKey>,
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub now: Timestamp,
    pub head: Head,
    pub news: News,
    pub views: HashMap<DeviceId, View>,
    pub named: Named,
}

/// What others have committed.
#[derive(Debug, Default)]
pub struct News {
    /// The database is not the one that the reader last saw: open the fleet again.
    pub rewound: bool,
    /// The reader is too far behind to be told. Anything may have changed.
    pub skipped: bool,
    /// Every view is stale, and the settings may have changed.
    pub barrier: bool,
    pub touched: Vec<DeviceId>,
    /// The earliest deadline that was written.
    pub due: Option<Timestamp>,
    pub pages: Vec<Page>,
}

/// One commit. A device that another commit has touched since `after` loses, and the rest are stored.
pub struct Batch<'a> {
    pub id: Uuid,
    /// Its `fence` is the highest that this batch gives out.
    pub after: Head,
    /// Every device that was decided on, and whether it changes anything.
    pub guarded: Vec<(&'a DeviceId, bool)>,
    pub devices: Vec<(&'a DeviceId, Option<&'a Device>)>,
    /// Each with the index of the page that has its new transitions.
    pub commands: Vec<(&'a Tracked, Option<usize>)>,
    pub joins: Vec<(&'a DeviceId, &'a Join)>,
    pub pages: &'a [Vec<Entry>],
    /// How far each journal had got when it made this batch's reports.
    pub marks: Vec<(&'a JournalId, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    /// The batch's pages follow this.
    pub previous: Position,
    /// The head of the log now. It equals `previous` if there was nothing to store.
    pub position: Position,
    pub lost: Vec<DeviceId>,
}

impl Written {
    pub fn page(&self, index: usize) -> Position {
        Position(self.previous.0 + 1 + index as i64)
    }

    /// The number of the command that had this index in the batch.
    pub fn number(&self, index: i64) -> Number {
        Number(((self.previous.0 + 1) << 16) + index)
    }
}

pub struct DueJob {
    pub due: Timestamp,
    pub device: DeviceId,
    pub id: CommandId,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub filter: CommandFilter,
    pub created_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
    /// Continue below this.
    pub before: Option<Number>,
    pub limit: usize,
}

/// Which cursors a fleet's log can serve.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    pub head: Head,
    /// Pages up to here may have lost entries.
    pub pruned: Position,
    /// Each earlier epoch, and the last position that it shares with this history.
    pub forks: Vec<(Epoch, Position)>,
}

#[derive(Clone, Debug)]
pub struct Replica {
    pub id: Uuid,
    pub name: Arc<str>,
}

#[derive(Debug)]
pub struct Lease {
    pub now: Timestamp,
    pub has_peers: bool,
    pub fleets: Vec<Fleet>,
}

#[derive(Debug, Default)]
pub struct Census {
    /// The live commands in each state, and when the oldest was created.
    pub live: Vec<(State, u64, Timestamp)>,
    pub needs_review: u64,
}

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Creates the fleet if it is new. Starts a new epoch if the database has been restored, or if the
    /// caller has seen the epoch `rewound` go backwards.
    async fn open(&self, fleet: &Fleet, rewound: Option<Epoch>) -> StoreResult<Head>;
    async fn read(&self, fleet: &Fleet, read: Read<'_>) -> StoreResult<Snapshot>;
    async fn write(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Written>;
    /// What became of a write whose reply was lost. After `None`, it can no longer commit.
    async fn settle(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Option<Written>>;
    /// The jobs that fall due in this span, earliest first.
    async fn due(
        &self,
        fleet: &Fleet,
        from: Timestamp,
        until: Timestamp,
        limit: usize,
    ) -> StoreResult<Vec<DueJob>>;

    /// The settings, and their version.
    async fn settings(&self, fleet: &Fleet) -> StoreResult<(Settings, i64)>;
    /// `Raced` unless `version` is still current.
    async fn save_settings(
        &self,
        fleet: &Fleet,
        version: i64,
        settings: &Settings,
        devices: &[(DeviceId, DeclaredDevice)],
    ) -> StoreResult<()>;

    /// The command that the ID leads to.
    async fn command(&self, fleet: &Fleet, id: &CommandId) -> StoreResult<Option<Command>>;
    async fn transitions(&self, fleet: &Fleet, command: &Command) -> StoreResult<Vec<Transition>>;
    /// Newest first. Large commands come abridged.
    async fn commands(&self, fleet: &Fleet, listing: &Listing) -> StoreResult<Vec<Command>>;
    async fn extent(&self, fleet: &Fleet) -> StoreResult<Extent>;
    /// Some of the next pages, with the extent of the same snapshot. None means that the reader is at its head.
    async fn pages(&self, fleet: &Fleet, after: Position) -> StoreResult<(Vec<Page>, Extent)>;

    /// By ID. The filter's presences are left to the caller.
    async fn devices(
        &self,
        fleet: &Fleet,
        filter: &DeviceFilter,
        after: &DeviceId,
        limit: usize,
    ) -> StoreResult<Vec<(DeviceId, Device)>>;
    /// A bounded number of IDs that sort near this one.
    async fn devices_near(&self, fleet: &Fleet, id: &DeviceId) -> StoreResult<Vec<DeviceId>>;

    /// Makes a new stream the worker's newest. `None` if its journal is behind what has been heard from it.
    async fn attach(&self, fleet: &Fleet, hello: &Hello, replica: &Replica) -> StoreResult<Option<StreamId>>;
    async fn detach(&self, fleet: &Fleet, worker: &WorkerId, stream: StreamId) -> StoreResult<()>;
    async fn roster(&self, fleet: &Fleet) -> StoreResult<Roster>;
    /// How many devices each stream serves.
    async fn served(&self, fleet: &Fleet) -> StoreResult<Vec<(StreamId, u32)>>;
    /// Says that this replica is alive and has these streams, and how often it has seen the clock step.
    async fn renew(&self, replica: &Replica, streams: &[StreamId], clock_steps: u32) -> StoreResult<Lease>;
    async fn retire(&self, replica: &Replica) -> StoreResult<()>;

    async fn census(&self, fleet: &Fleet) -> StoreResult<Census>;
    /// One small step of clearing away history older than `retention`, or without one bookkeeping. True if more is left.
    async fn prune(&self, fleet: &Fleet, retention: Option<Duration>) -> StoreResult<bool>;
}
