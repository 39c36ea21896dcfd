//! The journal in a file. A save is one write and one sync to the log. When a half of the log is
//! full, a background thread folds it into the archive while the other half fills.

use std::{
    io, mem,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use foldhash::{HashMap, HashMapExt};
use uuid::Uuid;

use super::{
    Journal, Key, LaneFence, OpenError, Record,
    archive::Archive,
    layout::Layout,
    log::{Log, Mark},
};
use crate::{
    model::{JournalId, Timestamp},
    worker::lock,
};

/// Generations pruned in one go. More than one, so that pruning outruns folding.
const PRUNE_STEPS: usize = 2;

type Records = HashMap<Key, Arc<Record>>;

/// A journal in one file, which only this process may use while it is open.
pub struct FileJournal(Arc<Writer>);

struct Writer {
    store: Arc<Store>,
    background: Mutex<Option<JoinHandle<()>>>,
    id: Mutex<JournalId>,
    identity: String,
    position: AtomicU64,
    /// Last, so that the file stays locked until the archive has closed.
    log: Mutex<Log>,
}

/// What the background thread shares.
struct Store {
    archive: Archive,
    memory: Mutex<Memory>,
    prune_before: AtomicI64,
    /// The last fold failed, so the log can go no further than the end of its current half.
    stuck: AtomicBool,
}

struct Memory {
    /// The records of the current half, and all that are unsaved.
    recent: Records,
    /// The other half, until the archive has it.
    folding: Option<(Arc<Records>, Mark)>,
}

impl FileJournal {
    /// Creates the file if it is missing. It blocks, briefly.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref();
        let writer = Writer::open(Layout::open(path)?).map_err(|error| OpenError::of(path, error))?;
        Ok(Self(Arc::new(writer)))
    }

    async fn blocking(
        &self,
        work: impl FnOnce(&Writer) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let writer = self.0.clone();
        tokio::task::spawn_blocking(move || work(&writer)).await?
    }
}

impl Journal for FileJournal {
    fn id(&self) -> JournalId {
        lock(&self.0.id).clone()
    }

    fn position(&self) -> u64 {
        self.0.position.load(SeqCst)
    }

    fn find(&self, key: &Key) -> io::Result<Option<Arc<Record>>> {
        {
            let memory = lock(&self.0.store.memory);
            let found = memory.recent.get(key).or_else(|| memory.folding.as_ref()?.0.get(key));
            if found.is_some() {
                return Ok(found.cloned());
            }
        }
        Ok(self.0.store.archive.find(key)?.map(Arc::new))
    }

    fn unsaved(&self) -> Vec<Arc<Record>> {
        lock(&self.0.store.memory).recent.values().filter(|record| !record.saved).cloned().collect()
    }

    fn lane_fences(&self) -> io::Result<Vec<LaneFence>> {
        let mut fences: Vec<_> = {
            let memory = lock(&self.0.store.memory);
            let folding = memory.folding.iter().flat_map(|(records, _)| records.values());
            memory.recent.values().chain(folding).map(|record| record.lane_fence()).collect()
        };
        fences.extend(self.0.store.archive.lane_fences()?);
        fences.sort_unstable_by(|a, b| b.cmp(a));
        fences.dedup_by(|older, newest| older.device == newest.device && older.lane == newest.lane);
        Ok(fences)
    }

    async fn save(&self, records: Vec<Arc<Record>>) -> io::Result<()> {
        self.blocking(move |writer| writer.save(&records)).await
    }

    fn is_running_out(&self) -> bool {
        self.0.store.stuck.load(SeqCst)
    }

    async fn renew(&self) -> io::Result<()> {
        self.blocking(Writer::renew).await
    }

    fn prune(&self, now: Timestamp) {
        self.0.store.prune_before.store(now.0, SeqCst);
        if (self.is_running_out() || self.0.store.archive.first_due(now).is_some())
            && let Ok(mut background) = self.0.background.try_lock()
            && background.as_ref().is_none_or(JoinHandle::is_finished)
        {
            *background = self.0.store.work_in_background();
        }
    }

