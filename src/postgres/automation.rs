//! `AutomationStore`, call by call.

use async_trait::async_trait;
use tokio_postgres::Row;

use super::{
    Postgres,
    call::{Call, Param},
};
use crate::{
    automation::{AutomationStore, Bookmark, Document, Found, Glance, Kind, Lease, Query},
    engine::{StoreError, StoreResult},
    model::{Fleet, Timestamp},
};

fn found(rows: Vec<Row>) -> Vec<Found> {
    rows.iter().map(|row| Found { key: row.get(0), version: row.get(1), body: row.get(2) }).collect()
}

fn column<'a, T>(documents: &'a [Document], field: impl Fn(&'a Document) -> T) -> Vec<T> {
    documents.iter().map(field).collect()
}

#[async_trait]
impl AutomationStore for Postgres {
    async fn glance(&self, fleet: &Fleet) -> StoreResult<Glance> {
        let row = self
            .call_one(Call::Lookup, include_str!("sql/automation_glance.sql"), &[&fleet.as_str()])
            .await?;
        Ok(Glance { settings_version: row.get(0), schedule_due: row.get(1), has_runs_due: row.get(2) })
    }

    async fn find(&self, fleet: &Fleet, kind: Kind, query: Query<'_>) -> StoreResult<Vec<Found>> {
        let (fleet, kind) = (fleet.as_str(), <&str>::from(kind));
        let rows = match query {
            Query::Keys(keys) => {
                self.call(
                    Call::Lookup,
                    include_str!("sql/automation_keys.sql"),
                    &[&fleet, &kind, &keys.to_vec()],
                )
                .await
            }
            Query::Due { now, limit } => {
                let params: [&dyn Param; 4] = [&fleet, &kind, &now, &(limit as i64)];
                self.call(Call::Lookup, include_str!("sql/automation_due.sql"), &params).await
            }
            Query::Newest { parent, before, limit } => {
                let Bookmark(time, key) =
                    before.cloned().unwrap_or(Bookmark(Timestamp::NEVER, String::new()));
                let params: [&dyn Param; 6] = [&fleet, &kind, &parent, &time, &key, &(limit as i64)];
                self.call(Call::Lookup, include_str!("sql/automation_newest.sql"), &params).await
            }
        };
        rows.map(found)
    }

    async fn save(
        &self,
        fleet: &Fleet,
        settings_version: Option<i64>,
        documents: &[Document],
    ) -> StoreResult<()> {
        let params: [&dyn Param; 10] = [
            &fleet.as_str(),
            &settings_version,
            &column(documents, |it| <&str>::from(it.kind)),
            &column(documents, |it| it.key.as_str()),
            &column(documents, |it| it.parent.as_str()),
            &column(documents, |it| it.version),
            &column(documents, |it| it.time),
            &column(documents, |it| it.due),
            &column(documents, |it| it.driver),
            &column(documents, |it| it.body.as_str()),
        ];
        let sql = "select actonce.save_automation($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        if self.call_one(Call::Write, sql, &params).await?.get(0) { Ok(()) } else { Err(StoreError::Raced) }
    }

    async fn claim(&self, fleet: &Fleet, kind: Kind, lease: Lease, limit: usize) -> StoreResult<Vec<Found>> {
        let too_late = lease.until + lease.until.since(lease.now);
        let params: [&dyn Param; 7] = [
            &fleet.as_str(),
            &<&str>::from(kind),
            &lease.driver,
            &lease.until,
            &lease.now,
            &too_late,
            &(limit as i64),
        ];
        self.call(Call::Lookup, include_str!("sql/automation_claim.sql"), &params).await.map(found)
    }

    async fn extend(
        &self,
        fleet: &Fleet,
        kind: Kind,
        lease: Lease,
        keys: &[String],
    ) -> StoreResult<Vec<String>> {
        let params: [&dyn Param; 5] =
            [&fleet.as_str(), &<&str>::from(kind), &lease.driver, &lease.until, &keys.to_vec()];
        let rows = self.call(Call::Lookup, include_str!("sql/automation_extend.sql"), &params).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn forget(&self, fleet: &Fleet, kind: Kind, before: Timestamp) -> StoreResult<bool> {
        let params: [&dyn Param; 3] = [&fleet.as_str(), &<&str>::from(kind), &before];
        Ok(self.call_one(Call::BulkWrite, include_str!("sql/automation_forget.sql"), &params).await?.get(0))
    }
}
