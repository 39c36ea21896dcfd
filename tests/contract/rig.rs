//! A store under test, and batches made by the real machine.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use actonce::{
    automation::AutomationStore,
    engine::{Batch, Head, Read, Snapshot, Store, StoreResult, Written},
    machine::{self, CancelRequest, Decision, Input, Outlet, Settings, View, World},
    model::{
        Actor, Cause, Command, CommandId, DeviceId, DeviceUpdate, Effect, Entry, Evidence, Expiration, Fleet,
        JournalId, Report, ReportStatus, Spec, StreamId, Submission, Timestamp, TypeName, Witness, WorkerId,
        catalog::CatalogFile,
    },
    postgres::Postgres,
};
use uuid::Uuid;

use crate::{
    harness,
    memory::{self, Call, Memory, Route, Statement, Tables},
};

const CATALOG: &str = r#"
types."door.unlock" = { side_effect = "action", dispatch_timeout = "1h", ack_timeout = "10m" }
types."motor.stop" = { side_effect = "action", dispatch_timeout = "1h", ack_timeout = "10m", lane = "stop" }
types."bell.ring" = { side_effect = "action", dispatch_timeout = "1h", ack_timeout = "1ms" }
devices.a = { labels = { room = "hall" } }
devices.b = { labels = { room = "hall", floor = "2" } }
devices.c = {}
"#;

impl Route for memory::Database {
    async fn look<T: Send>(
        &self,
        _: Call,
        statement: impl FnOnce(&mut Tables) -> T + Send,
    ) -> StoreResult<T> {
        Ok(self.run(statement))
    }

    async fn change<T: Send + 'static>(&self, _: Call, statement: Statement<T>) -> StoreResult<T> {
        self.run(statement)
    }
}

enum Behind {
    Memory(memory::Database),
    Postgres(harness::Database),
}

pub struct Rig {
    pub store: Arc<dyn Store>,
    pub documents: Arc<dyn AutomationStore>,
    pub fleet: Fleet,
    behind: Behind,
}

/// A batch that has been decided and not yet written.
pub struct Draft {
    pub id: Uuid,
    pub after: Head,
    pub pages: Vec<Vec<Entry>>,
    pub marks: Vec<(JournalId, u64)>,
    decided: Vec<(DeviceId, View, Decision, Vec<Option<usize>>)>,
}

