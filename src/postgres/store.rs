//! The engine's `Store`, call by call.

use std::time::Duration;

use async_trait::async_trait;
use strum::VariantArray;
use tokio_postgres::Row;

use super::{
    Postgres,
    call::{Call, Param},
    page,
    read::names,
    record,
};
use crate::{
    engine::{
        Batch, Census, DueJob, Extent, Head, Lease, Listing, Read, Replica, Snapshot, Store, StoreError,
        StoreResult, Written,
    },
    machine::Settings,
    model::{
        Command, CommandId, Device, DeviceFilter, DeviceId, Epoch, Fence, Fleet, Hello, JournalId, Page,
        Position, Roster, State, StreamId, Timestamp, Transition, Worker, WorkerId, catalog::DeclaredDevice,
        json,
    },
};

impl Postgres {
    /// Starts a new epoch in every fleet, and gives each with the number of its live commands.
    pub async fn recover(&self) -> StoreResult<Vec<(Fleet, u64)>> {
        let mut recovered = Vec::new();
        for row in self.call(Call::Lookup, "select fleet from actonce.fleets order by fleet", &[]).await? {
            let fleet = Fleet::trusted(row.get(0));
            let live = self.census(&fleet).await?.live.iter().map(|(_, count, _)| count).sum();
            self.open_fleet(&fleet, None, true).await?;
            recovered.push((fleet, live));
        }
        Ok(recovered)
    }

    async fn open_fleet(&self, fleet: &Fleet, rewound: Option<Epoch>, force: bool) -> StoreResult<Head> {
        let params: [&dyn Param; 4] =
            [&fleet.as_str(), &rewound.map(|epoch| epoch.0), &force, &self.lossless_failover];
        Ok(head(
            &self.call_one(Call::BulkWrite, "select * from actonce.open($1, $2, $3, $4)", &params).await?,
        ))
    }

    /// The rows of a statement about one fleet's own row, which is made if this is the fleet's first use.
    async fn fleet_rows(
        &self,
        fleet: &Fleet,
        sql: &str,
        params: &[&dyn Param],
    ) -> StoreResult<(Row, Vec<Row>)> {
        let mut rows = self.call(Call::Lookup, sql, params).await?;
        if rows.is_empty() {
            self.open(fleet, None).await?;
            rows = self.call(Call::Lookup, sql, params).await?;
        }
        let first = rows
            .first()
            .cloned()
            .ok_or_else(|| StoreError::Unavailable(format!("the fleet {fleet} is missing")))?;
        Ok((first, rows))
    }
}

fn head(row: &Row) -> Head {
    Head {
        epoch: Epoch(row.get(0)),
        position: Position(row.get(1)),
        fence: Fence(row.get::<_, i64>(2) as u64),
    }
}

fn extent(row: &Row) -> Extent {
    let (epochs, positions): (Vec<i64>, Vec<i64>) = (row.get(4), row.get(5));
    let forks = epochs.into_iter().map(Epoch).zip(positions.into_iter().map(Position)).collect();
    Extent { head: head(row), pruned: Position(row.get(3)), forks }
}

#[async_trait]
impl Store for Postgres {
    async fn open(&self, fleet: &Fleet, rewound: Option<Epoch>) -> StoreResult<Head> {
        self.open_fleet(fleet, rewound, false).await
    }

    async fn read(&self, fleet: &Fleet, read: Read<'_>) -> StoreResult<Snapshot> {
        self.read_snapshot(fleet, read).await
    }

