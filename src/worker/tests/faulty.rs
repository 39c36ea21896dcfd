//! A journal file whose saves a test can fail or stall.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::RwLock;

use crate::{
    model::{JournalId, Timestamp},
    worker::{
        FileJournal, Journal,
        journal::{Key, LaneFence, Record},
    },
};

#[derive(Clone, Default)]
pub struct Faults {
    failing: Arc<Mutex<Option<Choice>>>,
    pub running_out: Arc<AtomicBool>,
    /// A save that fails has stored its records first.
    pub fails_late: Arc<AtomicBool>,
    /// Saves wait while a test holds this for writing.
    pub stall: Arc<RwLock<()>>,
}

type Choice = fn(&Record) -> bool;

impl Faults {
    /// Fails every save that has such a record.
    pub fn fail(&self, chosen: Choice) {
        *self.failing.lock().unwrap() = Some(chosen);
    }

    pub fn heal(&self) {
        *self.failing.lock().unwrap() = None;
    }
}

pub struct Faulty(pub FileJournal, pub Faults);

impl Journal for Faulty {
    async fn save(&self, records: Vec<Arc<Record>>) -> io::Result<()> {
        drop(self.1.stall.read().await);
        if self.1.failing.lock().unwrap().is_some_and(|chosen| records.iter().any(|record| chosen(record))) {
            if self.1.fails_late.load(Ordering::SeqCst) {
                self.0.save(records).await?;
            }
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.save(records).await
    }

    fn is_running_out(&self) -> bool {
        self.1.running_out.load(Ordering::SeqCst)
    }

    fn id(&self) -> JournalId {
        self.0.id()
    }

    fn position(&self) -> u64 {
        self.0.position()
    }

    fn find(&self, key: &Key) -> io::Result<Option<Arc<Record>>> {
        self.0.find(key)
    }

    fn unsaved(&self) -> Vec<Arc<Record>> {
        self.0.unsaved()
    }

    fn lane_fences(&self) -> io::Result<Vec<LaneFence>> {
        self.0.lane_fences()
    }

    async fn renew(&self) -> io::Result<()> {
        self.0.renew().await
    }

    fn prune(&self, now: Timestamp) {
        self.0.prune(now);
    }

    fn pruned_through(&self) -> Timestamp {
        self.0.pruned_through()
    }
}
