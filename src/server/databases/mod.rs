//! A replica's databases. Each has its own pools, engine and tokens, so one that is down stops only its fleets.

mod map;
mod site;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use opentelemetry::{KeyValue, global, metrics::Gauge};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::site::{Running, Site};
pub use self::{
    map::{DatabaseMap, InvalidMap, Mapped},
    site::Settings,
};
use super::StartError;
use crate::{
    api::{Directory, Home},
    console::Console,
    engine::Engine,
    model::{Code, Fleet, Refusal},
    postgres::{MigrateError, PlacementError},
};

const BEAT: Duration = Duration::from_secs(1);
/// How long one slow database may keep the others' fleets waiting for the start.
const PATIENCE: Duration = Duration::from_secs(10);

/// Clones share them.
#[derive(Clone)]
pub struct Databases(Arc<Inner>);

struct Inner {
    /// The main one comes first.
    sites: Vec<Site>,
    places: HashMap<String, usize>,
    settings: Settings,
    is_any_up: watch::Sender<bool>,
    up: Gauge<u64>,
    draining: CancellationToken,
    tasks: TaskTracker,
}

impl Databases {
    /// Fails if no database can be used, or if one shows the map to be wrong. The rest are tried until they open.
    pub async fn start(map: DatabaseMap, settings: Settings) -> Result<Self, StartError> {
        let mut places = HashMap::new();
        for (place, database) in map.all().iter().enumerate() {
            places.extend(database.fleets.iter().map(|fleet| (fleet.to_string(), place)));
        }
        let meter = global::meter("actonce");
        let databases = Self(Arc::new(Inner {
            sites: map.into_all().into_iter().map(Site::new).collect(),
            places,
            settings,
            is_any_up: watch::Sender::new(false),
            up: meter
                .u64_gauge("actonce.database_up")
                .with_description("Whether each database answers")
                .build(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        if let Err(error) = databases.open_all().await {
            databases.stop().await;
            return Err(error);
        }
        for place in 0..databases.0.sites.len() {
            let shared = databases.clone();
            databases.spawn_until_draining(async move { shared.tend(&shared.0.sites[place]).await });
        }
        Ok(databases)
    }

    async fn open_all(&self) -> Result<(), StartError> {
        let sites = &self.0.sites;
        let patience = if self.has_several() { PATIENCE } else { Duration::MAX };
        let tries = join_all(sites.iter().map(|site| timeout(patience, self.open(site)))).await;
        let mut failures = Vec::new();
        for (site, tried) in sites.iter().zip(tries) {
            match tried {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => failures.push((site, error)),
                Err(_) => tracing::warn!(database = %site.database, "A database is slow to open"),
            }
        }
        for (site, error) in failures.iter().filter(|_| self.has_several()) {
            tracing::warn!(database = %site.database, %error, "A database is down");
        }
        if failures.len() == sites.len() {
            return Err(failures.swap_remove(0).1.into());
        }
        let opened = sites.iter().filter(|site| site.running.get().is_some());
        let faults = join_all(opened.map(|site| self.check_places(site))).await;
        faults.into_iter().flatten().next().map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn open<'a>(&self, site: &'a Site) -> Result<&'a Running, MigrateError> {
        self.mark(site, false);
        let has_default_fleet = site.database.is_main() && !self.0.places.contains_key(Fleet::DEFAULT);
        let running = site.open(&self.0.settings, has_default_fleet).await?;
        if site.database.is_main() {
            // Before any call, since a stray's tokens would be called invalid here.
            self.bar_strays(site).await;
        }
        self.mark(site, true);
        Ok(running)
    }

    async fn check_places(&self, site: &Site) -> Vec<PlacementError> {
        if !site.database.is_main() {
            return site.place_fleets(&self.0.sites).await;
        }
        self.bar_strays(site).await;
        Vec::new()
    }

    async fn bar_strays(&self, main: &Site) {
        main.bar_strays(|fleet| self.0.places.contains_key(fleet.as_str())).await;
    }

    async fn tend(&self, site: &Site) {
        let database = &site.database;
        let engine = &self.keep_opening(site).await.home.engine;
        let following = async {
            while let Some(is_up) = engine.readiness_other_than(site.is_up.load(Relaxed)).await {
                self.mark(site, is_up);
                if is_up {
                    tracing::info!(%database, "A database is up");
                } else {
                    tracing::warn!(%database, "A database is down");
                }
            }
        };
        let checking = async {
            loop {
                for error in self.check_places(site).await {
                    tracing::warn!(%database, %error, "A fleet is refused");
                }
                sleep(BEAT).await;
            }
        };
        tokio::join!(following, checking);
    }

    async fn keep_opening<'a>(&self, site: &'a Site) -> &'a Running {
        let mut logged = String::new();
        loop {
            if let Some(running) = site.running.get() {
                return running;
            }
            sleep(BEAT).await;
            match self.open(site).await.map_err(|error| error.to_string()) {
                Ok(_) => tracing::info!(database = %site.database, "A database is up"),
                Err(error) if error == logged => {}
                Err(error) => {
                    tracing::warn!(database = %site.database, %error, "A database is still down");
                    logged = error;
                }
            }
        }
    }

    fn mark(&self, site: &Site, is_up: bool) {
        // Under the channel's lock, so that two databases' changes cannot cross.
        self.0.is_any_up.send_modify(|is_any_up| {
            site.is_up.store(is_up, Relaxed);
            *is_any_up = self.0.sites.iter().any(|site| site.is_up.load(Relaxed));
        });
        self.0.up.record(is_up.into(), &[KeyValue::new("database", site.database.name.clone())]);
    }

    /// Waits until whether any database answers is no longer `known`. `None` once the replica drains.
    pub async fn readiness_other_than(&self, known: bool) -> Option<bool> {
        let mut is_any_up = self.0.is_any_up.subscribe();
        self.0
            .draining
            .run_until_cancelled(is_any_up.wait_for(|is_up| *is_up != known))
            .await?
            .ok()
            .map(|_| !known)
    }

    pub fn console(&self, fleet: &str) -> Result<Console, Refusal> {
        self.admit(fleet)?;
        Ok(self.running(fleet)?.console.clone())
    }

    /// `stop` waits for this task, so it must end once the replica drains.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(task);
    }

