//! Drives `decide` as the engine does: read, decide, commit, trim, and jump to the next deadline.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use super::store::Store;
use crate::{
    machine::{self, Answer, Input, Outlet, Settings, Signal, View, World},
    model::{
        Actor, Device, DeviceId, Epoch, Fence, Instruction, Refusal, StreamId, Timestamp,
        catalog::{Catalog, CatalogFile},
    },
};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let text = r#"
        [types]
        read = { side_effect = "none" }
        set = { side_effect = "desired_state" }
        scene = { side_effect = "desired_state", lane = "side" }
        act = { side_effect = "action" }
        once = { side_effect = "action", retry = "never" }
        charge = { side_effect = "irreversible" }
        stop = { side_effect = "action", lane = "side" }
        infrared = { side_effect = "action", completion = "handed_off" }
        press = { side_effect = "action", when_busy = "reject" }
        flash = { side_effect = "action", retry = "never", heartbeat_timeout = "10s" }
        careful = { side_effect = "action", require_online = true }
        pump = { side_effect = "action", requires = { valve = "open" } }
        wake = { side_effect = "desired_state" }
    "#;
    CatalogFile::parse(text).unwrap().plan(&Catalog::default(), &BTreeMap::new()).unwrap().catalog
});

/// Where a decision's view comes from.
#[derive(Clone, Copy, Debug)]
pub enum Views {
    Cached,
    Read,
    Whole,
}

pub struct Rig {
    /// The device that inputs go to.
    pub device: DeviceId,
    pub now: Timestamp,
    pub epoch: Epoch,
    pub settings: Settings,
    pub store: Store,
    pub outlets: BTreeMap<StreamId, Outlet>,
    pub streams: i64,
    pub sent: Vec<(StreamId, Instruction)>,
    pub signals: Vec<Signal>,
    views: Views,
    cache: BTreeMap<DeviceId, View>,
    fence: Fence,
}

impl Rig {
    /// One declared device, which no worker serves.
    pub fn unserved(views: Views) -> Self {
        let (device, mut store) = (DeviceId::trusted("device"), Store::default());
        store.devices.insert(device.clone(), Device::default());
        Self {
            device,
            now: Timestamp(1_800_000_000_000_000),
            epoch: Epoch(1),
            settings: Settings { catalog: CATALOG.clone(), pauses: Vec::new() },
            store,
            outlets: BTreeMap::new(),
            streams: 0,
            sent: Vec::new(),
            signals: Vec::new(),
            views,
            cache: BTreeMap::new(),
            fence: Fence(0),
        }
    }

    pub fn at(&mut self, device: &str) -> &mut Self {
        self.device = DeviceId::trusted(device);
        self
    }

    pub fn declare_wake(&mut self) {
        self.cache.clear();
        self.store.devices.get_mut(&self.device).unwrap().wake = Some("wake".parse().unwrap());
    }

    pub fn feed(&mut self, input: Input) -> Result<Answer, Refusal> {
        self.batch(&[input]).remove(0)
    }

    pub fn batch(&mut self, inputs: &[Input]) -> Vec<Result<Answer, Refusal>> {
        let answers = self.decide(&self.device.clone(), inputs);
        self.call_devices();
        answers
    }

    /// Lets time pass, stopping at each deadline and each turn at a worker.
    pub fn advance(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while let Some(next) = self.next_alarm().filter(|next| *next <= end) {
            self.now = self.now.max(next);
            let mut due: BTreeMap<DeviceId, Vec<Input>> = BTreeMap::new();
            for (id, claim) in &self.store.commands {
                if claim.job.is_some_and(|job| job.due <= self.now) {
                    due.entry(claim.command.spec.device.clone())
                        .or_default()
                        .push(Input::Deadline(id.clone()));
                }
            }
            for (device, deadlines) in due {
                self.decide(&device, &deadlines);
            }
            self.call_devices();
            assert!(self.next_alarm().is_none_or(|next| next > self.now), "something stays due for ever");
        }
        self.now = end;
    }

    fn next_alarm(&self) -> Option<Timestamp> {
        let jobs = self.store.commands.values().filter_map(|claim| claim.job).map(|job| job.due);
        jobs.chain(self.outlets.values().filter_map(Outlet::next_call)).min()
    }

    fn call_devices(&mut self) {
        for _ in 0..1000 {
            let now = self.now;
            let called: BTreeSet<_> =
                self.outlets.values_mut().flat_map(|it| it.call_next(now)).cloned().collect();
            if called.is_empty() {
                return;
            }
            for device in called {
                self.decide(&device, &[]);
            }
        }
        panic!("devices are called for ever");
    }

    fn decide(&mut self, device: &DeviceId, inputs: &[Input]) -> Vec<Result<Answer, Refusal>> {
        let (answers, mut reload) = self.decide_once(device, inputs);
        while reload {
            let before = self.store.read(device).backlog;
            reload = self.decide_once(device, &[]).1;
            assert!(!reload || self.store.read(device).backlog != before, "it reloads for ever");
        }
        answers
    }

    fn decide_once(&mut self, device: &DeviceId, inputs: &[Input]) -> (Vec<Result<Answer, Refusal>>, bool) {
        let mut view = match self.views {
            Views::Cached => self.cache.remove(device).unwrap_or_else(|| self.store.read(device)),
            Views::Read => self.store.read(device),
            Views::Whole => self.store.whole(device),
        };
        let mut world = World {
            now: self.now,
            epoch: self.epoch,
            settings: &self.settings,
            named: &self.store.named(inputs),
            outlets: &mut self.outlets,
            roster: None,
            fence: self.fence,
            // Past any batch, and never the same twice, since this clock can stand still.
            next_index: 20_000 + self.store.commands.len(),
            server: Actor::trusted("server"),
        };
        let inputs: Vec<_> = inputs.iter().enumerate().collect();
        let decision = machine::decide(device, &mut view, &inputs, &mut world);
        self.fence = world.fence;
        self.store.commit(device, &mut view, &decision);
        self.sent.extend(decision.instructions);
        self.signals.extend(decision.signals);
        if !decision.reload {
            view.trim(decision.flowing);
            self.cache.insert(device.clone(), view);
        }
        (decision.answers, decision.reload)
    }
}
