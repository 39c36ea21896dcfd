//! Keeps what has left the log, in redb.
//!
//! Command IDs are random, so one tree of them would have a page rewritten for each. Instead, each
//! half of the log becomes a generation: its records sorted by hash, packed into blocks, and
//! appended. The cost of a record then does not depend on how many there are.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::{
    Key, LaneFence, Record,
    codec::{self, Reader},
    filter::{self, Filters},
    generations::{self, BLOCKS, GENERATIONS},
    layout::ArchiveRegion,
    log::Mark,
};
use crate::{
    model::{DeviceId, Fence, JournalId, Lane, Timestamp},
    worker::lock,
};

/// The journal's ID, and the identity of the file that it was given to.
const IDENTITY: TableDefinition<(), (&str, &str)> = TableDefinition::new("identity");
/// The half and the position at which the log goes on, and the records still unsaved there.
const CHECKPOINT: TableDefinition<(), (u64, u64, &[u8])> = TableDefinition::new("checkpoint");
const PRUNED_THROUGH: TableDefinition<(), i64> = TableDefinition::new("pruned_through");
/// Keyed by the device and the lane as one string of bytes, which compares fastest.
const LANES: TableDefinition<&[u8], u64> = TableDefinition::new("lanes");

const CACHE_BYTES: usize = 8 << 20;

pub struct Archive {
    file: File,
    /// Empty after a failure, since redb must then be opened again.
    database: Mutex<Option<Arc<Database>>>,
    filters: Mutex<Filters>,
    /// Each generation, by when it is worth pruning.
    due: Mutex<BTreeSet<(Timestamp, u64)>>,
    pruned_through: AtomicI64,
}

/// What an archive holds besides its generations.
#[derive(Default)]
pub struct Checkpoint {
    pub identity: Option<(JournalId, String)>,
    pub mark: Mark,
    pub unsaved: Vec<Arc<Record>>,
}

fn to_io(error: redb::Error) -> io::Error {
    match error {
        redb::Error::Io(error) => error,
        redb::Error::Corrupted(_) => io::Error::new(io::ErrorKind::InvalidData, error.to_string()),
        other => io::Error::other(other.to_string()),
    }
}

fn open_database(file: &File) -> Result<Database, redb::Error> {
    Ok(Database::builder()
        .set_cache_size(CACHE_BYTES)
        .create_with_backend(ArchiveRegion(file.try_clone()?))?)
}

/// redb checks no checksum as it reads, and a record lost to damage would pass for proof of "not sent".
/// It also trusts the few pages that it opens with, and can panic on them.
fn open_verified(file: &File) -> io::Result<Database> {
    let verify = || {
        let mut database = open_database(file)?;
        database.check_integrity()?;
        Ok(database)
    };
    let unreadable = |_| Err(redb::Error::Corrupted("its index cannot be read".into()));
    std::panic::catch_unwind(verify).unwrap_or_else(unreadable).map_err(to_io)
}

impl Archive {
    pub fn open(file: File) -> io::Result<(Self, Checkpoint)> {
        let archive = Self {
            database: Mutex::new(Some(Arc::new(open_verified(&file)?))),
            file,
            filters: Mutex::default(),
            due: Mutex::default(),
            pruned_through: AtomicI64::new(0),
        };
        let checkpoint = archive.write(|transaction| archive.load(transaction))?;
        Ok((archive, checkpoint))
    }

    /// In a write transaction, which makes the tables that are missing.
    fn load(&self, transaction: &WriteTransaction) -> Result<Checkpoint, redb::Error> {
        transaction.open_table(BLOCKS)?;
        transaction.open_table(LANES)?;
        for row in transaction.open_table(GENERATIONS)?.iter()? {
            let (generation, summary) = row?;
            self.index(generation.value(), Timestamp(summary.value().0), summary.value().1);
        }
        if let Some(through) = transaction.open_table(PRUNED_THROUGH)?.get(())? {
            self.pruned_through.store(through.value(), SeqCst);
        }
        let mut checkpoint = Checkpoint::default();
        if let Some(row) = transaction.open_table(IDENTITY)?.get(())? {
            checkpoint.identity = Some((JournalId::trusted(row.value().0), row.value().1.to_owned()));
        }
        if let Some(row) = transaction.open_table(CHECKPOINT)?.get(())? {
            let (half, position, unsaved) = row.value();
            (checkpoint.mark, checkpoint.unsaved) = (Mark { half, position }, codec::decode_all(unsaved)?);
        }
        Ok(checkpoint)
    }

