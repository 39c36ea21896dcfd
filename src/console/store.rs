//! What the console needs from a database, and the task that saves this replica's tallies there.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{
    engine::{Engine, Store, StoreError, StoreResult, Tallies, Tally},
    model::{Fleet, Labels, Page, Serving, Timestamp, TypeName, catalog::CommandType},
};

const SAVING: Duration = Duration::from_secs(1);

/// A stretch of time that the plots can show.
#[derive(Clone, Copy)]
pub struct Window {
    pub name: &'static str,
    /// What one point covers.
    pub span: Duration,
    pub slots: u32,
}

impl Window {
    pub const MOST_SLOTS: u32 = 72;
    pub const ALL: [Self; 3] = [
        Self { name: "10 min", span: Tally::SLOT, slots: 60 },
        Self { name: "1 h", span: Duration::from_secs(60), slots: 60 },
        Self { name: "12 h", span: Duration::from_secs(600), slots: Self::MOST_SLOTS },
    ];
}

/// Devices of which the same workers say the same.
pub struct DeviceGroup {
    pub servings: Vec<Serving>,
    /// One to a line.
    pub ids: String,
}

pub struct Revision {
    pub time: Timestamp,
    pub kind: CommandType,
}

#[async_trait]
pub trait ConsoleStore: Store {
    /// Adds it to the slot of each window that holds `time`, and forgets slots that have left their windows.
    async fn add_tally(&self, fleet: &Fleet, time: Timestamp, tally: &Tally) -> StoreResult<()>;
    async fn tallies(&self, fleet: &Fleet, span: Duration) -> StoreResult<Vec<(Timestamp, Tally)>>;
    /// A bounded part of the log's end, newest first.
    async fn last_pages(&self, fleet: &Fleet) -> StoreResult<Vec<Page>>;
    async fn device_groups(&self, fleet: &Fleet) -> StoreResult<Vec<DeviceGroup>>;
    /// The IDs of the devices that have these labels, one to a line.
    async fn labelled(&self, fleet: &Fleet, labels: &Labels) -> StoreResult<String>;
    /// The commonest reasons in the review queue, with their counts.
    async fn review_reasons(&self, fleet: &Fleet) -> StoreResult<Vec<(String, i64)>>;
    /// Newest first.
    async fn revisions(&self, fleet: &Fleet, name: &TypeName, limit: i64) -> StoreResult<Vec<Revision>>;
}

pub(super) async fn save_tallies(engine: Engine, store: Arc<dyn ConsoleStore>) {
    let mut unsaved = Tallies::new();
    loop {
        tokio::time::sleep(SAVING).await;
        // During an outage the rest wait in the engine, which bounds them.
        if unsaved.is_empty() {
            unsaved = engine.take_tallies();
        }
        while let Some(((time, fleet), tally)) = unsaved.pop_first() {
            // After a lost reply it is dropped, since it could otherwise be counted twice.
            if let Err(StoreError::Unavailable(_) | StoreError::Raced) =
                store.add_tally(&fleet, time, &tally).await
            {
                unsaved.insert((time, fleet), tally);
                break;
            }
        }
    }
}
