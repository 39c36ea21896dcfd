//! Automation's documents.

use actonce::{
    automation::{AutomationStore, Bookmark, Document, Found, Glance, Kind, Lease, Query},
    engine::{StoreError, StoreResult},
    model::{Fleet, Timestamp},
};
use async_trait::async_trait;

use super::{Call, Memory, Route, tables::FleetTables};

fn found(document: &Document) -> Found {
    Found { key: document.key.clone(), version: document.version.unwrap(), body: document.body.clone() }
}

impl FleetTables {
    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Document> {
        self.documents.values().filter(move |document| document.kind == kind)
    }

    pub fn has_runs_due(&self) -> bool {
        self.of_kind(Kind::Run).chain(self.of_kind(Kind::Rollout)).any(|document| document.due.is_some())
    }

    fn find(&self, kind: Kind, query: Query) -> Vec<Found> {
        let mut documents: Vec<_> = self.of_kind(kind).collect();
        match query {
            Query::Keys(keys) => documents.retain(|it| keys.contains(&it.key)),
            Query::Due { now, limit } => {
                documents.retain(|it| it.due.is_some_and(|due| due <= now));
                documents.sort_by_key(|it| it.due);
                documents.truncate(limit);
            }
            Query::Newest { parent, before, limit } => {
                let bookmark = |it: &Document| Some(Bookmark(it.time?, it.key.clone()));
                documents.retain(|it| {
                    parent.is_none_or(|parent| parent == it.parent)
                        && bookmark(it).is_some_and(|own| before.is_none_or(|before| own < *before))
                });
                documents.sort_by_key(|it| std::cmp::Reverse(bookmark(it)));
                documents.truncate(limit);
            }
        }
        documents.into_iter().map(found).collect()
    }

    fn save(&mut self, settings_version: Option<i64>, documents: Vec<Document>) -> StoreResult<()> {
        let mut saved = self.documents.clone();
        for document in documents {
            let name = (document.kind, document.key.clone());
            let stored = saved.get(&name).and_then(|stored| stored.version).unwrap_or(0);
            if document.version.is_some_and(|expected| expected != stored) {
                return Err(StoreError::Raced);
            }
            saved.insert(name, Document { version: Some(stored + 1), ..document });
        }
        if settings_version.is_some_and(|expected| expected != self.settings.1) {
            return Err(StoreError::Raced);
        }
        self.documents = saved;
        Ok(())
    }

    fn lease(
        &mut self,
        kind: Kind,
        lease: Lease,
        limit: usize,
        is_chosen: impl Fn(&Document) -> bool,
    ) -> Vec<Found> {
        let chosen = self.documents.values_mut().filter(|it| it.kind == kind && is_chosen(it));
        let leased = chosen.take(limit).map(|document| {
            (document.driver, document.due) = (Some(lease.driver), Some(lease.until));
            found(document)
        });
        leased.collect()
    }

    fn forget(&mut self, kind: Kind, before: Timestamp) -> bool {
        let is_old =
            |it: &Document| it.kind == kind && it.due.is_none() && it.time.is_some_and(|time| time < before);
        let gone: Vec<_> = self.documents.extract_if(.., |_, it| is_old(it)).map(|(_, it)| it.key).collect();
        self.documents.retain(|_, it| {
            !(kind == Kind::Rollout && it.kind == Kind::Targets && gone.contains(&it.parent))
        });
        !gone.is_empty()
    }
}

#[async_trait]
impl<R: Route> AutomationStore for Memory<R> {
    async fn glance(&self, fleet: &Fleet) -> StoreResult<Glance> {
        self.look(fleet, |fleet| Glance {
            settings_version: fleet.settings.1,
            schedule_due: fleet.of_kind(Kind::Schedule).filter_map(|document| document.due).min(),
            has_runs_due: fleet.has_runs_due(),
        })
        .await
    }

    async fn find(&self, fleet: &Fleet, kind: Kind, query: Query<'_>) -> StoreResult<Vec<Found>> {
        self.look(fleet, |fleet| fleet.find(kind, query)).await
    }

    async fn save(
        &self,
        fleet: &Fleet,
        settings_version: Option<i64>,
        documents: &[Document],
    ) -> StoreResult<()> {
        let documents = documents.to_vec();
        self.change(Call::Write, fleet, move |tables, fleet| {
            tables.fleet(fleet).save(settings_version, documents)
        })
        .await
    }

    async fn claim(&self, fleet: &Fleet, kind: Kind, lease: Lease, limit: usize) -> StoreResult<Vec<Found>> {
        let too_late = lease.until + lease.until.since(lease.now);
        let is_free = move |it: &Document| {
            it.due.is_some_and(|due| due <= lease.now || (it.driver.is_some() && due > too_late))
        };
        self.change(Call::Upkeep, fleet, move |tables, fleet| {
            Ok(tables.fleet(fleet).lease(kind, lease, limit, is_free))
        })
        .await
    }

    async fn extend(
        &self,
        fleet: &Fleet,
        kind: Kind,
        lease: Lease,
        keys: &[String],
    ) -> StoreResult<Vec<String>> {
        let keys = keys.to_vec();
        let is_ours = move |it: &Document| it.driver == Some(lease.driver) && keys.contains(&it.key);
        let kept = self.change(Call::Upkeep, fleet, move |tables, fleet| {
            Ok(tables.fleet(fleet).lease(kind, lease, usize::MAX, is_ours))
        });
        Ok(kept.await?.into_iter().map(|found| found.key).collect())
    }

    async fn forget(&self, fleet: &Fleet, kind: Kind, before: Timestamp) -> StoreResult<bool> {
        self.change(Call::Write, fleet, move |tables, fleet| Ok(tables.fleet(fleet).forget(kind, before)))
            .await
    }
}