    fn index(&self, generation: u64, due: Timestamp, hashes: &[u8]) {
        lock(&self.filters).add(generation, hashes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        lock(&self.due).insert((due, generation));
    }

    fn database(&self) -> Result<Arc<Database>, redb::Error> {
        let mut database = lock(&self.database);
        if let Some(open) = &*database {
            return Ok(open.clone());
        }
        Ok(database.insert(Arc::new(open_database(&self.file)?)).clone())
    }

    fn using<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> io::Result<T> {
        let result = self.database().and_then(|database| work(&database));
        if result.is_err() {
            // While the other thread still uses it, leave it: there must never be two over one file.
            let mut database = lock(&self.database);
            drop(database.take_if(|database| Arc::strong_count(database) == 1));
        }
        result.map_err(to_io)
    }

    fn write<T>(&self, change: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>) -> io::Result<T> {
        self.using(|database| {
            let mut transaction = database.begin_write()?;
            // This commits in two phases, so damage to the last commit is not taken for a crash within it.
            transaction.set_quick_repair(true);
            let result = change(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    pub fn set_identity(&self, id: &JournalId, file: &str) -> io::Result<()> {
        self.write(|transaction| {
            Ok(transaction.open_table(IDENTITY)?.insert((), (id.as_str(), file)).map(drop)?)
        })
    }

    pub fn find(&self, key: &Key) -> io::Result<Option<Record>> {
        let hash = filter::hash(key);
        let candidates = lock(&self.filters).candidates(hash);
        if candidates.is_empty() {
            return Ok(None);
        }
        let found = self.using(|database| {
            let blocks = database.begin_read()?.open_table(BLOCKS)?;
            candidates
                .into_iter()
                .find_map(|generation| generations::find(&blocks, generation, hash, key).transpose())
                .transpose()
        })?;
        // A newer version of such a record may be gone, so this one cannot be trusted.
        Ok(found.filter(|record| record.keep_until > self.pruned_through()))
    }

    pub fn lane_fences(&self) -> io::Result<Vec<LaneFence>> {
        self.using(|database| {
            let mut fences = Vec::new();
            for row in database.begin_read()?.open_table(LANES)?.iter()? {
                let (name, fence) = row?;
                let mut name = Reader(name.value());
                let (device, lane) = (DeviceId::trusted(name.text()?), Lane::trusted(name.text()?));
                fences.push(LaneFence { device, lane, fence: Fence(fence.value()) });
            }
            Ok(fences)
        })
    }

    /// Stores the records of the half that ends at `mark`. After a failure it may be called again.
    pub fn fold<'a>(&self, records: impl Iterator<Item = &'a Arc<Record>>, mark: Mark) -> io::Result<()> {
        let (mut saved, mut unsaved, mut lanes) = (Vec::new(), Vec::new(), Vec::new());
        for record in records {
            let mut name = Vec::with_capacity(record.key.device.len() + record.lane.len() + 4);
            codec::put(record.key.device.as_bytes(), &mut name);
            codec::put(record.lane.as_bytes(), &mut name);
            lanes.extend((record.begun > Fence(0)).then_some((name, record.begun.0)));
            if record.saved {
                saved.push(&**record);
            } else {
                codec::encode(record, &mut unsaved);
            }
        }
        lanes.sort_unstable_by(|a, b| b.cmp(a));
        lanes.dedup_by(|older, newest| older.0 == newest.0);
        let summary = self.write(|transaction| {
            let mut fences = transaction.open_table(LANES)?;
            for (name, fence) in &lanes {
                let replaced = fences.insert(name.as_slice(), fence)?.map(|old| old.value());
                if let Some(higher) = replaced.filter(|old| old > fence) {
                    fences.insert(name.as_slice(), higher)?;
                }
            }
            transaction.open_table(CHECKPOINT)?.insert((), (mark.half, mark.position, unsaved.as_slice()))?;
            generations::write(transaction, mark.position, saved)
        })?;
        if let Some((due, hashes)) = summary {
            self.index(mark.position, due, &hashes);
        }
        Ok(())
    }

    pub fn pruned_through(&self) -> Timestamp {
        Timestamp(self.pruned_through.load(SeqCst))
    }

    pub fn first_due(&self, now: Timestamp) -> Option<(Timestamp, u64)> {
        lock(&self.due).first().copied().filter(|(due, _)| *due < now)
    }

    /// Rewrites one generation without the records that are past their time.
    pub fn prune(&self, now: Timestamp) -> io::Result<()> {
        let Some((due, generation)) = self.first_due(now) else { return Ok(()) };
        let summary = self.write(|transaction| {
            let records = generations::remove(transaction, generation)?;
            let (kept, dropped): (Vec<_>, Vec<_>) =
                records.iter().partition(|record| record.keep_until >= now);
            // Before the commit, so that nobody finds a record missing and takes that for proof.
            let newest = dropped.iter().map(|record| record.keep_until.0).max().unwrap_or_default();
            let through = self.pruned_through.fetch_max(newest, SeqCst).max(newest);
            transaction.open_table(PRUNED_THROUGH)?.insert((), through)?;
            generations::write(transaction, generation, kept)
        })?;
        lock(&self.due).remove(&(due, generation));
        match summary {
            Some((due, _)) => drop(lock(&self.due).insert((due, generation))),
            None => lock(&self.filters).remove(generation),
        }
        Ok(())
    }
}