    pub fn spawn_until_draining(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(self.0.draining.clone().run_until_cancelled_owned(task));
    }

    pub fn drain(&self) {
        self.0.draining.cancel();
        self.engines().for_each(Engine::drain);
    }

    pub async fn stop(&self) {
        self.drain();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        join_all(self.engines().map(Engine::stop)).await;
    }

    fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.0.sites.iter().filter_map(|site| Some(&site.running.get()?.home.engine))
    }

    fn has_several(&self) -> bool {
        self.0.sites.len() > 1
    }

    fn site(&self, fleet: &str) -> &Site {
        &self.0.sites[self.0.places.get(fleet).copied().unwrap_or_default()]
    }

    fn running(&self, fleet: &str) -> Result<&Running, Refusal> {
        self.site(fleet).running.get().ok_or_else(down)
    }
}

impl Directory for Databases {
    fn home(&self, fleet: &str) -> Result<&Home, Refusal> {
        Ok(&self.running(fleet)?.home)
    }

    fn admit(&self, fleet: &str) -> Result<(), Refusal> {
        let site = self.site(fleet);
        // Calls that wait for a dead database would hold room that other fleets need. With no other
        // database, each may as well try, and the first after an outage succeeds.
        if self.has_several() && !site.is_up.load(Relaxed) {
            return Err(down());
        }
        site.check_place(fleet)
    }
}

/// The cause is only logged, since this caller's token is unchecked.
fn down() -> Refusal {
    let message = "This fleet's database is down. This request stored and sent nothing. Try again later.";
    Refusal::new(Code::Unavailable, "DATABASE_UNAVAILABLE", message)
}
