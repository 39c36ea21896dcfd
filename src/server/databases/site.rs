//! One database as a replica sees it: what runs on it, whether it is up, and which fleets it must not serve.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        OnceLock, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::Mapped;
use crate::{
    api::Home,
    auth::Tokens,
    automation::Automation,
    console::{self, Console},
    engine::{self, Engine, Shared, Store},
    model::{Code, Fleet, Refusal},
    postgres::{MigrateError, PlacementError},
};

/// A failover can lose the main database's record of a place, so it is asked again this often and after an outage.
const ASK_AGAIN: Duration = Duration::from_secs(30);

/// What is the same for every database.
pub struct Settings {
    pub engine: engine::Options,
    pub asks_for_tokens: bool,
    pub trace_url: Option<String>,
}

pub struct Site {
    pub database: Mapped,
    pub running: OnceLock<Running>,
    pub is_up: AtomicBool,
    barred: RwLock<BTreeMap<String, Bar>>,
    /// Mapped fleets that the main database has yet to be asked about.
    unasked: Shared<BTreeSet<Fleet>>,
    ask_again_at: Shared<Instant>,
}

pub struct Running {
    pub home: Home,
    pub console: Console,
    identity: Uuid,
}

#[derive(Clone, Copy)]
enum Bar {
    Unplaced,
    Misplaced,
}

impl Site {
    pub fn new(database: Mapped) -> Self {
        Self {
            barred: RwLock::new(
                database.fleets.iter().map(|fleet| (fleet.to_string(), Bar::Unplaced)).collect(),
            ),
            unasked: database.fleets.clone().into(),
            ask_again_at: (Instant::now() + ASK_AGAIN).into(),
            database,
            running: OnceLock::new(),
            is_up: AtomicBool::new(false),
        }
    }

    /// Migrates the database and starts its engine.
    pub async fn open(&self, settings: &Settings, has_default_fleet: bool) -> Result<&Running, MigrateError> {
        let store = &self.database.store;
        for migration in store.migrate().await? {
            tracing::debug!(migration, "Applied a migration");
        }
        let identity = store.identity().await?;
        for fleet in &self.database.fleets {
            if store.has_accepted(fleet).await? {
                self.barred().remove(fleet.as_str());
            }
        }
        let default = Fleet::trusted(Fleet::DEFAULT);
        if has_default_fleet && store.fleets_elsewhere().await?.iter().all(|(fleet, _)| *fleet != default) {
            store.open(&default, None).await?;
        }
        let engine = Engine::start(store.clone(), settings.engine.clone()).await?;
        let (tokens, keeping_tokens) = Tokens::new(store.clone());
        engine.spawn(keeping_tokens);
        let automation = Automation::start(engine.clone(), store.clone());
        let console = Console::start(console::Parts {
            engine: engine.clone(),
            automation: automation.clone(),
            tokens: tokens.clone(),
            store: store.clone(),
            asks_for_tokens: settings.asks_for_tokens,
            trace_url: settings.trace_url.clone(),
        });
        Ok(self.running.get_or_init(|| Running {
            home: Home { engine, automation, tokens },
            console,
            identity,
        }))
    }

    /// For the main database: bars the fleets that live in another and that this replica's map leaves out.
    pub async fn bar_strays(&self, is_mapped: impl Fn(&Fleet) -> bool) {
        // A failure leaves the bars as they are, and the database itself refuses to begin a stray.
        let Ok(elsewhere) = self.database.store.fleets_elsewhere().await else { return };
        let mut barred = self.barred();
        let before = std::mem::take(&mut *barred);
        for (fleet, name) in elsewhere.into_iter().filter(|(fleet, _)| !is_mapped(fleet)) {
            barred.insert(fleet.to_string(), Bar::Misplaced);
            if !before.contains_key(fleet.as_str()) {
                tracing::warn!(error = %PlacementError::Elsewhere(fleet, name), "A fleet is refused");
            }
        }
    }

    /// For a mapped database: has the main one agree to each fleet, and gives the faults that it finds in the map.
    pub async fn place_fleets(&self, all: &[Self]) -> Vec<PlacementError> {
        let (main, mut faults) = (&all[0], Vec::new());
        let identity = |site: &Self| site.running.get().map(|running| running.identity);
        let has_twin = all.iter().filter(|site| identity(site) == identity(self)).count() > 1;
        if !main.is_up.load(Relaxed) || *self.ask_again_at.lock() < Instant::now() {
            *self.ask_again_at.lock() = Instant::now() + ASK_AGAIN;
            let served = self.database.fleets.iter().filter(|fleet| self.check_place(fleet).is_ok());
            self.unasked.lock().extend(served.cloned());
        }
        let unasked = self.unasked.lock().clone();
        for fleet in unasked {
            let accepted = match (has_twin, main.is_up.load(Relaxed)) {
                (true, _) => Err(PlacementError::Twin(fleet.clone())),
                (false, true) => self.database.store.accept(&fleet, &main.database.store).await,
                (false, false) => break,
            };
            match accepted {
                Ok(()) => drop(self.barred().remove(fleet.as_str())),
                Err(error) if error.may_pass() => break,
                Err(fault) => {
                    self.barred().insert(fleet.to_string(), Bar::Misplaced);
                    faults.push(fault);
                }
            }
            self.unasked.lock().remove(&fleet);
        }
        faults
    }

    /// Both refusals are `Unavailable`, so that callers and workers try another replica and do not give up.
    pub fn check_place(&self, fleet: &str) -> Result<(), Refusal> {
        let (reason, cause) = match self.barred.read().unwrap_or_else(PoisonError::into_inner).get(fleet) {
            None => return Ok(()),
            Some(Bar::Unplaced) => (
                "DATABASE_UNAVAILABLE",
                "is new, and cannot begin until the main database has recorded its place. Try again later",
            ),
            Some(Bar::Misplaced) => (
                "FLEET_MISPLACED",
                "does not live where this replica's map says. Correct its --fleet-database, as its log explains",
            ),
        };
        let message = format!("The fleet {fleet} {cause}. This request stored and sent nothing.");
        Err(Refusal::new(Code::Unavailable, reason, message))
    }

    fn barred(&self) -> RwLockWriteGuard<'_, BTreeMap<String, Bar>> {
        self.barred.write().unwrap_or_else(PoisonError::into_inner)
    }
}
