//! Fires a batch of slots.
//!
//! One guarded write moves each schedule past its slot and stores what the slot starts. A run or a rollout is
//! then like any other. A command is owed until a second write says that it has been submitted.

use std::{collections::BTreeSet, time::Duration};

use super::agenda::{Agenda, Owed};
use crate::{
    automation::{
        Automation, Document, Edition, Query,
        documents::{Stored, Versioned, won},
        drivers::LEASE,
        errands::{Devices, action, spent, submission},
        routines::Draft,
    },
    machine::unknown_device,
    model::{
        Actor, Code, CorrelationId, Fleet, Reach, Refusal, RunId, TraceContext,
        automation::{Rollout, Run, Slot, SlotResult, Source, Started, WITHDRAWN, digest},
        catalog::{Catalog, Overlap, Schedule, Task},
    },
};

/// A schedule that is about to be written, with the slots to record and the one to fire.
pub struct Turn {
    pub agenda: Versioned<Agenda>,
    pub missed: Option<Slot>,
    pub fresh: Option<Slot>,
}

#[derive(Default)]
struct Batch {
    documents: Vec<Document>,
    runs: Vec<Versioned<Run>>,
    rollouts: Vec<Versioned<Rollout>>,
}

/// Each slot has a trace of its own, and every replica derives the same one.
fn source(fleet: &Fleet, slot: &Slot) -> Source {
    let trace_id = digest(&format!("{fleet}\n{}", slot.id));
    let traceparent = format!("00-{trace_id}-{}-01", &digest(&trace_id)[..16]);
    Source {
        actor: slot.triggered_by.clone().unwrap_or_else(|| Actor::trusted("schedule")),
        correlation_id: CorrelationId::trusted(&trace_id),
        trace: TraceContext { traceparent, tracestate: String::new() },
        reach: Reach::default(),
    }
}

impl Automation {
    /// The schedules as they now stand, or `None` if nothing was stored since another wrote first.
    pub(super) async fn fire(
        &self,
        fleet: &Fleet,
        edition: &Edition,
        turns: Vec<Turn>,
    ) -> Result<Option<Vec<Agenda>>, Refusal> {
        let catalog = &*edition.catalog;
        let (mut guarded, mut ids) = (Vec::new(), Vec::new());
        for turn in &turns {
            let Some(schedule) = turn.fresh.as_ref().and_then(|slot| catalog.schedules.get(&slot.schedule))
            else {
                continue;
            };
            guarded.extend(
                turn.agenda.value.last_started.as_ref().filter(|_| schedule.overlap == Overlap::Skip),
            );
            match &schedule.task {
                Task::Command(device, _) => ids.push(device.clone()),
                Task::Run(name, inputs) => {
                    ids.extend(Draft::new(name, inputs, catalog).iter().flat_map(Draft::devices))
                }
                Task::Rollout(_) => {}
            }
        }
        let (live, devices) = (self.still_live(fleet, &guarded).await?, self.devices(fleet, &ids).await?);

        let (mut batch, mut agendas) = (Batch::default(), Vec::new());
        for Turn { mut agenda, missed, mut fresh } in turns {
            let state = &mut agenda.value;
            if let (Some(slot), Some(schedule)) = (&mut fresh, catalog.schedules.get(&state.name)) {
                let is_busy = state.last_started.as_ref().is_some_and(|started| live.contains(started));
                if is_busy && schedule.overlap == Overlap::Skip {
                    (slot.result, slot.message) =
                        (SlotResult::Skipped, "What its last slot started was still live.".into());
                } else {
                    match self.start_task(fleet, catalog, schedule, &devices, (state, slot), &mut batch).await
                    {
                        Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
                        Err(refusal) => (slot.result, slot.message) = (SlotResult::Refused, refusal.message),
                        Ok(()) => state.last_started.clone_from(&slot.started),
                    }
                }
            }
            for slot in missed.into_iter().chain(fresh) {
                batch.documents.push(slot.unguarded());
                state.last_slot = Some(slot);
            }
            batch.documents.push(agenda.revise());
            agendas.push(agenda);
        }
        if !won(self.write(fleet, Some(edition.version), &batch.documents).await)? {
            return Ok(None);
        }
        batch.runs.into_iter().for_each(|run| self.take_over(fleet, run));
        batch.rollouts.into_iter().for_each(|rollout| self.take_over(fleet, rollout));
        if let Err(error) = self.deliver(fleet, &mut agendas).await {
            tracing::warn!(%fleet, %error, "Scheduled commands were interrupted, and will be carried on");
        }
        Ok(Some(agendas.into_iter().map(|agenda| agenda.value).collect()))
    }

