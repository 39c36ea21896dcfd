//! A `Store` in memory. The contract suite holds it and PostgreSQL to the same behaviour. It has no
//! history retention.

mod commit;
mod documents;
mod read;
mod tables;
mod workers;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actonce::{
    engine::{
        Batch, Census, DueJob, Extent, Head, Lease, Listing, Read, Replica, Snapshot, Store, StoreResult,
        Written,
    },
    machine::Settings,
    model::{
        Command, CommandId, Device, DeviceFilter, DeviceId, Epoch, Fleet, Hello, Page, Position, Roster,
        StreamId, Timestamp, Transition, WorkerId, catalog::DeclaredDevice,
    },
};
use async_trait::async_trait;

use self::commit::Commit;
pub use self::tables::Tables;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// A read that asks only for news.
    Poll,
    Lookup,
    /// One whose lost reply is reported as a plain failure.
    Upkeep,
    Write,
}

pub type Statement<T> = Box<dyn FnOnce(&mut Tables) -> StoreResult<T> + Send>;

/// The way to the tables, where a simulation puts its delays and faults.
pub trait Route: Send + Sync + 'static {
    /// Runs a statement that changes nothing.
    fn look<T: Send>(
        &self,
        call: Call,
        statement: impl FnOnce(&mut Tables) -> T + Send,
    ) -> impl Future<Output = StoreResult<T>> + Send;

    /// Runs one that does. It owns its data, so that it can outlive its caller.
    fn change<T: Send + 'static>(
        &self,
        call: Call,
        statement: Statement<T>,
    ) -> impl Future<Output = StoreResult<T>> + Send;
}

/// The tables, and the clock that they run on.
#[derive(Clone)]
pub struct Database {
    tables: Arc<Mutex<Tables>>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Database {
    pub fn new(clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { tables: Arc::default(), clock: Arc::new(clock) }
    }

    pub fn run<T>(&self, statement: impl FnOnce(&mut Tables) -> T) -> T {
        let mut tables = self.tables.lock().unwrap();
        tables.now = (self.clock)();
        statement(&mut tables)
    }
}

pub struct Memory<R>(pub R);

impl<R: Route> Memory<R> {
    async fn look<T: Send>(
        &self,
        fleet: &Fleet,
        statement: impl FnOnce(&tables::FleetTables) -> T + Send,
    ) -> StoreResult<T> {
        self.0.look(Call::Lookup, |tables| statement(tables.fleet(fleet))).await
    }

    async fn change<T: Send + 'static>(
        &self,
        call: Call,
        fleet: &Fleet,
        statement: impl FnOnce(&mut Tables, &Fleet) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let fleet = fleet.clone();
        self.0.change(call, Box::new(move |tables| statement(tables, &fleet))).await
    }
}

#[async_trait]
impl<R: Route> Store for Memory<R> {
    async fn open(&self, fleet: &Fleet, rewound: Option<Epoch>) -> StoreResult<Head> {
        self.change(Call::Write, fleet, move |tables, fleet| Ok(tables.open(fleet, rewound))).await
    }

    async fn read(&self, fleet: &Fleet, read: Read<'_>) -> StoreResult<Snapshot> {
        let is_poll = read.missing.is_empty() && read.cached.is_empty() && read.own.is_none();
        self.0.look(if is_poll { Call::Poll } else { Call::Lookup }, |tables| tables.read(fleet, read)).await
    }

