//! Starts, shows, cancels and resumes the runs of routines.

mod driver;
mod progress;

use std::time::Duration;

use super::{
    Answered, Automation, Bookmark, Listed,
    documents::{Versioned, until_won, won},
    errands::{Devices, action},
};
use crate::{
    engine::Commands,
    machine::unknown_device,
    model::{
        Code, DeviceId, Fleet, Name, Reach, Refusal, RunId, Stored, Timestamp,
        automation::{Run, RunState, RunStep, Source, Verdict},
        catalog::{Call, Catalog, Step},
        json::Object,
        outside_limits,
    },
};

/// A run whose steps have their inputs, and whose devices have yet to be looked up.
pub struct Draft {
    routine: Name,
    inputs: Object,
    steps: Vec<Step>,
}

impl Draft {
    pub fn new(routine: &Name, inputs: &Object, catalog: &Catalog) -> Result<Self, Refusal> {
        let steps = catalog.routine(routine)?.bind(inputs, catalog)?;
        Ok(Self { routine: routine.clone(), inputs: inputs.clone(), steps })
    }

    pub fn devices(&self) -> impl Iterator<Item = DeviceId> {
        self.steps.iter().map(|step| step.device.clone())
    }

    /// The run, with its first step released.
    pub fn begin(
        self,
        id: RunId,
        source: Source,
        catalog: &Catalog,
        devices: &Devices,
        now: Timestamp,
    ) -> Result<Run, Refusal> {
        let steps = self.steps.into_iter().map(|step| {
            let device = devices.get(&step.device).ok_or_else(|| unknown_device(&step.device))?;
            let action = |call: Call| action(call, device, catalog);
            Ok(RunStep {
                action: action(step.call)?,
                confirm: step.confirm,
                within: step.within,
                accept_handoff: step.accept_handoff,
                watch: None,
                confirmed: false,
                compensation: step.compensation.map(action).transpose()?,
            })
        });
        let mut run = Run {
            id,
            steps: steps.collect::<Result<_, Refusal>>()?,
            sensitive_inputs: catalog.routine(&self.routine)?.sensitive_inputs(catalog),
            routine: self.routine,
            inputs: self.inputs,
            source,
            state: RunState::Running,
            message: String::new(),
            cancel_requested: false,
            compensate: false,
            create_time: now,
            update_time: now,
        };
        run.go_on(now);
        Ok(run)
    }
}

fn unknown_run(id: &RunId) -> Refusal {
    Refusal::new(
        Code::NotFound,
        "UNKNOWN_RUN",
        format!("No run has the ID {id}. List them with `actonce runs`."),
    )
}

impl Automation {
    /// A copy is recognised first, so that no later change to the catalog can hide the saved run.
    pub async fn start_run(
        &self,
        fleet: &Fleet,
        id: &RunId,
        routine: &Name,
        inputs: &Object,
        source: &Source,
    ) -> Result<Answered<Run>, Refusal> {
        until_won(|| async {
            if let Some(Versioned { value: run, .. }) = self.load::<Run>(fleet, id).await? {
                if run.routine != *routine || run.inputs != *inputs || !run.source.is_within(&source.reach) {
                    let message = format!(
                        "The ID {id} already belongs to a different run. This request stored and sent nothing. \
                         Look that one up, or use a new ID for a new intent."
                    );
                    return Err(Refusal::new(Code::AlreadyExists, "ID_REUSED", message));
                }
                return Ok(Some(Answered { value: run.redacted(), duplicate: true }));
            }
            self.check_room()?;
            let catalog = self.edition(fleet).await?.catalog;
            let draft = Draft::new(routine, inputs, &catalog)?;
            let devices = self.devices_in_reach(fleet, &draft, &source.reach).await?;
            let run = draft.begin(id.clone(), source.clone(), &catalog, &devices, self.now())?;
            self.save_run(fleet, Versioned::new(run)).await
        })
        .await
    }

    async fn devices_in_reach(
        &self,
        fleet: &Fleet,
        draft: &Draft,
        reach: &Reach,
    ) -> Result<Devices, Refusal> {
        let devices = self.devices(fleet, &draft.devices().collect::<Vec<_>>()).await?;
        for (index, step) in draft.steps.iter().enumerate() {
            let labels = devices.get(&step.device).map(|view| &view.device.labels);
            if !reach.admits_device(&step.device, labels)
                || !step.calls().all(|it| reach.admits_type(&it.type_name))
            {
                return Err(outside_limits(format_args!("Step {}", index + 1)));
            }
        }
        Ok(devices)
    }