    async fn start_task(
        &self,
        fleet: &Fleet,
        catalog: &Catalog,
        schedule: &Schedule,
        devices: &Devices,
        (agenda, slot): (&mut Agenda, &mut Slot),
        batch: &mut Batch,
    ) -> Result<(), Refusal> {
        let (id, source, latest) =
            (RunId::trusted(&slot.id), source(fleet, slot), slot.time + schedule.grace);
        // A replica that has stalled since it took the slot must not give it more time.
        let now = self.now().min(latest);
        match &schedule.task {
            Task::Command(device, call) => {
                let mut action = action(
                    call.clone(),
                    devices.get(device).ok_or_else(|| unknown_device(device))?,
                    catalog,
                )?;
                action.errand.expire_time = Some(now + action.dispatch_timeout);
                slot.started = Some(Started::Command(device.clone(), slot.id.clone()));
                (agenda.owed, agenda.busy_until) =
                    (Some(Owed { slot: slot.clone(), action, latest }), Some(now + LEASE));
            }
            Task::Run(name, inputs) => {
                self.check_room()?;
                let run =
                    Draft::new(name, inputs, catalog)?.begin(id.clone(), source, catalog, devices, now)?;
                let mut saved = Versioned::new(run);
                batch.documents.push(self.leased(&mut saved));
                batch.runs.push(saved);
                slot.started = Some(Started::Run(id));
            }
            Task::Rollout(plan) => {
                self.check_room()?;
                let preview = self.draft_rollout(fleet, catalog, &id, plan, &source).await?;
                let (mut saved, pages) = preview.freeze();
                saved.value.begin_by = Some(latest);
                batch.documents.extend(pages.into_iter().chain([self.leased(&mut saved)]));
                batch.rollouts.push(saved);
                slot.started = Some(Started::Rollout(id));
            }
        }
        Ok(())
    }

    /// Submits the commands that these schedules owe, and records what came of it.
    pub(super) async fn deliver(
        &self,
        fleet: &Fleet,
        agendas: &mut [Versioned<Agenda>],
    ) -> Result<(), Refusal> {
        let (now, mut submissions) = (self.engine.latest_time(), Vec::new());
        for Owed { slot, action, latest } in agendas.iter().filter_map(|agenda| agenda.value.owed.as_ref()) {
            let owed = submission(
                slot.id.clone(),
                &action.errand,
                &action.type_name,
                &action.params,
                &source(fleet, slot),
            );
            submissions.push(if now <= *latest { owed } else { spent(owed) });
        }
        if submissions.is_empty() {
            return Ok(());
        }
        let (mut receipts, mut documents) =
            (self.send(fleet, submissions, Duration::ZERO).await?.into_iter(), Vec::new());
        for agenda in agendas {
            let state = &mut agenda.value;
            let Some((Owed { mut slot, .. }, receipt)) =
                state.owed.take().and_then(|it| Some((it, receipts.next()?)))
            else {
                continue;
            };
            let before = slot.clone();
            slot.started = Some(Started::Command(receipt.spec.device.clone(), receipt.id().clone()));
            if receipt.was_never_seen() {
                let note = receipt.status.cause.text();
                slot.result = if note == WITHDRAWN { SlotResult::Missed } else { SlotResult::Refused };
                (slot.message, slot.started) = (note.to_owned(), None);
            }
            documents.extend((slot != before).then(|| slot.unguarded()));
            (state.busy_until, state.last_started) = (None, slot.started.clone());
            state.last_slot = Some(slot);
            documents.push(agenda.revise());
        }
        // If another has written one of them, the debt stands, and a copy settles it later.
        won(self.write(fleet, None, &documents).await).map(drop)
    }

    async fn still_live(&self, fleet: &Fleet, all: &[&Started]) -> Result<BTreeSet<Started>, Refusal> {
        let (mut commands, mut runs, mut rollouts) = (Vec::new(), Vec::new(), Vec::new());
        for started in all {
            match started {
                Started::Command(device, id) => commands.push((device.clone(), id.clone())),
                Started::Run(id) => runs.push(id.to_string()),
                Started::Rollout(id) => rollouts.push(id.to_string()),
            }
        }
        let commands = self.engine.look(fleet, commands, Duration::ZERO).await?;
        let runs = self.find::<Run>(fleet, Query::Keys(&runs)).await?;
        let rollouts = self.find::<Rollout>(fleet, Query::Keys(&rollouts)).await?;
        let commands = commands.into_iter().flatten().filter(|it| !it.status.state.is_done());
        let runs = runs.into_iter().map(|it| it.value).filter(|it| !it.is_done());
        // One that is paused or halted can still be resumed.
        let rollouts =
            rollouts.into_iter().map(|it| it.value).filter(|it| !it.is_done() || it.due().is_some());
        Ok((commands.map(|it| Started::Command(it.spec.device.clone(), it.id().clone())))
            .chain(runs.map(|it| Started::Run(it.id)))
            .chain(rollouts.map(|it| Started::Rollout(it.id)))
            .collect())
    }
}
