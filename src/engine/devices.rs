//! Reading devices, following their changes, labelling and removing them.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Engine, shutting_down,
    tail::{Changed, Interest},
    writer::Message,
};
use crate::{
    machine::{Input, LabelChange, Verdict, unknown_device},
    model::{DeviceFilter, DeviceId, DeviceView, Fleet, Refusal, Roster, StreamId, json, limits},
};

const SCAN: usize = 1000;
/// Changes that come closer together than this are merged.
const MERGE: Duration = Duration::from_millis(200);
const IDLE: Duration = Duration::from_secs(10);

impl Engine {
    pub async fn device(&self, fleet: &Fleet, id: &DeviceId) -> Result<DeviceView, Refusal> {
        let filter = DeviceFilter { device_ids: [id.clone()].into(), ..DeviceFilter::default() };
        if let Some(view) = self.devices(fleet, &filter, DeviceId::default(), 1).await?.0.pop() {
            return Ok(view);
        }
        let mut refusal = unknown_device(id);
        self.suggest_device(fleet, id, &mut refusal).await;
        Err(refusal)
    }

    /// A page of devices by ID, and the ID to continue after if there may be more.
    pub async fn devices(
        &self,
        fleet: &Fleet,
        filter: &DeviceFilter,
        mut after: DeviceId,
        limit: usize,
    ) -> Result<(Vec<DeviceView>, Option<DeviceId>), Refusal> {
        let roster = self.0.store.roster(fleet).await?;
        let scan =
            if filter.presences.is_empty() && filter.reach.has_every_device() { limit + 1 } else { SCAN };
        let (mut views, mut bytes) = (Vec::new(), 0);
        loop {
            let found = self.0.store.devices(fleet, filter, &after, scan).await?;
            let is_last = found.len() < scan;
            for (id, device) in found {
                let view = roster.view(id.clone(), device);
                if filter.matches(&view) {
                    bytes += view.bytes();
                    if views.len() == limit || bytes > limits::REPLY_BYTES {
                        return Ok((views, Some(after)));
                    }
                    views.push(view);
                }
                after = id;
            }
            if is_last {
                return Ok((views, None));
            }
        }
    }

    /// For each change, whether it changed anything.
    pub async fn relabel(
        &self,
        fleet: &Fleet,
        changes: Vec<(DeviceId, LabelChange)>,
    ) -> Result<Vec<Result<bool, Refusal>>, Refusal> {
        let inputs = changes.into_iter().map(|(device, change)| (device, Input::Relabel(change))).collect();
        let answers = self.ask(fleet, inputs, Duration::ZERO).await?;
        Ok(answers.into_iter().map(|answer| Ok(answer?.verdict == Verdict::Taken)).collect())
    }

    pub async fn remove_device(&self, fleet: &Fleet, id: &DeviceId) -> Result<(), Refusal> {
        self.device(fleet, id).await?;
        self.ask_one(fleet, id.clone(), Input::Remove, Duration::ZERO).await.map(drop)
    }

    pub fn watch_devices(&self, fleet: &Fleet, filter: DeviceFilter) -> DeviceReader {
        let handle = self.handle(fleet);
        let reader = DeviceReader {
            engine: self.clone(),
            fleet: fleet.clone(),
            filter,
            changed: handle.tail.watch_devices(),
            _interest: handle.tail.subscribe(),
            attached: BTreeSet::new(),
            round: None,
            sent: HashMap::new(),
            hasher: RandomState::new(),
            answer_by: Instant::now(),
        };
        let _ = handle.inbox.send(Message::Wake);
        reader
    }
}

#[derive(Default)]
pub struct DeviceChanges {
    pub devices: Vec<DeviceView>,
    pub gone: Vec<DeviceId>,
}

pub struct DeviceReader {
    engine: Engine,
    fleet: Fleet,
    filter: DeviceFilter,
    changed: Arc<Changed>,
    _interest: Interest,
    attached: BTreeSet<StreamId>,
    round: Option<Round>,
    /// A digest of what the reader last got of each device.
    sent: HashMap<DeviceId, u64>,
    hasher: RandomState,
    answer_by: Instant,
}

/// One pass over the devices that may have changed.
struct Round {
    filter: DeviceFilter,
    after: Option<DeviceId>,
    /// Sent before, and not yet met in this pass.
    unmet: BTreeSet<DeviceId>,
}

impl DeviceReader {
    /// The first call answers at once, and no call waits longer than ten seconds.
    pub async fn next(&mut self) -> Result<DeviceChanges, Refusal> {
        loop {
            if self.engine.0.draining.is_cancelled() {
                return Err(shutting_down());
            }
            if self.round.is_none() {
                self.round = self.begin_round(&self.engine.0.store.roster(&self.fleet).await?);
            }
            let changes = self.step().await?;
            if !changes.devices.is_empty() || !changes.gone.is_empty() || Instant::now() >= self.answer_by {
                self.answer_by = Instant::now() + IDLE;
                return Ok(changes);
            }
            if self.round.is_none() {
                sleep(MERGE).await;
            }
        }
    }

    fn begin_round(&mut self, roster: &Roster) -> Option<Round> {
        let attached: BTreeSet<_> = roster.0.values().filter(|it| it.attached).map(|it| it.stream).collect();
        // A lost worker changes its devices' presence without a write to any of them.
        let lost_worker = !std::mem::replace(&mut self.attached, attached).is_subset(&self.attached);
        let changed = self.changed.lock().replace(BTreeSet::new()).filter(|_| !lost_worker);
        let (mut filter, after) = (self.filter.clone(), Some(DeviceId::default()));
        let Some(mut changed) = changed else {
            return Some(Round { filter, after, unmet: self.sent.keys().cloned().collect() });
        };
        changed.retain(|id| filter.device_ids.is_empty() || filter.device_ids.contains(id));
        let unmet = changed.iter().filter(|id| self.sent.contains_key(*id)).cloned().collect();
        filter.device_ids = changed;
        (!filter.device_ids.is_empty()).then_some(Round { filter, after, unmet })
    }

    async fn step(&mut self) -> Result<DeviceChanges, Refusal> {
        let mut changes = DeviceChanges::default();
        let Some(round) = &mut self.round else { return Ok(changes) };
        if let Some(after) = round.after.take() {
            (changes.devices, round.after) =
                self.engine.devices(&self.fleet, &round.filter, after, SCAN).await?;
            changes.devices.retain(|view| {
                round.unmet.remove(&view.id);
                let shown = (
                    &view.device.labels,
                    &view.device.wake,
                    &view.device.servings,
                    &view.device.memory.state,
                );
                let digest = self.hasher.hash_one(json::to_text(&shown));
                self.sent.insert(view.id.clone(), digest) != Some(digest)
            });
        } else {
            changes.gone.extend(std::iter::from_fn(|| round.unmet.pop_first()).take(SCAN));
            for id in &changes.gone {
                self.sent.remove(id);
            }
            self.round.take_if(|round| round.unmet.is_empty());
        }
        Ok(changes)
    }
}