    /// `None` if another has written it since it was read.
    async fn save_run(
        &self,
        fleet: &Fleet,
        mut saved: Versioned<Run>,
    ) -> Result<Option<Answered<Run>>, Refusal> {
        saved.value.update_time = self.now();
        if !won(self.save(fleet, &mut saved, Vec::new()).await)? {
            return Ok(None);
        }
        self.take_over(fleet, saved.clone());
        // The driver does this too, but the caller is owed it before the answer.
        let cancelled = self.cancel_live(fleet, &saved.value).await;
        cancelled.map_err(|refusal| Refusal { stored: Stored::Unknown, ..refusal })?;
        Ok(Some(Answered { value: saved.value.redacted(), duplicate: false }))
    }

    /// With `wait`, it answers once the run is done. It never sends anything.
    pub async fn run(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        id: &RunId,
        wait: Duration,
    ) -> Result<Run, Refusal> {
        let saved = self.settled(fleet, reach, id, wait).await?.ok_or_else(|| unknown_run(id))?;
        self.shown_run(fleet, saved).await
    }

    /// Newest first.
    pub async fn runs(
        &self,
        fleet: &Fleet,
        routine: Option<&Name>,
        before: Option<&Bookmark>,
        limit: usize,
    ) -> Result<Listed<Run>, Refusal> {
        let found = self.newest::<Run>(fleet, routine.map(Name::as_str), before, limit).await?;
        let mut items = Vec::new();
        for saved in found.items {
            let may_settle = saved.value.verdict() == Verdict::InDoubt;
            items.push(if may_settle { self.shown_run(fleet, saved).await? } else { saved.value.redacted() });
        }
        Ok(Listed { items, next: found.next })
    }

    async fn shown_run(&self, fleet: &Fleet, mut saved: Versioned<Run>) -> Result<Run, Refusal> {
        if self.revise_run(fleet, &mut saved.value).await? {
            // The receipts are the record, and this only keeps it for listings.
            let _ = self.save(fleet, &mut saved, Vec::new()).await;
        }
        Ok(saved.value.redacted())
    }

    /// Takes in the late evidence and rulings on a run that is done. False if there are none.
    async fn revise_run(&self, fleet: &Fleet, run: &mut Run) -> Result<bool, Refusal> {
        let (mut places, mut ended) = (Vec::new(), Vec::new());
        for (place, action) in run.actions() {
            if run.is_done() && action.errand.outcome.is_some() {
                places.push(place);
                ended.push((run.command_id(place, &action.errand), &action.errand));
            }
        }
        let mut is_revised = false;
        for (outcome, place) in
            self.revised_outcomes(fleet, &run.source, &ended).await?.into_iter().zip(places)
        {
            if let (Some(outcome), Some(action)) = (outcome, run.action_mut(place)) {
                (action.errand.outcome, is_revised) = (Some(outcome), true);
                run.explain();
            }
        }
        Ok(is_revised)
    }

    async fn revised_run(&self, fleet: &Fleet, reach: &Reach, id: &RunId) -> Result<Versioned<Run>, Refusal> {
        let mut saved = self.load_within::<Run>(fleet, reach, id).await?.ok_or_else(|| unknown_run(id))?;
        self.revise_run(fleet, &mut saved.value).await?;
        Ok(saved)
    }

    pub async fn cancel_run(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        id: &RunId,
        compensate: bool,
    ) -> Result<Answered<Run>, Refusal> {
        until_won(|| async {
            let mut saved = self.revised_run(fleet, reach, id).await?;
            if saved.value.cancel(compensate, self.now()) {
                return self.save_run(fleet, saved).await;
            }
            self.cancel_live(fleet, &saved.value).await?;
            Ok(Some(Answered { value: saved.value.redacted(), duplicate: true }))
        })
        .await
    }

    pub async fn resume_run(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        id: &RunId,
    ) -> Result<Answered<Run>, Refusal> {
        until_won(|| async {
            let mut saved = self.revised_run(fleet, reach, id).await?;
            let receipt = match saved.value.stopped_at() {
                Some(id) => self.engine.get(fleet, &id, Duration::ZERO).await?,
                None => None,
            };
            if saved.value.resume(receipt.as_ref(), self.now())? {
                return self.save_run(fleet, saved).await;
            }
            Ok(Some(Answered { value: saved.value.redacted(), duplicate: true }))
        })
        .await
    }
}
