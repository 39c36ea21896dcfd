//! What automation needs from a database: documents, each guarded by a version.

use async_trait::async_trait;
use uuid::Uuid;

use crate::{
    engine::StoreResult,
    model::{Fleet, Timestamp, check_name},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Run,
    Rollout,
    /// A page of a rollout's devices.
    Targets,
    Schedule,
    Slot,
}

/// A fleet has one of each kind and key.
#[derive(Clone, Debug)]
pub struct Document {
    pub kind: Kind,
    pub key: String,
    /// A run's routine, a page's rollout, a slot's schedule. It never changes.
    pub parent: String,
    /// The stored version that this replaces, 0 if there must be none, or `None` to replace any. The new
    /// version is one higher than the stored one.
    pub version: Option<i64>,
    /// Its place in listings, if it is listed.
    pub time: Option<Timestamp>,
    /// When a replica must next look at it. With a driver, the end of that replica's lease.
    pub due: Option<Timestamp>,
    pub driver: Option<Uuid>,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub key: String,
    pub version: i64,
    pub body: String,
}

/// A listed document's time and key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark(pub Timestamp, pub String);

impl Bookmark {
    pub fn token(&self) -> String {
        format!("{}:{}", self.0.0, self.1)
    }

    pub fn from_token(token: &str) -> Option<Self> {
        let (time, key) = token.split_once(':').filter(|(_, key)| check_name("", key).is_ok())?;
        let time = time.parse().ok().filter(|time| (0..Timestamp::NEVER.0).contains(time))?;
        Some(Self(Timestamp(time), key.to_owned()))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Query<'a> {
    /// Those that exist, in any order.
    Keys(&'a [String]),
    /// Earliest first.
    Due { now: Timestamp, limit: usize },
    /// By bookmark, highest first.
    Newest { parent: Option<&'a str>, before: Option<&'a Bookmark>, limit: usize },
}

#[derive(Clone, Copy, Debug)]
pub struct Glance {
    /// As in the engine's `Store::settings`.
    pub settings_version: i64,
    /// The earliest `due` of any schedule.
    pub schedule_due: Option<Timestamp>,
    /// Whether any run or rollout has a `due`.
    pub has_runs_due: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub driver: Uuid,
    pub now: Timestamp,
    pub until: Timestamp,
}

#[async_trait]
pub trait AutomationStore: Send + Sync + 'static {
    async fn glance(&self, fleet: &Fleet) -> StoreResult<Glance>;
    async fn find(&self, fleet: &Fleet, kind: Kind, query: Query<'_>) -> StoreResult<Vec<Found>>;
    /// Stores all or none. `Raced` if a version, or the version of the fleet's settings, is not as given.
    async fn save(
        &self,
        fleet: &Fleet,
        settings_version: Option<i64>,
        documents: &[Document],
    ) -> StoreResult<()>;
    /// Leases some documents that are due, or whose lease is more than twice as long as this one, as after the
    /// clock was set back. Versions stay.
    async fn claim(&self, fleet: &Fleet, kind: Kind, lease: Lease, limit: usize) -> StoreResult<Vec<Found>>;
    /// Extends the lease on those of these keys that still have this driver, and gives them. Versions stay.
    async fn extend(
        &self,
        fleet: &Fleet,
        kind: Kind,
        lease: Lease,
        keys: &[String],
    ) -> StoreResult<Vec<String>>;
    /// Deletes some listed documents that are older and have no `due`, and a rollout's pages with it. True if
    /// there were any.
    async fn forget(&self, fleet: &Fleet, kind: Kind, before: Timestamp) -> StoreResult<bool>;
}
