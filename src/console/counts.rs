//! The counts that take a scan: backlog, review queue and presence. They are taken beside the pages,
//! only while someone looks, and shared by all who do.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde::Serialize;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::Console;
use crate::{
    engine::{Census, StoreResult},
    model::{Fleet, Presence, Refusal, Standing, Timestamp, WorkerId},
};

/// A page waits this long for new counts, and then shows the last.
const PATIENCE: Duration = Duration::from_millis(25);
/// Counting rests this many times as long as it took.
const REST: u32 = 19;
const LONGEST_REST: Duration = Duration::from_secs(30);

/// How a device is shown. Asleep and delayed are kinds of online or unknown that an operator tells apart.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Look {
    Online,
    Asleep,
    Delayed,
    Offline,
    Unknown,
}

impl Look {
    pub fn of(standing: &Standing) -> Self {
        match standing.presence {
            Presence::Offline => Self::Offline,
            Presence::Online | Presence::Unknown if standing.delayed => Self::Delayed,
            Presence::Online | Presence::Unknown if standing.asleep => Self::Asleep,
            Presence::Online => Self::Online,
            Presence::Unknown => Self::Unknown,
        }
    }
}

pub struct Counts {
    pub time: Timestamp,
    pub census: Census,
    pub review_reasons: Vec<(String, i64)>,
    pub looks: BTreeMap<Look, usize>,
    /// How many devices each attached worker serves.
    pub served: HashMap<WorkerId, usize>,
    /// Device IDs, one to a line.
    ids: Vec<(Look, String)>,
}

impl Counts {
    pub fn device_ids(&self, look: Option<Look>) -> impl Iterator<Item = &str> {
        self.ids.iter().filter(move |it| look.is_none_or(|look| look == it.0)).flat_map(|it| it.1.split('\n'))
    }
}

#[derive(Default)]
pub struct Counter(Mutex<HashMap<Fleet, watch::Sender<Latest>>>);

#[derive(Default)]
struct Latest {
    counts: Option<StoreResult<Arc<Counts>>>,
    is_counting: bool,
    rest_until: Option<Instant>,
}

impl Console {
    /// `None` while a large fleet is first counted.
    pub(super) async fn counts_so_far(&self, fleet: &Fleet) -> Option<Arc<Counts>> {
        let mut latest = self.recount(fleet);
        let _ = timeout(PATIENCE, latest.wait_for(|latest| !latest.is_counting)).await;
        latest.borrow().counts.clone()?.ok()
    }

    /// For a page that has nothing to show without them.
    pub(super) async fn counts(&self, fleet: &Fleet) -> Result<Arc<Counts>, Refusal> {
        let mut latest = self.recount(fleet);
        loop {
            if let Some(counts) = latest.borrow_and_update().counts.clone() {
                return Ok(counts?);
            }
            let _ = latest.changed().await;
        }
    }

    fn recount(&self, fleet: &Fleet) -> watch::Receiver<Latest> {
        let mut fleets = self.0.1.0.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = fleets.entry(fleet.clone()).or_default().clone();
        let (receiver, began) = (latest.subscribe(), Instant::now());
        let is_due = latest.send_if_modified(|latest| {
            let is_due = !latest.is_counting && latest.rest_until.is_none_or(|until| until <= began);
            latest.is_counting |= is_due;
            is_due
        });
        if is_due {
            let (console, fleet) = (self.clone(), fleet.clone());
            self.engine.spawn(async move {
                let counts = console.count(&fleet).await.map(Arc::new);
                // A count that sat out an outage says nothing of what counting costs.
                let rest = if counts.is_ok() { (began.elapsed() * REST).min(LONGEST_REST) } else { PATIENCE };
                let counts = Some(counts);
                latest.send_replace(Latest {
                    counts,
                    is_counting: false,
                    rest_until: Some(Instant::now() + rest),
                });
            });
        }
        receiver
    }

    async fn count(&self, fleet: &Fleet) -> StoreResult<Counts> {
        let mut counts = Counts {
            time: self.engine.now(),
            census: self.store.census(fleet).await?,
            review_reasons: self.store.review_reasons(fleet).await?,
            looks: BTreeMap::new(),
            served: HashMap::new(),
            ids: Vec::new(),
        };
        let roster = self.store.roster(fleet).await?;
        for mut group in self.store.device_groups(fleet).await? {
            group.servings.retain(|serving| roster.is_attached(serving));
            let (look, size) =
                (Look::of(&Standing::of(group.servings.iter())), group.ids.split('\n').count());
            *counts.looks.entry(look).or_default() += size;
            for serving in group.servings {
                *counts.served.entry(serving.worker).or_default() += size;
            }
            counts.ids.push((look, group.ids));
        }
        Ok(counts)
    }
}
