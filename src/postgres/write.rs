//! The one statement that stores a batch.

use std::fmt::Write;

use tokio_postgres::Row;

use super::{
    Postgres,
    arrays::Lists,
    call::{Call, Param},
    page,
    read::names,
};
use crate::{
    engine::{Batch, StoreResult, Written},
    model::{DeviceId, Fleet, Position},
};

impl Postgres {
    pub(super) async fn write_batch(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Written> {
        let (lists, after) = (Lists::of(batch), batch.after);
        let (fleet, fence) = (fleet.as_str(), after.fence.0 as i64);
        let due = lists.jobs.due.iter().chain(lists.kins.first_due.iter().flatten()).min().copied();
        let created = lists.kins.create_time.iter().copied();
        let (earliest, latest) = (created.clone().min(), created.max());
        let (touched, unchanged) = (names(guarded(batch, true)), names(guarded(batch, false)));
        let pages: Vec<String> = batch.pages.iter().map(|entries| page::text(entries)).collect();
        let (journals, reached): (Vec<&str>, Vec<i64>) = (batch.marks.iter())
            .map(|(journal, position)| (journal.as_str(), i64::try_from(*position).unwrap_or(i64::MAX)))
            .unzip();
        #[rustfmt::skip]
        let mut params: Vec<&dyn Param> = vec![
            &fleet, &batch.id, &after.epoch.0, &after.position.0, &fence, &due, &earliest, &latest,
            &lists.first_jobs, &touched, &unchanged, &pages, &journals, &reached,
        ];

        let mut sql = String::from("select previous, head, lost");
        for (opening, arrays) in lists.calls() {
            // Writing to a `String` cannot fail.
            let _ = write!(sql, ", actonce.{opening}");
            for array in arrays {
                params.push(array);
                let _ = write!(sql, ", ${}", params.len());
            }
            sql.push(')');
        }
        sql += " from actonce.write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        Ok(written(batch, &self.call_one(Call::Write, &sql, &params).await?))
    }

    pub(super) async fn settle_batch(
        &self,
        fleet: &Fleet,
        batch: &Batch<'_>,
    ) -> StoreResult<Option<Written>> {
        let params: [&dyn Param; 4] =
            [&fleet.as_str(), &batch.id, &batch.after.epoch.0, &batch.after.position.0];
        let rows = self.call(Call::Write, "select * from actonce.settle($1, $2, $3, $4)", &params).await?;
        Ok(rows.first().map(|row| written(batch, row)))
    }
}

fn guarded<'a>(batch: &'a Batch, changed: bool) -> impl Iterator<Item = &'a DeviceId> {
    batch.guarded.iter().filter(move |(_, changes)| *changes == changed).map(|(device, _)| *device)
}

fn written(batch: &Batch, row: &Row) -> Written {
    let devices: Vec<_> = guarded(batch, true).chain(guarded(batch, false)).collect();
    let lost = row.get::<_, Vec<i32>>("lost").into_iter().filter_map(|place| devices.get(place as usize - 1));
    Written {
        previous: Position(row.get("previous")),
        position: Position(row.get("head")),
        lost: lost.map(|device| (*device).clone()).collect(),
    }
}