impl Rig {
    pub async fn in_memory() -> Self {
        let database =
            memory::Database::new(|| Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64));
        Self::over(Arc::new(Memory(database.clone())), Behind::Memory(database)).await
    }

    pub async fn on_postgres() -> Self {
        let database = harness::Database::fresh().await;
        let postgres = Postgres::new(&database.url()).unwrap();
        postgres.migrate().await.unwrap();
        Self::over(Arc::new(postgres), Behind::Postgres(database)).await
    }

    async fn over(store: Arc<impl Store + AutomationStore>, behind: Behind) -> Self {
        let mut rig = Self { store: store.clone(), documents: store, fleet: Fleet::default(), behind };
        rig.enter(Fleet::DEFAULT).await;
        rig
    }

    /// Moves to a new fleet with the catalog.
    pub async fn enter(&mut self, fleet: &str) {
        self.fleet = Fleet::trusted(fleet);
        self.head().await;
        let plan =
            CatalogFile::parse(CATALOG).unwrap().plan(&Default::default(), &Default::default()).unwrap();
        let settings = Settings { catalog: plan.catalog, ..Settings::default() };
        self.store.save_settings(&self.fleet, 0, &settings, &plan.devices).await.unwrap();
    }

    /// Leaves the data as it is, and makes it look like that of another server.
    pub async fn pass_for_restored(&self) {
        match &self.behind {
            Behind::Memory(database) => database.run(|tables| tables.timeline += 1),
            Behind::Postgres(database) => {
                database.execute("UPDATE actonce.fleets SET history = '1' || history").await
            }
        }
    }

    /// Lets the store do the work that it may have put off. No answer may depend on that.
    pub async fn do_chores(&self) {
        self.store.due(&self.fleet, Timestamp(0), Timestamp::NEVER, 1).await.unwrap();
        while self.store.prune(&self.fleet, None).await.unwrap() {}
    }

    pub async fn head(&self) -> Head {
        self.store.open(&self.fleet, None).await.unwrap()
    }

    pub async fn read(&self, read: Read<'_>) -> Snapshot {
        self.store.read(&self.fleet, read).await.unwrap()
    }

    pub async fn view(&self, device: &str) -> View {
        let device = DeviceId::trusted(device);
        let read = Read { missing: vec![&device], ..since(self.head().await) };
        self.read(read).await.views.remove(&device).unwrap()
    }

    pub async fn command(&self, id: &str) -> Option<Command> {
        self.store.command(&self.fleet, &CommandId::trusted(id)).await.unwrap()
    }

    /// Each device gets a page of its own. A device that one of the inputs serves has a worker.
    pub async fn draft(&self, mut inputs: Vec<(&str, Input)>) -> Draft {
        let epoch = self.head().await.epoch;
        for (_, input) in &mut inputs {
            if let Input::Update(witness, _) = input {
                Arc::make_mut(witness).epoch = epoch;
            }
        }
        let mut shares: BTreeMap<DeviceId, Vec<(usize, &Input)>> = BTreeMap::new();
        for (index, (device, input)) in inputs.iter().enumerate() {
            shares.entry(DeviceId::trusted(device)).or_default().push((index, input));
        }
        let read = Read {
            missing: shares.keys().collect(),
            ids: inputs.iter().filter_map(|(_, input)| input.command_id()).collect(),
            intents: inputs.iter().filter_map(|(_, input)| input.intent_key()).collect(),
            ..since(self.head().await)
        };
        let mut snapshot = self.read(read).await;
        let mut world = World {
            now: snapshot.now,
            epoch: snapshot.head.epoch,
            settings: &self.store.settings(&self.fleet).await.unwrap().0,
            named: &snapshot.named,
            outlets: &mut [(witness().stream, Outlet::new(witness(), 100, Duration::ZERO))].into(),
            roster: None,
            fence: snapshot.head.fence,
            next_index: inputs.len(),
            server: Actor::trusted("server"),
        };
        let (mut decided, mut pages) = (Vec::new(), Vec::new());
        for (device, inputs) in shares {
            let mut view = snapshot.views.remove(&device).unwrap();
            let decision = machine::decide(&device, &mut view, &inputs, &mut world);
            assert!(decision.answers.iter().all(Result::is_ok), "{:?}", decision.answers);
            let changed = view.commands.values_mut().filter(|tracked| tracked.changed);
            let entries: Vec<_> = changed.map(|tracked| tracked.take_entry()).collect();
            let places = entries.iter().map(|entry| entry.as_ref().map(|_| pages.len())).collect();
            pages.extend(
                Some(entries.into_iter().flatten().collect::<Vec<_>>()).filter(|page| !page.is_empty()),
            );
            decided.push((device, view, decision, places));
        }
        // How long a command stayed in a state is for metrics, and no store keeps it.
        pages
            .iter_mut()
            .flatten()
            .flat_map(|it| &mut it.transitions)
            .for_each(|it| it.after = Duration::ZERO);
        Draft {
            id: Uuid::new_v4(),
            after: Head { fence: world.fence, ..snapshot.head },
            pages,
            marks: Vec::new(),
            decided,
        }
    }

    pub async fn write(&self, draft: &Draft) -> StoreResult<Written> {
        self.store.write(&self.fleet, &draft.batch()).await
    }

    pub async fn commit(&self, inputs: Vec<(&str, Input)>) -> (Draft, Written) {
        let draft = self.draft(inputs).await;
        let written = self.write(&draft).await.unwrap();
        assert_eq!(written.lost, []);
        (draft, written)
    }

    /// A report on the command's latest attempt.
    pub async fn report(&self, id: &str, status: ReportStatus) -> Input {
        let report = Report {
            command_id: CommandId::trusted(id),
            fence: self.command(id).await.unwrap().status.attempts.last().unwrap().fence,
            status,
            cause: Cause::new("", Evidence::DeviceReply).saying("a \"quoted\"\nline\\ é".into()),
            result: Some(Arc::new(serde_json::json!({ "open": true, "angle": 0.1 }))),
            progress: None,
            effect: Effect::Possible,
            duplicate: false,
            with_steps: false,
        };
        Input::Report(witness(), report)
    }
}

