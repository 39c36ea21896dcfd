//! What the console reads and keeps beyond the engine's store.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    Postgres,
    call::{Call, Param},
    page, record,
};
use crate::{
    console::{ConsoleStore, DeviceGroup, Revision, Window},
    engine::{StoreResult, Tally},
    model::{Fleet, Labels, Page, Timestamp, TypeName, json},
};

#[async_trait]
impl ConsoleStore for Postgres {
    async fn add_tally(&self, fleet: &Fleet, time: Timestamp, tally: &Tally) -> StoreResult<()> {
        let spans: Vec<_> = Window::ALL.iter().map(|window| window.span.as_secs() as i32).collect();
        let params: [&dyn Param; 5] =
            [&fleet.as_str(), &time, &spans, &tally.0, &(Window::MOST_SLOTS as i32)];
        self.call(Call::BulkWrite, include_str!("sql/add_tally.sql"), &params).await.map(drop)
    }

    async fn tallies(&self, fleet: &Fleet, span: Duration) -> StoreResult<Vec<(Timestamp, Tally)>> {
        let sql = "select time, counts from actonce.tallies where fleet = $1 and span_seconds = $2";
        let rows = self.call(Call::Lookup, sql, &[&fleet.as_str(), &(span.as_secs() as i32)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), Tally(row.get(1)))).collect())
    }

    async fn last_pages(&self, fleet: &Fleet) -> StoreResult<Vec<Page>> {
        let rows = self.call(Call::Lookup, include_str!("sql/last_pages.sql"), &[&fleet.as_str()]).await?;
        rows.iter().map(|row| page::read(row.get(0), row.get(1))).collect()
    }

    async fn device_groups(&self, fleet: &Fleet) -> StoreResult<Vec<DeviceGroup>> {
        let rows = self.call(Call::Scan, include_str!("sql/device_groups.sql"), &[&fleet.as_str()]).await?;
        rows.iter()
            .map(|row| Ok(DeviceGroup { servings: record::parse(row.get(0))?, ids: row.get(1) }))
            .collect()
    }

    async fn labelled(&self, fleet: &Fleet, labels: &Labels) -> StoreResult<String> {
        let sql = "select coalesce(string_agg(device_id, chr(10)), '') from actonce.devices \
                   where fleet = $1 and labels @> $2::jsonb";
        Ok(self.call_one(Call::Scan, sql, &[&fleet.as_str(), &json::to_text(labels)]).await?.get(0))
    }

    async fn review_reasons(&self, fleet: &Fleet) -> StoreResult<Vec<(String, i64)>> {
        let sql = "select reason, count(*) from actonce.outcomes where fleet = $1 and needs_review \
                   group by reason order by count(*) desc, reason limit 20";
        let rows = self.call(Call::Scan, sql, &[&fleet.as_str()]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn revisions(&self, fleet: &Fleet, name: &TypeName, limit: i64) -> StoreResult<Vec<Revision>> {
        let sql = "select time, definition from actonce.type_revisions where fleet = $1 and type = $2 \
                   order by revision desc limit $3";
        let rows = self.call(Call::Lookup, sql, &[&fleet.as_str(), &name.as_str(), &limit]).await?;
        rows.iter().map(|row| Ok(Revision { time: row.get(0), kind: record::parse(row.get(1))? })).collect()
    }
}
