//! Lets a running command see the live state that its device reports.

use std::{collections::BTreeMap, sync::Mutex};

use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::gateway::lock;
use crate::{
    adapters::config::shows_all,
    model::{DeviceId, Fence, json::Object},
    worker::Execution,
};

/// For each key that the command wants, the latest value and when it was heard.
type Seen = Vec<(String, Option<(Instant, Value)>)>;

#[derive(Default)]
pub(super) struct Watches(Mutex<BTreeMap<(DeviceId, Fence), watch::Sender<Seen>>>);

impl Watches {
    pub fn begin(&self, execution: &Execution) -> Watch<'_> {
        let key = (execution.attempt.device_id.clone(), execution.attempt.fence);
        let (tell, seen) = watch::channel(execution.params.keys().map(|key| (key.clone(), None)).collect());
        lock(&self.0).insert(key.clone(), tell);
        Watch { watches: self, key, seen }
    }

    pub fn show(&self, device: &DeviceId, state: &Object, heard: Instant) {
        for (_, watch) in lock(&self.0).range((device.clone(), Fence(0))..=(device.clone(), Fence(u64::MAX)))
        {
            watch.send_modify(|seen| {
                for (key, latest) in seen {
                    if let Some(value) = state.get(key) {
                        *latest = Some((heard, value.clone()));
                    }
                }
            });
        }
    }
}

pub(super) struct Watch<'a> {
    watches: &'a Watches,
    key: (DeviceId, Fence),
    seen: watch::Receiver<Seen>,
}

impl Watch<'_> {
    /// Ends when all of `wanted` has been heard since `sent`. Safe to cancel.
    pub async fn shown(&mut self, wanted: &Object, sent: Instant) {
        // The sender lives as long as this watch does.
        let _ = self.seen.wait_for(|seen| shows_all(&since(seen, sent), wanted)).await;
    }

    pub fn since(&self, sent: Instant) -> Object {
        since(&self.seen.borrow(), sent)
    }
}

fn since(seen: &Seen, sent: Instant) -> Object {
    let fresh = seen
        .iter()
        .filter_map(|(key, latest)| Some((key, latest.as_ref().filter(|(heard, _)| *heard >= sent)?)));
    fresh.map(|(key, (_, value))| (key.clone(), value.clone())).collect()
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        lock(&self.watches.0).remove(&self.key);
    }
}
