//! Turns released errands into commands, and reads the devices that they go to.

use std::{collections::BTreeMap, time::Duration};

use super::Automation;
use crate::{
    engine::{Commands, StoreError},
    machine::CancelRequest,
    model::{
        Actor, Code, Command, CommandId, DeviceFilter, DeviceId, DeviceView, Expiration, Fleet, Refusal,
        Spec, State, Stored, Submission, Timestamp, TypeName,
        automation::{Action, Errand, Outcome, Source, WITHDRAWN},
        catalog::{Call, Catalog},
        json::Object,
    },
};

const DEVICES_PER_READ: usize = 1000;

pub type Devices = BTreeMap<DeviceId, DeviceView>;

/// The same errand always gives the same command, on any replica.
pub fn submission(
    id: CommandId,
    errand: &Errand,
    name: &TypeName,
    params: &Object,
    source: &Source,
) -> Submission {
    let spec = Spec {
        id,
        device: errand.device.clone(),
        type_name: name.clone(),
        params: params.clone(),
        correlation_id: source.correlation_id.clone(),
        trace: source.trace.clone(),
        ..Spec::default()
    };
    let expiration = Expiration::At(errand.expire_time.unwrap_or_default());
    Submission { reach: source.reach.clone(), ..Submission::new(spec, expiration, source.actor.clone()) }
}

/// A copy that has long expired. It finds the command if there is one, and can never become one.
pub fn spent(submission: Submission) -> Submission {
    Submission { expiration: Expiration::At(Timestamp::default()), ..submission }
}

pub fn action(call: Call, device: &DeviceView, catalog: &Catalog) -> Result<Action, Refusal> {
    let kind = catalog.command_type(&call.type_name)?;
    Ok(Action {
        dispatch_timeout: catalog
            .policy(&call.type_name, kind, &device.id, &device.device.labels)
            .dispatch_timeout,
        sensitive_params: kind.sensitive_params.clone(),
        type_name: call.type_name,
        params: call.params,
        errand: Errand::to(device.id.clone()),
    })
}

fn is_passing(refusal: &Refusal) -> bool {
    refusal.stored == Stored::Unknown || matches!(refusal.code, Code::Unavailable | Code::Internal)
}

impl Automation {
    /// One receipt for each. The ID of one that is refused is closed, since another replica's copy could
    /// still be taken after we had said that nothing was sent.
    pub(super) async fn send(
        &self,
        fleet: &Fleet,
        submissions: Vec<Submission>,
        wait: Duration,
    ) -> Result<Vec<Command>, Refusal> {
        let names: Vec<_> = submissions.iter().map(|it| (it.spec.id.clone(), it.actor.clone())).collect();
        let results = self.engine.submit(fleet, submissions, wait).await?;
        let mut closings = Vec::new();
        for (result, (id, actor)) in results.iter().zip(&names) {
            let note = match result {
                Ok(_) => continue,
                Err(refusal) if is_passing(refusal) => return Err(refusal.clone()),
                Err(refusal) if refusal.reason == "ALREADY_EXPIRED" => WITHDRAWN.to_owned(),
                Err(refusal) => refusal.message.clone(),
            };
            closings
                .push((DeviceId::default(), CancelRequest { id: id.clone(), actor: actor.clone(), note }));
        }
        let mut closed = self.engine.withdraw(fleet, closings).await?.into_iter();
        let mut receipts = Vec::with_capacity(names.len());
        for (result, (id, _)) in results.into_iter().zip(&names) {
            let receipt = match result.map(|it| it.command).ok().or_else(|| closed.next().flatten()) {
                Some(receipt) => receipt,
                None => self.engine.get(fleet, id, Duration::ZERO).await?.ok_or(StoreError::Raced)?,
            };
            receipts.push(receipt);
        }
        Ok(receipts)
    }

    /// Newer receipts, once all have an outcome or `wait` has passed.
    pub(super) async fn follow(
        &self,
        fleet: &Fleet,
        live: &[Command],
        wait: Duration,
    ) -> Result<Vec<Command>, Refusal> {
        let names: Vec<_> = live.iter().map(|it| (it.spec.device.clone(), it.id().clone())).collect();
        let found = self.engine.look(fleet, names, wait).await?.into_iter().collect::<Option<_>>();
        Ok(found.ok_or_else(|| StoreError::Unavailable("a command has gone, as after a restore".into()))?)
    }

    /// Takes back those that still wait, and are not another caller's that ours has joined.
    pub(super) async fn withdraw(
        &self,
        fleet: &Fleet,
        ids: &[CommandId],
        receipts: &mut [Command],
        actor: &Actor,
    ) -> Result<(), Refusal> {
        let own = receipts.iter_mut().zip(ids).filter(|(receipt, id)| receipt.id() == *id);
        let waiting: Vec<_> =
            own.map(|(receipt, _)| receipt).filter(|it| it.status.state == State::Created).collect();
        let mut requests = Vec::new();
        for receipt in &waiting {
            let request =
                CancelRequest { id: receipt.id().clone(), actor: actor.clone(), note: WITHDRAWN.into() };
            requests.push((receipt.spec.device.clone(), request));
        }
        for (receipt, newer) in waiting.into_iter().zip(self.engine.withdraw(fleet, requests).await?) {
            if let Some(newer) = newer {
                *receipt = newer;
            }
        }
        Ok(())
    }

    /// What late evidence and rulings have made of errands that ended under these IDs. `None` where nothing.
    pub(super) async fn revised_outcomes(
        &self,
        fleet: &Fleet,
        source: &Source,
        ended: &[(CommandId, &Errand)],
    ) -> Result<Vec<Option<Outcome>>, Refusal> {
        let mut names = Vec::new();
        for (id, errand) in ended {
            let joined = errand.outcome.as_ref().and_then(|outcome| outcome.joined.as_ref());
            names.push((errand.device.clone(), joined.unwrap_or(id).clone()));
        }
        let receipts = self.engine.look(fleet, names, Duration::ZERO).await?;
        let revised = receipts.into_iter().zip(ended).map(|(receipt, (id, errand))| {
            let outcome = Outcome::of(&receipt.filter(|it| it.status.state.is_done())?, id, &source.reach);
            Some(outcome).filter(|outcome| errand.outcome.as_ref() != Some(outcome))
        });
        Ok(revised.collect())
    }

    /// Those that exist.
    pub(super) async fn devices(&self, fleet: &Fleet, ids: &[DeviceId]) -> Result<Devices, Refusal> {
        let mut devices = Devices::new();
        for some in ids.chunks(DEVICES_PER_READ) {
            let filter =
                DeviceFilter { device_ids: some.iter().cloned().collect(), ..DeviceFilter::default() };
            self.each_device(fleet, &filter, |view| {
                devices.insert(view.id.clone(), view);
                Ok(())
            })
            .await?;
        }
        Ok(devices)
    }

    /// In order of ID.
    pub(super) async fn each_device(
        &self,
        fleet: &Fleet,
        filter: &DeviceFilter,
        mut visit: impl FnMut(DeviceView) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut next = Some(DeviceId::default());
        while let Some(after) = next {
            let page = self.engine.devices(fleet, filter, after, DEVICES_PER_READ).await?;
            page.0.into_iter().try_for_each(&mut visit)?;
            next = page.1;
        }
        Ok(())
    }
}