    async fn write(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Written> {
        let commit = Commit::of(batch);
        self.change(Call::Write, fleet, |tables, fleet| tables.write(fleet, commit)).await
    }

    async fn settle(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Option<Written>> {
        let (id, after) = (batch.id, batch.after);
        self.change(Call::Write, fleet, move |tables, fleet| tables.settle(fleet, id, after)).await
    }

    async fn due(
        &self,
        fleet: &Fleet,
        from: Timestamp,
        until: Timestamp,
        limit: usize,
    ) -> StoreResult<Vec<DueJob>> {
        self.look(fleet, |fleet| fleet.due(from, until, limit)).await
    }

    async fn settings(&self, fleet: &Fleet) -> StoreResult<(Settings, i64)> {
        self.look(fleet, |fleet| fleet.settings.clone()).await
    }

    async fn save_settings(
        &self,
        fleet: &Fleet,
        version: i64,
        settings: &Settings,
        devices: &[(DeviceId, DeclaredDevice)],
    ) -> StoreResult<()> {
        let (settings, devices) = (settings.clone(), devices.to_vec());
        self.change(Call::Write, fleet, move |tables, fleet| {
            tables.save_settings(fleet, version, settings, devices)
        })
        .await
    }

    async fn command(&self, fleet: &Fleet, id: &CommandId) -> StoreResult<Option<Command>> {
        self.look(fleet, |fleet| fleet.claim(id).map(|claim| claim.command)).await
    }

    async fn transitions(&self, fleet: &Fleet, command: &Command) -> StoreResult<Vec<Transition>> {
        self.look(fleet, |fleet| fleet.transitions(command)).await
    }

    async fn commands(&self, fleet: &Fleet, listing: &Listing) -> StoreResult<Vec<Command>> {
        self.look(fleet, |fleet| fleet.list(listing)).await
    }

    async fn extent(&self, fleet: &Fleet) -> StoreResult<Extent> {
        self.look(fleet, |fleet| fleet.extent()).await
    }

    async fn pages(&self, fleet: &Fleet, after: Position) -> StoreResult<(Vec<Page>, Extent)> {
        self.look(fleet, |fleet| (fleet.pages_after(after).take(8).cloned().collect(), fleet.extent())).await
    }

    async fn devices(
        &self,
        fleet: &Fleet,
        filter: &DeviceFilter,
        after: &DeviceId,
        limit: usize,
    ) -> StoreResult<Vec<(DeviceId, Device)>> {
        self.look(fleet, |fleet| fleet.list_devices(filter, after, limit)).await
    }

    async fn devices_near(&self, fleet: &Fleet, id: &DeviceId) -> StoreResult<Vec<DeviceId>> {
        self.look(fleet, |fleet| fleet.devices.keys().filter(|other| *other != id).cloned().collect()).await
    }

    async fn attach(&self, fleet: &Fleet, hello: &Hello, replica: &Replica) -> StoreResult<Option<StreamId>> {
        let (hello, replica) = (hello.clone(), replica.id);
        self.change(Call::Upkeep, fleet, move |tables, fleet| Ok(tables.attach(fleet, hello, replica))).await
    }

    async fn detach(&self, fleet: &Fleet, worker: &WorkerId, stream: StreamId) -> StoreResult<()> {
        let worker = worker.clone();
        self.change(Call::Upkeep, fleet, move |tables, fleet| {
            tables.detach(|of, row| of == fleet && row.hello.worker == worker && row.stream == stream);
            Ok(())
        })
        .await
    }

    async fn roster(&self, fleet: &Fleet) -> StoreResult<Roster> {
        self.0.look(Call::Lookup, |tables| tables.roster(fleet)).await
    }

    async fn served(&self, fleet: &Fleet) -> StoreResult<Vec<(StreamId, u32)>> {
        self.look(fleet, |fleet| fleet.served()).await
    }

    async fn renew(&self, replica: &Replica, streams: &[StreamId], _clock_steps: u32) -> StoreResult<Lease> {
        let (replica, streams) = (replica.clone(), streams.to_vec());
        self.0.change(Call::Upkeep, Box::new(move |tables| Ok(tables.renew(replica, &streams)))).await
    }

    async fn retire(&self, replica: &Replica) -> StoreResult<()> {
        let replica = replica.id;
        let retire = move |tables: &mut Tables| {
            tables.retire(replica);
            Ok(())
        };
        self.0.change(Call::Write, Box::new(retire)).await
    }

    async fn census(&self, fleet: &Fleet) -> StoreResult<Census> {
        self.look(fleet, |fleet| fleet.census()).await
    }

    async fn prune(&self, fleet: &Fleet, retention: Option<Duration>) -> StoreResult<bool> {
        assert_eq!(retention, None, "The store in memory has no history retention.");
        self.look(fleet, |_| false).await
    }
}