    fn pruned_through(&self) -> Timestamp {
        self.0.store.archive.pruned_through()
    }
}

impl Writer {
    fn open(layout: Layout) -> io::Result<Self> {
        let (archive, checkpoint) = Archive::open(layout.archive.try_clone()?)?;
        if layout.is_new {
            layout.mark_whole()?;
        }
        let identity = layout.identity()?;
        let mut log = Log::new(layout.log, layout.salt, checkpoint.mark);
        let mut memory = Memory { recent: Records::new(), folding: None };
        memory.remember(&checkpoint.unsaved);
        memory.remember(&log.replay()?);
        if log.is_full() {
            memory.freeze(log.turn());
            memory.remember(&log.replay()?);
        }
        let (id, given_to) = checkpoint.identity.unzip();
        let writer = Self {
            store: Arc::new(Store {
                archive,
                memory: Mutex::new(memory),
                prune_before: AtomicI64::new(0),
                stuck: AtomicBool::new(false),
            }),
            background: Mutex::default(),
            id: Mutex::new(id.unwrap_or_default()),
            identity,
            position: AtomicU64::new(log.position()),
            log: Mutex::new(log),
        };
        if given_to.as_ref() != Some(&writer.identity) {
            if given_to.is_some() {
                tracing::warn!("The journal is a copy, so it takes a new ID and proves nothing of the past.");
            }
            writer.renew()?;
        }
        *lock(&writer.background) = writer.store.work_in_background();
        Ok(writer)
    }

    fn renew(&self) -> io::Result<()> {
        let id = JournalId::trusted(&Uuid::new_v4().to_string());
        self.store.archive.set_identity(&id, &self.identity)?;
        *lock(&self.id) = id;
        Ok(())
    }

    fn save(&self, mut records: &[Arc<Record>]) -> io::Result<()> {
        let mut log = lock(&self.log);
        while !records.is_empty() {
            if log.is_full() {
                let mut background = lock(&self.background);
                join(&mut background);
                // Nothing is left to do here unless the thread failed, as on a full disk.
                self.store.fold()?;
                lock(&self.store.memory).freeze(log.turn());
                *background = self.store.work_in_background();
            }
            let (durable, rest) = records.split_at(log.append(records)?);
            lock(&self.store.memory).remember(durable);
            self.position.store(log.position(), SeqCst);
            records = rest;
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        join(&mut lock(&self.background));
    }
}

/// Work that a thread left undone is found and done by the next.
fn join(background: &mut Option<JoinHandle<()>>) {
    let _ = background.take().map(JoinHandle::join);
}

impl Store {
    fn work_in_background(self: &Arc<Self>) -> Option<JoinHandle<()>> {
        let store = self.clone();
        let work = move || {
            let now = Timestamp(store.prune_before.load(SeqCst));
            let prune = |()| (0..PRUNE_STEPS).try_for_each(|_| store.archive.prune(now));
            if let Err(error) = store.fold().and_then(prune) {
                tracing::error!(%error, "The journal cannot file its older records. Check its disk.");
            }
        };
        thread::Builder::new().name("journal".into()).spawn(work).ok()
    }

    fn fold(&self) -> io::Result<()> {
        let Some((records, mark)) = lock(&self.memory).folding.clone() else { return Ok(()) };
        let folded = self.archive.fold(records.values(), mark);
        self.stuck.store(folded.is_err(), SeqCst);
        folded?;
        lock(&self.memory).folding = None;
        Ok(())
    }
}

impl Memory {
    fn remember(&mut self, records: &[Arc<Record>]) {
        self.recent.extend(records.iter().map(|record| (record.key.clone(), record.clone())));
    }

    /// Sets the current half aside for folding. Its unsaved records stay recent as well.
    fn freeze(&mut self, mark: Mark) {
        let fresh = Records::with_capacity(self.recent.len());
        let full = mem::replace(&mut self.recent, fresh);
        self.remember(&full.values().filter(|record| !record.saved).cloned().collect::<Vec<_>>());
        self.folding = Some((Arc::new(full), mark));
    }
}
