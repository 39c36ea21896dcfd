//! The tasks that carry runs and rollouts forward, and their leases.
//!
//! Whichever replica wrote one last drives it. A driver that meets any error simply ends: its lease runs
//! out, and a replica carries on from what is stored.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    Automation, BEAT, Document, Kind, Lease,
    documents::{Stored, Versioned},
};
use crate::{
    engine::{Shared, StoreResult},
    model::{
        Code, Fleet, Reach, Refusal,
        automation::{Rollout, Run, Source},
    },
};

pub const LEASE: Duration = Duration::from_secs(3);
const MOST_DRIVERS: usize = 20_000;
const CLAIMS: usize = 200;
/// How often a waiting caller looks at what another replica drives.
const ELSEWHERE: Duration = Duration::from_millis(100);

pub trait Driven: Stored + Clone {
    fn is_done(&self) -> bool;

    fn source(&self) -> &Source;

    /// Ends once it is done, or another has written it.
    fn drive(
        saved: Versioned<Self>,
        automation: &Automation,
        fleet: &Fleet,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;
}

#[derive(Default)]
pub struct Drivers(Shared<BTreeMap<(Fleet, Kind, String), Driver>>);

#[derive(Clone)]
struct Driver {
    first_version: i64,
    ended: CancellationToken,
}

impl Automation {
    fn lease(&self) -> Lease {
        let now = self.now();
        Lease { driver: self.engine.options().replica.id, now, until: now + LEASE }
    }

    /// Its next version, leased to this replica unless it is done.
    pub(super) fn leased<T: Driven>(&self, saved: &mut Versioned<T>) -> Document {
        let (document, lease) = (saved.revise(), self.lease());
        if saved.value.is_done() {
            return document;
        }
        Document { due: Some(lease.until), driver: Some(lease.driver), ..document }
    }

    pub(super) async fn save<T: Driven>(
        &self,
        fleet: &Fleet,
        saved: &mut Versioned<T>,
        mut with: Vec<Document>,
    ) -> StoreResult<()> {
        with.push(self.leased(saved));
        self.write(fleet, None, &with).await
    }

    pub(super) fn check_room(&self) -> Result<(), Refusal> {
        if self.inner.drivers.0.lock().len() < MOST_DRIVERS {
            return Ok(());
        }
        let message = format!(
            "This replica has {MOST_DRIVERS} runs and rollouts under way, which is the limit. This request \
             stored and sent nothing. Send it again shortly."
        );
        Err(Refusal::new(Code::ResourceExhausted, "OVERLOADED", message))
    }

    /// Drives what this replica has just written or claimed, in place of a driver that began earlier.
    pub(super) fn take_over<T: Driven>(&self, fleet: &Fleet, saved: Versioned<T>) {
        let name = (fleet.clone(), T::KIND, saved.value.key());
        let ended = CancellationToken::new();
        let mut drivers = self.inner.drivers.0.lock();
        if drivers.get(&name).is_some_and(|other| other.first_version > saved.version) {
            return;
        }
        let driver = Driver { first_version: saved.version, ended: ended.clone() };
        if let Some(earlier) = drivers.insert(name.clone(), driver) {
            earlier.ended.cancel();
        }
        let automation = self.clone();
        self.spawn(async move {
            let (fleet, kind, id) = &name;
            if let Some(Err(error)) = ended.run_until_cancelled(T::drive(saved, &automation, fleet)).await {
                tracing::warn!(%fleet, %kind, id, %error, "It was interrupted, and will be carried on");
            }
            let mut drivers = automation.inner.drivers.0.lock();
            if drivers.get(&name).is_some_and(|driver| driver.ended == ended) {
                drivers.remove(&name);
            }
            ended.cancel();
        });
    }

    /// To a token, one that is out of its reach does not exist.
    pub(super) async fn load_within<T: Driven>(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        key: &str,
    ) -> StoreResult<Option<Versioned<T>>> {
        Ok(self.load::<T>(fleet, key).await?.filter(|saved| saved.value.source().is_within(reach)))
    }

    /// Reads it once it is done, or `wait` has passed.
    pub(super) async fn settled<T: Driven>(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        key: &str,
        wait: Duration,
    ) -> StoreResult<Option<Versioned<T>>> {
        let (deadline, name) = (Instant::now() + wait, (fleet.clone(), T::KIND, key.to_owned()));
        loop {
            let driver = self.inner.drivers.0.lock().get(&name).cloned();
            let saved = self.load_within::<T>(fleet, reach, key).await?;
            let draining = self.engine.draining();
            if saved.as_ref().is_none_or(|it| it.value.is_done())
                || Instant::now() >= deadline
                || draining.is_cancelled()
            {
                return Ok(saved);
            }
            let change = async {
                match driver {
                    Some(driver) => driver.ended.cancelled().await,
                    None => sleep(ELSEWHERE).await,
                }
            };
            let _ = timeout_at(deadline, draining.run_until_cancelled(change)).await;
        }
    }

    pub(super) async fn keep_leases(self, fleet: Fleet) {
        loop {
            let round = async {
                if self.inner.store.glance(&fleet).await?.has_runs_due
                    || !self.inner.drivers.0.lock().is_empty()
                {
                    self.renew_and_claim::<Run>(&fleet).await?;
                    self.renew_and_claim::<Rollout>(&fleet).await?;
                }
                StoreResult::Ok(())
            };
            if let Err(error) = round.await {
                tracing::debug!(%fleet, %error, "Leases could not be renewed");
            }
            sleep(BEAT).await;
        }
    }

    async fn renew_and_claim<T: Driven>(&self, fleet: &Fleet) -> StoreResult<()> {
        let mut own: BTreeMap<String, Driver> = (self.inner.drivers.0.lock().iter())
            .filter(|((of, kind, _), _)| of == fleet && *kind == T::KIND)
            .map(|((_, _, key), driver)| (key.clone(), driver.clone()))
            .collect();
        if !own.is_empty() {
            let keys: Vec<_> = own.keys().cloned().collect();
            for kept in self.inner.store.extend(fleet, T::KIND, self.lease(), &keys).await? {
                own.remove(&kept);
            }
            own.values().for_each(|lost| lost.ended.cancel());
        }
        let began = Instant::now();
        while self.check_room().is_ok() && began.elapsed() < BEAT / 2 {
            let claimed = self.inner.store.claim(fleet, T::KIND, self.lease(), CLAIMS).await?;
            for found in &claimed {
                match Versioned::<T>::read(found) {
                    Ok(saved) => self.take_over(fleet, saved),
                    Err(error) => tracing::warn!(%fleet, %error, "It cannot be carried on"),
                }
            }
            if claimed.len() < CLAIMS {
                break;
            }
        }
        Ok(())
    }
}
