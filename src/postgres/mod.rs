//! The store, on PostgreSQL. Every call is one statement on a pooled connection, and relies on no session state.

mod arrays;
mod automation;
mod call;
pub mod connection;
mod console;
mod doctor;
mod first_status;
mod list;
mod migrate;
mod page;
mod placement;
mod prepared;
mod read;
mod record;
mod runs;
mod store;
mod tls;
mod tokens;
mod url;
mod write;

use std::collections::BTreeSet;

use deadpool_postgres::Pool;

pub use doctor::{Finding, Severity};
pub use migrate::MigrateError;
pub use placement::PlacementError;

use self::{connection::InvalidUrl, prepared::Prepared};
use crate::model::Fleet;

/// Lookups and upkeep share these.
const READERS: usize = 8;
/// The write path has its own, so that slow readers cannot hold up a command.
const WRITERS: usize = 4;

pub struct Postgres {
    readers: Pool,
    writers: Pool,
    prepared: Prepared,
    lossless_failover: bool,
    only: Option<BTreeSet<Fleet>>,
}

impl Postgres {
    /// Connects when it is first used.
    pub fn new(url: &str) -> Result<Self, InvalidUrl> {
        let (readers, writers) = (connection::pool(url, READERS)?, connection::pool(url, WRITERS)?);
        Ok(Self { readers, writers, prepared: Prepared::default(), lossless_failover: false, only: None })
    }

    /// Declares that a standby which takes over has every commit, so a failover starts no new epoch.
    pub fn with_lossless_failover(self, lossless_failover: bool) -> Self {
        Self { lossless_failover, ..self }
    }

    /// Keeps its other fleets from the engine. They may share names with fleets in other databases.
    pub fn with_only(self, fleets: BTreeSet<Fleet>) -> Self {
        Self { only: Some(fleets), ..self }
    }
}
