//! Routines, schedules and rollouts: ordinary callers of the engine, with IDs derived from the run.
//!
//! A command is first *released*: a guarded write gives it an ID and an absolute expiry. From then on any
//! replica may submit it, any number of times. To take it back, its ID is cancelled, which also stops a
//! submission that is still on its way. Leases only spare replicas from doing the same work.

mod documents;
mod drivers;
mod errands;
mod rollouts;
mod routines;
mod schedules;
mod store;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Semaphore, time::sleep};

use self::{drivers::Drivers, schedules::Scheduler};
pub use self::{rollouts::Preview, store::*};
use crate::{
    engine::{Engine, Shared},
    model::{Fleet, Refusal, Timestamp, catalog::Catalog},
};

/// How often a replica looks for work that no other is doing.
const BEAT: Duration = Duration::from_secs(1);
/// Many runs at once must leave the engine some of the database's connections.
const WRITES_AT_ONCE: usize = 2;

/// What a request has led to.
#[derive(Clone, Debug)]
pub struct Answered<T> {
    pub value: T,
    /// It had been done before, so nothing changed.
    pub duplicate: bool,
}

/// One page of a listing, and where the next begins.
#[derive(Clone, Debug)]
pub struct Listed<T, Next = Bookmark> {
    pub items: Vec<T>,
    pub next: Option<Next>,
}

/// One replica's automation. Clones share it. What it returns has its sensitive values hidden.
#[derive(Clone)]
pub struct Automation {
    engine: Engine,
    inner: Arc<Inner>,
}

struct Inner {
    store: Arc<dyn AutomationStore>,
    writes: Semaphore,
    drivers: Drivers,
    catalogs: Shared<BTreeMap<Fleet, Edition>>,
}

/// A fleet's catalog, at least as new as this version of its settings.
#[derive(Clone)]
struct Edition {
    version: i64,
    catalog: Arc<Catalog>,
}

impl Automation {
    /// Its tasks end when the engine drains.
    pub fn start(engine: Engine, store: Arc<dyn AutomationStore>) -> Self {
        let writes = Semaphore::new(WRITES_AT_ONCE);
        let inner =
            Arc::new(Inner { store, writes, drivers: Drivers::default(), catalogs: Shared::default() });
        let automation = Self { engine, inner };
        automation.spawn(automation.clone().attend_to_fleets());
        automation
    }

    async fn attend_to_fleets(self) {
        let mut attended = BTreeSet::new();
        loop {
            for fleet in self.engine.fleets().into_iter().filter(|fleet| attended.insert(fleet.clone())) {
                self.spawn(self.clone().keep_leases(fleet.clone()));
                self.spawn(self.clone().keep_retention(fleet.clone()));
                self.spawn(Scheduler::new(self.clone(), fleet).run());
            }
            sleep(BEAT).await;
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.engine.draining().clone().run_until_cancelled_owned(task);
        self.engine.spawn(async { _ = task.await });
    }

    fn now(&self) -> Timestamp {
        self.engine.now()
    }

    /// The catalog as it is now.
    async fn edition(&self, fleet: &Fleet) -> Result<Edition, Refusal> {
        self.edition_at(fleet, self.inner.store.glance(fleet).await?.settings_version).await
    }

    async fn edition_at(&self, fleet: &Fleet, version: i64) -> Result<Edition, Refusal> {
        if let Some(kept) = self.inner.catalogs.lock().get(fleet).filter(|kept| kept.version == version) {
            return Ok(kept.clone());
        }
        let edition = Edition { version, catalog: Arc::new(self.engine.settings(fleet).await?.catalog) };
        self.inner.catalogs.lock().insert(fleet.clone(), edition.clone());
        Ok(edition)
    }
}
