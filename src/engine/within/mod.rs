//! A fleet as one token sees it. Whatever answers a token reads and writes through here.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Cancelled, CommandPage, Commands, Compensation, Engine, Listing, Resolution, Resolved, ResolvedPage,
    Submitted,
};
use crate::{
    machine::{CancelRequest, unknown_command, unknown_device},
    model::{Command, CommandId, DeviceFilter, DeviceId, Fleet, Reach, Refusal, Submission, Transition},
};

mod devices;
mod outcomes;
mod pauses;

pub use outcomes::EventReader;

#[derive(Clone)]
pub struct Within {
    engine: Engine,
    fleet: Fleet,
    reach: Reach,
}

impl Engine {
    pub fn within(&self, fleet: &Fleet, reach: &Reach) -> Within {
        Within { engine: self.clone(), fleet: fleet.clone(), reach: reach.clone() }
    }
}

impl Within {
    /// The machine checks the limits, against the labels that the device has at that very commit.
    pub async fn submit(
        &self,
        mut submissions: Vec<Submission>,
        wait: Duration,
    ) -> Result<Vec<Result<Submitted, Refusal>>, Refusal> {
        submissions.iter_mut().for_each(|submission| submission.reach = self.reach.clone());
        let mut results = self.engine.submit(&self.fleet, submissions, wait).await?;
        results.iter_mut().flatten().for_each(|submitted| self.reach.conceal(&mut submitted.command));
        Ok(results)
    }

    pub async fn submit_one(&self, submission: Submission, wait: Duration) -> Result<Submitted, Refusal> {
        self.submit(vec![submission], wait).await?.pop().unwrap_or_else(|| Err(super::shutting_down()))
    }

    /// A command with its audit trail. One that is out of reach is not found.
    pub async fn history(
        &self,
        id: &CommandId,
        wait: Duration,
    ) -> Result<(Command, Vec<Transition>), Refusal> {
        self.check_command(id).await?;
        let found = self.engine.history(&self.fleet, id, wait).await?;
        let (mut command, mut transitions) = found.ok_or_else(|| unknown_command(id))?;
        self.reach.conceal(&mut command);
        transitions.iter_mut().for_each(|transition| self.reach.conceal_cause(&mut transition.cause));
        Ok((command, transitions))
    }

    pub async fn list(&self, mut listing: Listing) -> Result<CommandPage, Refusal> {
        listing.filter.reach = self.reach.clone();
        let mut page = self.engine.list(&self.fleet, &listing).await?;
        page.commands.iter_mut().for_each(|command| self.reach.conceal(command));
        Ok(page)
    }

    pub async fn cancel(&self, request: CancelRequest) -> Result<Cancelled, Refusal> {
        let mut cancelled = self.engine.cancel_within(self, request).await?;
        self.reach.conceal(&mut cancelled.command);
        Ok(cancelled)
    }

    pub async fn resolve(
        &self,
        id: &CommandId,
        resolution: &Resolution,
        expected_step: Option<u32>,
        compensation: Option<Compensation>,
    ) -> Result<Resolved, Refusal> {
        self.check_command(id).await?;
        let mut resolved = self
            .engine
            .resolve(&self.fleet, id, resolution, expected_step, compensation, &self.reach)
            .await?;
        resolved.compensation.iter_mut().chain([&mut resolved.command]).for_each(|it| self.reach.conceal(it));
        Ok(resolved)
    }

    pub async fn resolve_page(
        &self,
        mut listing: Listing,
        resolution: Option<&Resolution>,
    ) -> Result<ResolvedPage, Refusal> {
        listing.filter.reach = self.reach.clone();
        let mut page = self.engine.resolve_page(&self.fleet, listing, resolution).await?;
        page.commands.iter_mut().for_each(|command| self.reach.conceal(command));
        Ok(page)
    }

    pub(super) fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// An ID that was cancelled unseen has no device, and whoever knows the ID may learn that.
    pub(super) async fn admits(&self, command: &Command) -> Result<bool, Refusal> {
        Ok(command.was_never_seen()
            || (self.reach.admits_type(&command.spec.type_name)
                && self.has_device(&command.spec.device).await?))
    }

    async fn check_command(&self, id: &CommandId) -> Result<(), Refusal> {
        if !self.reach.is_limited() {
            return Ok(());
        }
        match self.engine.0.store.command(&self.fleet, id).await? {
            Some(command) if self.admits(&command).await? => Ok(()),
            Some(_) | None => Err(unknown_command(id)),
        }
    }

    async fn check_device(&self, id: &DeviceId) -> Result<(), Refusal> {
        if self.has_device(id).await? { Ok(()) } else { Err(unknown_device(id)) }
    }

    async fn has_device(&self, id: &DeviceId) -> Result<bool, Refusal> {
        Ok(self.reach.has_every_device() || !self.admitted([id.clone()].into()).await?.is_empty())
    }

    /// Those of these devices that are within reach. Only a limit by label costs a query.
    pub async fn admitted(&self, mut device_ids: BTreeSet<DeviceId>) -> Result<BTreeSet<DeviceId>, Refusal> {
        device_ids.retain(|id| self.reach.admits_device_id(id));
        if device_ids.is_empty() || !self.reach.goes_by_labels() {
            return Ok(device_ids);
        }
        let count = device_ids.len();
        let filter = DeviceFilter { device_ids, reach: self.reach.clone(), ..DeviceFilter::default() };
        let found = self.engine.0.store.devices(&self.fleet, &filter, &DeviceId::default(), count).await?;
        let admitted = found.into_iter().filter(|(id, it)| self.reach.admits_device(id, Some(&it.labels)));
        Ok(admitted.map(|(id, _)| id).collect())
    }
}
