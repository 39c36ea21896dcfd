//! Routine runs, schedules and rollouts. Their params and inputs are not shown here.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use strum::VariantArray;
use uuid::Uuid;

use super::{ROWS, Shown};
use crate::{
    automation::{Bookmark, Listed},
    console::{Visit, query::word, rows},
    model::{
        CommandId, Refusal,
        automation::{Errand, Place, Rollout, Run, ScheduleView, Verdict},
        catalog::Task,
    },
    wire::service::request::malformed_page_token,
};

pub async fn runs(visit: &Visit) -> Shown {
    let (fleet, routine) = (&visit.who.fleet, visit.query.name("routine")?);
    let listed =
        visit.console.automation.runs(fleet, routine.as_ref(), bookmark(visit)?.as_ref(), ROWS).await?;
    let routines = visit.console.engine.settings(fleet).await?.catalog.routines;
    Ok(json!({
        "routines": Vec::from_iter(routines.keys().take(ROWS)),
        "runs": Vec::from_iter(listed.items.iter().map(run_row)),
        "paging": paging(visit, &listed),
    }))
}

pub async fn run(visit: &Visit) -> Shown {
    let (who, id) = (&visit.who, visit.query.text("id").parse()?);
    let run = visit.console.automation.run(&who.fleet, &who.reach, &id, Duration::ZERO).await?;
    let steps = run.actions().map(|(place, action)| {
        let (name, verdict) = match place {
            Place::Step(index) => ((index + 1).to_string(), run.steps[index].verdict()),
            Place::Compensation(index) => (format!("undo {}", index + 1), action.errand.verdict()),
        };
        let mut row = errand(&run.command_id(place, &action.errand), &action.errand);
        (row["name"], row["type"], row["verdict"]) = (json!(name), json!(action.type_name), json!(verdict));
        row
    });
    Ok(
        json!({ "run": run_row(&run), "steps": Vec::from_iter(steps), "correlation": run.source.correlation_id }),
    )
}

fn run_row(run: &Run) -> Value {
    json!({
        "id": run.id,
        "routine": run.routine,
        "state": run.state,
        "verdict": run.verdict(),
        "message": run.message,
        "actor": run.source.actor,
        "created": run.create_time,
        "steps": run.steps.len(),
        "confirmed": run.steps.iter().filter(|step| step.verdict() == Verdict::Succeeded).count(),
    })
}

fn errand(id: &CommandId, errand: &Errand) -> Value {
    json!({
        "command": (errand.verdict() != Verdict::Unsent).then_some(id),
        "device": errand.device,
        "verdict": errand.verdict(),
        "message": errand.outcome.as_ref().map_or(String::new(), |outcome| rows::brief(outcome.text())),
    })
}

pub async fn schedules(visit: &Visit) -> Shown {
    let listed =
        visit.console.automation.schedules(&visit.who.fleet, visit.query.text("after"), ROWS).await?;
    Ok(json!({
        "schedules": Vec::from_iter(listed.items.iter().map(schedule_row)),
        "paging": visit.paging(listed.next.as_deref().unwrap_or_default()),
    }))
}

pub async fn schedule(visit: &Visit) -> Shown {
    let (name, before) = (visit.query.text("name").parse()?, bookmark(visit)?);
    let (view, history) =
        visit.console.automation.schedule(&visit.who.fleet, &name, before.as_ref(), ROWS).await?;
    Ok(json!({
        "schedule": schedule_row(&view),
        "history": history.items,
        // The page keeps its first, so a repeated click is the same trigger.
        "trigger": Uuid::new_v4().to_string(),
        "paging": paging(visit, &history),
    }))
}

fn schedule_row(view: &ScheduleView) -> Value {
    let task = match &view.schedule.task {
        Task::Command(device, call) => format!("{} to {device}", call.type_name),
        Task::Run(routine, _) => format!("the routine {routine}"),
        Task::Rollout(plan) => format!("a rollout of {}", plan.type_name),
    };
    json!({
        "name": view.name,
        "timing": view.schedule.timing,
        "task": task,
        "paused": view.paused,
        "next": view.next_times,
        "last": view.last_slot,
    })
}

pub async fn rollouts(visit: &Visit) -> Shown {
    let listed = visit.console.automation.rollouts(&visit.who.fleet, bookmark(visit)?.as_ref(), ROWS).await?;
    Ok(
        json!({ "rollouts": Vec::from_iter(listed.items.iter().map(rollout_row)), "paging": paging(visit, &listed) }),
    )
}

pub async fn rollout(visit: &Visit) -> Shown {
    let (automation, who, query) = (&visit.console.automation, &visit.who, &visit.query);
    let verdicts =
        query.all("verdict").iter().map(|it| word("verdict", it)).collect::<Result<BTreeSet<_>, _>>()?;
    let from =
        query.all("after").first().map_or(Ok(0), |it| it.parse()).map_err(|_| malformed_page_token())?;
    let rollout =
        automation.rollout(&who.fleet, &who.reach, &query.text("id").parse()?, Duration::ZERO).await?;
    let targets = automation.rollout_targets(&who.fleet, &rollout, &verdicts, from, ROWS).await?;
    Ok(json!({
        "rollout": rollout_row(&rollout),
        "targets": Vec::from_iter(targets.items.iter().map(|it| errand(&it.command_id, &it.errand))),
        "paging": visit.paging(&targets.next.map(|next| next.to_string()).unwrap_or_default()),
    }))
}

fn rollout_row(rollout: &Rollout) -> Value {
    json!({
        "id": rollout.id,
        "type": rollout.plan.type_name,
        "labels": rollout.plan.labels,
        "state": rollout.state,
        "verdict": rollout.verdict(),
        "message": rollout.message,
        "actor": rollout.source.actor,
        "created": rollout.create_time,
        "total": rollout.total,
        "counts": Value::from_iter(Verdict::VARIANTS.iter().map(|it| json!([it, rollout.count(*it)]))),
        "succeeded": rollout.count(Verdict::Succeeded),
        "without_effect": rollout.count(Verdict::DidNotAct) + rollout.count(Verdict::Unsent),
    })
}

fn bookmark(visit: &Visit) -> Result<Option<Bookmark>, Refusal> {
    visit
        .query
        .all("after")
        .first()
        .map(|it| Bookmark::from_token(it).ok_or_else(malformed_page_token))
        .transpose()
}

fn paging<T>(visit: &Visit, listed: &Listed<T>) -> Value {
    visit.paging(&listed.next.as_ref().map(Bookmark::token).unwrap_or_default())
}