    async fn write(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Written> {
        self.write_batch(fleet, batch).await
    }

    async fn settle(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Option<Written>> {
        self.settle_batch(fleet, batch).await
    }

    async fn due(
        &self,
        fleet: &Fleet,
        from: Timestamp,
        until: Timestamp,
        limit: usize,
    ) -> StoreResult<Vec<DueJob>> {
        let params: [&dyn Param; 4] = [&fleet.as_str(), &from, &until, &(limit as i32)];
        let rows = self.call(Call::Follow, "select * from actonce.due($1, $2, $3, $4)", &params).await?;
        let job = |row: &Row| DueJob {
            due: row.get(0),
            device: DeviceId::trusted(row.get(1)),
            id: CommandId::trusted(row.get(2)),
        };
        Ok(rows.iter().map(job).collect())
    }

    async fn settings(&self, fleet: &Fleet) -> StoreResult<(Settings, i64)> {
        let sql = "select settings, settings_version from actonce.fleets where fleet = $1";
        let (row, _) = self.fleet_rows(fleet, sql, &[&fleet.as_str()]).await?;
        Ok((record::parse(row.get(0))?, row.get(1)))
    }

    async fn save_settings(
        &self,
        fleet: &Fleet,
        version: i64,
        settings: &Settings,
        devices: &[(DeviceId, DeclaredDevice)],
    ) -> StoreResult<()> {
        let ids = names(devices.iter().map(|(id, _)| id));
        let labels: Vec<_> = devices.iter().map(|(_, device)| json::to_text(&device.labels)).collect();
        let wakes: Vec<_> = devices.iter().map(|(_, device)| device.wake.as_deref()).collect();
        let params: [&dyn Param; 6] =
            [&fleet.as_str(), &version, &json::to_text(settings), &ids, &labels, &wakes];
        let row = self
            .call_one(Call::BulkWrite, "select actonce.save_settings($1, $2, $3, $4, $5, $6)", &params)
            .await?;
        if row.get(0) { Ok(()) } else { Err(StoreError::Raced) }
    }

    async fn command(&self, fleet: &Fleet, id: &CommandId) -> StoreResult<Option<Command>> {
        let sql = "select * from actonce.claims($1, array[$2])";
        let rows = self.call(Call::Lookup, sql, &[&fleet.as_str(), &id.as_str()]).await?;
        rows.first().map(|row| Ok(record::claim(row)?.command)).transpose()
    }

    async fn transitions(&self, fleet: &Fleet, command: &Command) -> StoreResult<Vec<Transition>> {
        let positions: Vec<_> = command.status.positions.iter().map(|position| position.0).collect();
        let params: [&dyn Param; 3] = [&fleet.as_str(), &positions, &page::prefix(command.id())];
        let mut transitions = Vec::new();
        for row in self.call(Call::Lookup, include_str!("sql/trail.sql"), &params).await? {
            transitions.extend(page::entry(row.get(0))?.transitions);
        }
        Ok(transitions)
    }

    async fn commands(&self, fleet: &Fleet, listing: &Listing) -> StoreResult<Vec<Command>> {
        self.list(fleet, listing).await
    }

    async fn extent(&self, fleet: &Fleet) -> StoreResult<Extent> {
        Ok(extent(&self.fleet_rows(fleet, include_str!("sql/extent.sql"), &[&fleet.as_str()]).await?.0))
    }

    async fn pages(&self, fleet: &Fleet, after: Position) -> StoreResult<(Vec<Page>, Extent)> {
        let (first, rows) =
            self.fleet_rows(fleet, include_str!("sql/pages.sql"), &[&fleet.as_str(), &after.0]).await?;
        let pages = rows.iter().filter_map(|row| Some(page::read(row.get::<_, Option<i64>>(6)?, row.get(7))));
        Ok((pages.collect::<StoreResult<_>>()?, extent(&first)))
    }

    async fn devices(
        &self,
        fleet: &Fleet,
        filter: &DeviceFilter,
        after: &DeviceId,
        limit: usize,
    ) -> StoreResult<Vec<(DeviceId, Device)>> {
        let ids = filter.device_ids.iter().filter(|id| *id > after);
        let ids = (!filter.device_ids.is_empty()).then(|| names(ids));
        let bounds = filter.reach.bounds().cloned().unwrap_or_default();
        let starts: Vec<_> = bounds.devices.exact().chain(bounds.devices.prefixes()).collect();
        let (labels, bound_labels) = (json::to_text(&filter.labels), json::to_text(&bounds.labels));
        let presences: Vec<&str> = filter.presences.iter().map(Into::into).collect();
        let params: [&dyn Param; 8] = [
            &fleet.as_str(),
            &after.as_str(),
            &ids,
            &labels,
            &(limit as i64),
            &bound_labels,
            &starts,
            &presences,
        ];
        let sql = "select * from actonce.list_devices($1, $2, $3, $4::jsonb, $5, $6::jsonb, $7, $8)";
        let rows = self.call(Call::Lookup, sql, &params).await?;
        rows.iter().map(|row| Ok((DeviceId::trusted(row.get(0)), record::device(row.get(1))?))).collect()
    }

    async fn devices_near(&self, fleet: &Fleet, id: &DeviceId) -> StoreResult<Vec<DeviceId>> {
        let rows = self
            .call(Call::Lookup, include_str!("sql/devices_near.sql"), &[&fleet.as_str(), &id.as_str()])
            .await?;
        Ok(rows.iter().map(|row| DeviceId::trusted(row.get(0))).collect())
    }

    async fn attach(&self, fleet: &Fleet, hello: &Hello, replica: &Replica) -> StoreResult<Option<StreamId>> {
        let (position, capacity) =
            (i64::try_from(hello.journal_position).unwrap_or(i64::MAX), i64::from(hello.capacity));
        let params: [&dyn Param; 6] = [
            &fleet.as_str(),
            &hello.worker.as_str(),
            &hello.journal.as_str(),
            &position,
            &capacity,
            &replica.id,
        ];
        let row =
            self.call_one(Call::Lookup, "select actonce.attach($1, $2, $3, $4, $5, $6)", &params).await?;
        Ok(row.get::<_, Option<i64>>(0).map(StreamId))
    }

    async fn detach(&self, fleet: &Fleet, worker: &WorkerId, stream: StreamId) -> StoreResult<()> {
        let sql = "update actonce.workers set detach_time = now() where fleet = $1 and worker_id = $2 and stream = $3";
        self.call(Call::Lookup, sql, &[&fleet.as_str(), &worker.as_str(), &stream.0]).await.map(drop)
    }

    async fn roster(&self, fleet: &Fleet) -> StoreResult<Roster> {
        let rows = self
            .call(Call::Follow, "select * from actonce.roster where fleet = $1", &[&fleet.as_str()])
            .await?;
        let workers = rows.iter().map(|row| Worker {
            id: WorkerId::trusted(row.get("worker_id")),
            journal: JournalId::trusted(row.get("journal_id")),
            stream: StreamId(row.get("stream")),
            attached: row.get("attached"),
            capacity: row.get::<_, i64>("capacity") as u32,
            replica: row.get("replica"),
            attach_time: row.get("attach_time"),
            seen_time: row.get("seen_time"),
        });
        Ok(Roster(workers.map(|worker| (worker.id.clone(), worker)).collect()))
    }

    async fn served(&self, fleet: &Fleet) -> StoreResult<Vec<(StreamId, u32)>> {
        let rows = self.call(Call::Scan, include_str!("sql/served.sql"), &[&fleet.as_str()]).await?;
        Ok(rows.iter().map(|row| (StreamId(row.get(0)), row.get::<_, i64>(1) as u32)).collect())
    }

    async fn renew(&self, replica: &Replica, streams: &[StreamId], clock_steps: u32) -> StoreResult<Lease> {
        let streams: Vec<_> = streams.iter().map(|stream| stream.0).collect();
        let params: [&dyn Param; 4] = [&replica.id, &&*replica.name, &streams, &i64::from(clock_steps)];
        let row = self.call_one(Call::Follow, "select * from actonce.renew($1, $2, $3, $4)", &params).await?;
        let fleets = row.get::<_, Vec<&str>>(2).into_iter().map(Fleet::trusted);
        let fleets =
            fleets.filter(|fleet| self.only.as_ref().is_none_or(|only| only.contains(fleet))).collect();
        Ok(Lease { now: row.get(0), has_peers: row.get(1), fleets })
    }

    async fn retire(&self, replica: &Replica) -> StoreResult<()> {
        self.call(Call::Write, include_str!("sql/retire.sql"), &[&replica.id]).await.map(drop)
    }

    async fn census(&self, fleet: &Fleet) -> StoreResult<Census> {
        let live: Vec<&str> =
            State::VARIANTS.iter().filter(|state| !state.is_done()).map(Into::into).collect();
        let mut census = Census::default();
        for row in self.call(Call::Scan, include_str!("sql/census.sql"), &[&fleet.as_str(), &live]).await? {
            let count = row.get::<_, i64>(1) as u64;
            match row.get::<_, Option<&str>>(0).and_then(|state| state.parse().ok()) {
                Some(state) => census.live.push((state, count, row.get(2))),
                None => census.needs_review = count,
            }
        }
        Ok(census)
    }

    async fn prune(&self, fleet: &Fleet, retention: Option<Duration>) -> StoreResult<bool> {
        let micros = retention.map(|retention| retention.as_micros() as i64);
        Ok(self
            .call_one(Call::BulkWrite, "select actonce.prune($1, $2)", &[&fleet.as_str(), &micros])
            .await?
            .get(0))
    }
}
