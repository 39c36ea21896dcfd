//! Runs the handler's probes, a few at a time and one at a time for each device.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{task::JoinSet, time::timeout};

use super::{Devices, Handler, Map};
use crate::model::{DeviceId, Presence};

const AT_ONCE: usize = 64;
/// Only a backstop, so that a probe that hangs does not keep its place for ever.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Probes<H> {
    handler: Arc<H>,
    devices: Devices,
    turns: Map<DeviceId, Turn>,
    /// Each served device at most once.
    queue: VecDeque<DeviceId>,
    running: JoinSet<DeviceId>,
}

enum Turn {
    Waiting,
    /// A read that is under way may be too old for whoever asks now, so it is made `again`.
    Running {
        again: bool,
    },
}

impl<H: Handler> Probes<H> {
    pub fn new(handler: Arc<H>, devices: Devices) -> Self {
        Self { handler, devices, turns: Map::default(), queue: VecDeque::new(), running: JoinSet::new() }
    }

    pub fn ask(&mut self, device: DeviceId) {
        match self.turns.get_mut(&device) {
            Some(Turn::Waiting) => {}
            Some(Turn::Running { again }) => *again = true,
            None => {
                self.turns.insert(device.clone(), Turn::Waiting);
                self.queue.push_back(device);
                self.start();
            }
        }
    }

    pub fn ask_all(&mut self) {
        let served = self.devices.table().served();
        for device in served {
            if !self.turns.contains_key(&device) {
                self.ask(device);
            }
        }
    }

    /// Waits for a probe to end and gives its place to the next. Safe to cancel.
    pub async fn advance(&mut self) {
        let Some(Ok(device)) = self.running.join_next().await else { return std::future::pending().await };
        if let Some(Turn::Running { again: true }) = self.turns.remove(&device) {
            self.ask(device);
        }
        self.start();
    }

    fn start(&mut self) {
        while self.running.len() < AT_ONCE
            && let Some(device) = self.queue.pop_front()
        {
            if !self.devices.table().serves(&device) {
                self.turns.remove(&device);
                continue;
            }
            self.turns.insert(device.clone(), Turn::Running { again: false });
            let (handler, devices) = (self.handler.clone(), self.devices.clone());
            self.running.spawn(async move {
                let probe = AssertUnwindSafe(async { handler.probe(devices.update(&device)).await });
                if !matches!(timeout(TIMEOUT, probe.catch_unwind()).await, Ok(Ok(()))) {
                    tracing::warn!(device_id = %device, "The probe hung or panicked, so presence is unknown.");
                    devices.update(&device).presence(Presence::Unknown).send();
                }
                device
            });
        }
    }
}