impl Draft {
    /// Puts all of its entries in one page.
    pub fn join_pages(&mut self) {
        self.pages = vec![self.pages.concat()];
        self.decided.iter_mut().flat_map(|(.., pages)| pages).flatten().for_each(|page| *page = 0);
    }

    pub fn batch(&self) -> Batch<'_> {
        let (guarded, devices, commands, joins) = Default::default();
        let marks = self.marks.iter().map(|(journal, position)| (journal, *position)).collect();
        let mut batch = Batch {
            id: self.id,
            after: self.after,
            guarded,
            devices,
            commands,
            joins,
            pages: &self.pages,
            marks,
        };
        for (device, view, decision, pages) in &self.decided {
            batch
                .guarded
                .push((device, decision.device_changed || !pages.is_empty() || !decision.joins.is_empty()));
            batch.devices.extend(decision.device_changed.then_some((device, view.device.as_ref())));
            let changed = view.commands.values().filter(|tracked| tracked.changed);
            batch.commands.extend(changed.map(Box::as_ref).zip(pages.iter().copied()));
            batch.joins.extend(decision.joins.iter().map(|join| (device, join)));
        }
        batch
    }

    /// The commands that it changes, as a store must give them back.
    pub fn commands(&self, written: &Written) -> Vec<Command> {
        let commands = self.batch().commands.into_iter().map(|(tracked, page)| {
            let mut command = tracked.command.clone();
            command.number = command.number.index().map_or(command.number, |index| written.number(index));
            command.status.positions.extend(page.map(|index| written.page(index)));
            command
        });
        commands.collect()
    }
}

/// Asks for nothing but the news.
pub fn since(after: Head) -> Read<'static> {
    let (missing, cached, ids, intents) = Default::default();
    Read { after, own: None, with_pages: true, missing, cached, ids, intents }
}

pub fn witness() -> Arc<Witness> {
    Arc::new(Witness {
        worker: WorkerId::trusted("w"),
        journal: JournalId::trusted("j"),
        stream: StreamId(1),
        epoch: Default::default(),
        reach: Default::default(),
    })
}

pub fn serve(device: &str) -> (&str, Input) {
    (device, Input::Update(witness(), DeviceUpdate::default()))
}

pub fn submit<'a>(id: &str, device: &'a str) -> (&'a str, Input) {
    submit_with(id, device, |_| {})
}

pub fn submit_with<'a>(id: &str, device: &'a str, adjust: impl FnOnce(&mut Spec)) -> (&'a str, Input) {
    let mut spec = Spec {
        id: CommandId::trusted(id),
        device: DeviceId::trusted(device),
        type_name: TypeName::trusted("door.unlock"),
        ..Spec::default()
    };
    adjust(&mut spec);
    (device, Input::Submit(Submission::new(spec, Expiration::Default, Actor::trusted("caller"))))
}

pub fn cancel<'a>(id: &str, device: &'a str) -> (&'a str, Input) {
    (
        device,
        Input::Cancel(CancelRequest {
            id: CommandId::trusted(id),
            actor: Actor::trusted("caller"),
            note: String::new(),
        }),
    )
}

/// Sorted.
pub fn names<'a, T: std::ops::Deref<Target = str> + 'a>(
    names: impl IntoIterator<Item = &'a T>,
) -> Vec<&'a str> {
    let mut names: Vec<_> = names.into_iter().map(|name| &**name).collect();
    names.sort_unstable();
    names
}
