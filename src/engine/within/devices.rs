//! The devices that a token sees, and the labels that it may change.

use super::Within;
use crate::{
    engine::DeviceReader,
    machine::{LabelChange, unknown_device},
    model::{DeviceFilter, DeviceId, DeviceView, Refusal, outside_limits},
};

impl Within {
    pub async fn device(&self, id: &DeviceId) -> Result<DeviceView, Refusal> {
        if self.reach.has_every_device() {
            return self.engine.device(&self.fleet, id).await;
        }
        // No hint, since the nearest name may be out of reach.
        let filter = DeviceFilter { device_ids: [id.clone()].into(), ..DeviceFilter::default() };
        self.devices(filter, DeviceId::default(), 1).await?.0.pop().ok_or_else(|| unknown_device(id))
    }

    /// A page of devices by ID, and the ID to continue after if there may be more.
    pub async fn devices(
        &self,
        filter: DeviceFilter,
        after: DeviceId,
        limit: usize,
    ) -> Result<(Vec<DeviceView>, Option<DeviceId>), Refusal> {
        let filter = DeviceFilter { reach: self.reach.clone(), ..filter };
        let (views, next) = self.engine.devices(&self.fleet, &filter, after, limit).await?;
        // The engine's own place to continue can be a device that it skipped.
        let next = next.and(views.last()).map(|last| last.id.clone());
        Ok((views, next))
    }

    pub fn watch_devices(&self, filter: DeviceFilter) -> DeviceReader {
        self.engine.watch_devices(&self.fleet, DeviceFilter { reach: self.reach.clone(), ..filter })
    }

    /// For each change, whether it changed anything. The labels that limit the token are out of its reach,
    /// so no race with another change can widen it.
    pub async fn relabel(
        &self,
        changes: Vec<(DeviceId, LabelChange)>,
    ) -> Result<Vec<Result<bool, Refusal>>, Refusal> {
        let admitted = self.admitted(changes.iter().map(|(id, _)| id.clone()).collect()).await?;
        let is_limit = |key: &&String| self.reach.bounds().is_some_and(|it| it.labels.contains_key(*key));
        let mut allowed = Vec::new();
        let mut check = |(id, change): (DeviceId, LabelChange)| {
            if !admitted.contains(&id) {
                return Some(outside_limits(format_args!("The device {id}")));
            }
            if let Some(key) = change.set.keys().chain(&change.remove).find(is_limit) {
                return Some(outside_limits(format_args!("Changing the label {key}")));
            }
            allowed.push((id, change));
            None
        };
        let refusals: Vec<_> = changes.into_iter().map(&mut check).collect();
        let mut made = self.engine.relabel(&self.fleet, allowed).await?.into_iter();
        Ok(refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| made.next())).collect())
    }

    pub async fn remove_device(&self, id: &DeviceId) -> Result<(), Refusal> {
        self.device(id).await?;
        self.engine.remove_device(&self.fleet, id).await
    }
}
