//! Runs, rollouts and schedules. Automation has hidden their sensitive values before they get here.

use super::{receipt::text, request};
use crate::{
    model::{
        CommandId, Refusal, RunId,
        automation::{
            Errand, Place, Rollout, RolloutPlan, Run, RunStep, ScheduleView, Slot, Started, Target, Verdict,
        },
        catalog::{Overlap, Task, Timing},
        check_labels, check_name, limits,
    },
    wire::{
        json::object_to_wire,
        pb::{self, schedule::Task as WireTask},
        time::{duration_field, duration_to_wire},
    },
};

/// The ID that a caller has chosen for a new run or rollout.
pub fn new_id(field: &str, text: &str) -> Result<RunId, Refusal> {
    check_name(field, text)?;
    request::check_not_reserved(text).map(|()| RunId::trusted(text))
}

pub fn plan(wire: Option<pb::RolloutPlan>) -> Result<RolloutPlan, Refusal> {
    let wire = wire.ok_or_else(|| request::missing("plan"))?;
    check_labels(&wire.labels)?;
    Ok(RolloutPlan {
        type_name: wire.r#type.parse()?,
        params: request::params(wire.params, 0)?,
        labels: wire.labels,
        canary: wire.canary.unwrap_or(RolloutPlan::DEFAULT_CANARY),
        rate: Some(wire.rate).filter(|rate| *rate != 0.0),
        max_in_flight: Some(wire.max_in_flight)
            .filter(|most| *most != 0)
            .unwrap_or(RolloutPlan::DEFAULT_IN_FLIGHT),
        max_failures: wire.max_failures,
        continue_on_unknown: wire.continue_on_unknown,
        ttl: duration_field("ttl", wire.ttl, limits::DURATION)?,
    })
}

fn plan_to_wire(plan: &RolloutPlan) -> pb::RolloutPlan {
    pb::RolloutPlan {
        r#type: plan.type_name.to_string(),
        params: Some(object_to_wire(&plan.params)),
        labels: plan.labels.clone(),
        canary: Some(plan.canary),
        rate: plan.rate.unwrap_or_default(),
        max_in_flight: plan.max_in_flight,
        max_failures: plan.max_failures,
        continue_on_unknown: plan.continue_on_unknown,
        ttl: plan.ttl.map(duration_to_wire),
    }
}

fn errand(errand: &Errand, id: &CommandId, verdict: Verdict) -> pb::Errand {
    let outcome = errand.outcome.as_ref();
    pb::Errand {
        device_id: errand.device.to_string(),
        verdict: verdict.into(),
        command_id: text(&errand.expire_time.map(|_| id)),
        state: outcome.map_or(0, |it| it.state.into()),
        effect: outcome.map_or(0, |it| it.effect.into()),
        reason: text(&outcome.map(|it| &it.reason)),
        message: text(&outcome.map(|it| it.text())),
        late: outcome.is_some_and(|it| it.late),
    }
}

pub fn target(target: &Target) -> pb::Errand {
    errand(&target.errand, &target.command_id, target.errand.verdict())
}

pub fn run(run: &Run) -> pb::Run {
    let step = |(index, step): (usize, &RunStep)| {
        let at = |place, owed, verdict| errand(owed, &run.command_id(place, owed), verdict);
        let compensation = step.compensation.as_ref();
        pb::RunStep {
            r#type: step.action.type_name.to_string(),
            params: Some(object_to_wire(&step.action.params)),
            confirm: Some(object_to_wire(&step.confirm)),
            errand: Some(at(Place::Step(index), &step.action.errand, step.verdict())),
            compensation_type: text(&compensation.map(|it| &it.type_name)),
            compensation: compensation
                .map(|it| at(Place::Compensation(index), &it.errand, it.errand.verdict())),
        }
    };
    pb::Run {
        run_id: run.id.to_string(),
        routine: run.routine.to_string(),
        state: run.state.into(),
        verdict: run.verdict().into(),
        done: run.is_done(),
        message: run.message.clone(),
        inputs: Some(object_to_wire(&run.inputs)),
        steps: run.steps.iter().enumerate().map(step).collect(),
        cancel_requested: run.cancel_requested,
        actor: run.source.actor.to_string(),
        correlation_id: run.source.correlation_id.to_string(),
        traceparent: run.source.trace.traceparent.clone(),
        create_time: Some(run.create_time.into()),
        update_time: Some(run.update_time.into()),
    }
}

pub fn rollout(rollout: &Rollout) -> pb::Rollout {
    let counts = pb::RolloutCounts {
        total: rollout.total,
        unsent: rollout.count(Verdict::Unsent),
        live: rollout.count(Verdict::Live),
        succeeded: rollout.count(Verdict::Succeeded),
        did_not_act: rollout.count(Verdict::DidNotAct),
        failed_after_acting: rollout.count(Verdict::FailedAfterActing),
        in_doubt: rollout.count(Verdict::InDoubt),
        outcomes: rollout.outcomes.iter().map(|(state, count)| (state.to_string(), *count)).collect(),
    };
    pb::Rollout {
        rollout_id: rollout.id.to_string(),
        plan: Some(plan_to_wire(&rollout.plan)),
        state: rollout.state.into(),
        verdict: rollout.verdict().into(),
        done: rollout.is_done(),
        message: rollout.message.clone(),
        counts: Some(counts),
        actor: rollout.source.actor.to_string(),
        correlation_id: rollout.source.correlation_id.to_string(),
        traceparent: rollout.source.trace.traceparent.clone(),
        create_time: Some(rollout.create_time.into()),
        update_time: Some(rollout.update_time.into()),
        expire_time: Some(rollout.expire_time.into()),
    }
}

pub fn schedule(view: &ScheduleView) -> pb::Schedule {
    let (cron, timezone, at) = match view.schedule.timing.clone() {
        Timing::Cron { expression, zone } => (expression, zone, None),
        Timing::Once(time) => (String::new(), String::new(), Some(time.into())),
    };
    let task = match &view.schedule.task {
        Task::Command(device, call) => WireTask::Command(pb::ScheduledCommand {
            device_id: device.to_string(),
            r#type: call.type_name.to_string(),
            params: Some(object_to_wire(&call.params)),
        }),
        Task::Run(routine, inputs) => WireTask::Run(pb::ScheduledRun {
            routine: routine.to_string(),
            inputs: Some(object_to_wire(inputs)),
        }),
        Task::Rollout(plan) => WireTask::Rollout(plan_to_wire(plan)),
    };
    pb::Schedule {
        name: view.name.to_string(),
        cron,
        timezone,
        at,
        task: Some(task),
        grace: Some(duration_to_wire(view.schedule.grace)),
        allows_overlap: view.schedule.overlap == Overlap::Allow,
        paused: view.paused,
        next_times: view.next_times.iter().map(|time| (*time).into()).collect(),
        last_slot: view.last_slot.as_ref().map(slot),
    }
}

pub fn slot(slot: &Slot) -> pb::Slot {
    let mut wire = pb::Slot {
        time: Some(slot.time.into()),
        result: slot.result.into(),
        message: slot.message.clone(),
        count: slot.count,
        triggered_by: text(&slot.triggered_by),
        ..Default::default()
    };
    match &slot.started {
        Some(Started::Command(_, id)) => wire.command_id = id.to_string(),
        Some(Started::Run(id)) => wire.run_id = id.to_string(),
        Some(Started::Rollout(id)) => wire.rollout_id = id.to_string(),
        None => {}
    }
    wire
}
