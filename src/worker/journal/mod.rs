//! The durable record of what a worker has begun, finished and barred.

mod archive;
mod codec;
mod file;
mod filter;
#[cfg(test)]
mod fuzz;
mod generations;
mod layout;
mod log;
mod record;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc};

pub use file::FileJournal;
pub use layout::OpenError;
pub(super) use record::{Bar, Run};
pub use record::{Key, LaneFence, Record};

use crate::model::{JournalId, Timestamp};

/// Stores the newest [`Record`] of each command. [`FileJournal`] is the real one. A worker has at
/// most one `save` or `renew` under way.
pub trait Journal: Send + Sync + 'static {
    fn id(&self) -> JournalId;

    /// Grows with each durable write.
    fn position(&self) -> u64;

    fn find(&self, key: &Key) -> io::Result<Option<Arc<Record>>>;

    /// The records that are not marked as saved by the server. Read once, at the start.
    fn unsaved(&self) -> Vec<Arc<Record>>;

    /// The highest [`Record::lane_fence`] ever stored for each lane. Read once, at the start.
    fn lane_fences(&self) -> io::Result<Vec<LaneFence>>;

    /// Makes the records durable. A later one replaces an earlier one with the same key. After an
    /// error, any leading part of them may have been stored.
    fn save(&self, records: Vec<Arc<Record>>) -> impl Future<Output = io::Result<()>> + Send;

    /// Whether saves will soon fail. Nothing begins then, so the room that is left goes to outcomes.
    fn is_running_out(&self) -> bool {
        false
    }

    /// Durably takes a new ID, and keeps the records.
    fn renew(&self) -> impl Future<Output = io::Result<()>> + Send;

    /// Lets the journal drop saved records whose `keep_until` is before `now`. It must not block.
    fn prune(&self, now: Timestamp);

    /// The latest `keep_until` of any record that was dropped. Up to it, a missing record proves nothing.
    fn pruned_through(&self) -> Timestamp;
}
