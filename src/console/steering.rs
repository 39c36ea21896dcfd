//! What an operator does to a run, a rollout or a schedule.

use axum::body::Bytes;

use super::{
    Visit,
    actions::Answer,
    query::{Fields, malformed, word},
};
use crate::{auth::Permission, model::check_name};

/// Cancels or resumes a run.
pub async fn run(visit: Visit, form: Bytes) -> Answer {
    let (form, automation, who) = (Fields::parse(&form), &visit.console.automation, &visit.who);
    let resumes = form.text("do") == "resume";
    who.may(if resumes { Permission::Operate } else { Permission::Send })?;
    let id = form.text("id").parse()?;
    let answered = match form.text("do") {
        "resume" => automation.resume_run(&who.fleet, &who.reach, &id).await?,
        "cancel" => automation.cancel_run(&who.fleet, &who.reach, &id, false).await?,
        _ => return Err(malformed("Choose resume or cancel.").into()),
    };
    Ok(format!("The run {id} is {}. {}", answered.value.state, answered.value.message))
}

pub async fn rollout(visit: Visit, form: Bytes) -> Answer {
    let (form, who) = (Fields::parse(&form), &visit.who);
    who.may(Permission::Operate)?;
    let (id, steering) = (form.text("id").parse()?, word("steering", form.text("do"))?);
    let rollout = visit.console.automation.steer_rollout(&who.fleet, &who.reach, &id, steering).await?.value;
    Ok(format!("The rollout {id} is {}.", rollout.state))
}

/// Pauses, resumes or triggers a schedule. It acts with no token's limits, so a limited token may not.
pub async fn schedule(visit: Visit, form: Bytes) -> Answer {
    let (form, automation, who) = (Fields::parse(&form), &visit.console.automation, &visit.who);
    who.may_in_whole_fleet(Permission::Operate)?;
    let name = form.text("id").parse()?;
    match form.text("do") {
        "trigger" => {
            check_name("trigger", form.text("trigger"))?;
            let slot =
                automation.trigger_schedule(&who.fleet, &name, form.text("trigger"), &who.actor).await?;
            let repeat = if slot.duplicate {
                " That was the earlier click. Reload the page to fire it again."
            } else {
                ""
            };
            Ok(format!("The schedule {name}: {}. {}{repeat}", slot.value.result, slot.value.message))
        }
        change @ ("pause" | "resume") => {
            automation.set_schedule_paused(&who.fleet, &name, change == "pause").await?;
            Ok(format!("The schedule {name} is {change}d."))
        }
        _ => Err(malformed("Choose pause, resume or trigger.").into()),
    }
}
