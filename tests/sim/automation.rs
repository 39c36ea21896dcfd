//! Routines, schedules and a rollout. Each command's params name the step or slot that it is for, so a
//! repeat shows even under another ID.

use std::{sync::Arc, time::Duration};

use actonce::model::{
    Actor,
    automation::{RolloutPlan, Source},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    checker::{History, Rule, Violation},
    replica::Replica,
    world::World,
};

/// Each schedule has one slot in a run, two or three seconds after its start.
pub const CATALOG: &str = r#"
[routines.sequence]
inputs = { first = {}, second = {}, third = {} }
steps = [
  { device = "tv", type = "unlock", params = { purpose = "${first}" } },
  { device = "tv", type = "pulse", params = { purpose = "${second}" } },
  { device = "tv", type = "unlock", params = { purpose = "${third}" } },
]

[schedules.command]
cron = "0 1 0 1 1 *"
command = { device = "tv", type = "pulse", params = { purpose = "slot" } }

[schedules.routine]
at = "2030-01-01T00:01:01Z"
routine = "sequence"
inputs = { first = "scheduled 1", second = "scheduled 2", third = "scheduled 3" }
"#;

/// Every run has ended, and no step acted before the one in front of it had finished acting.
pub fn check(world: &World, history: &History) -> Vec<Violation> {
    let violation = |rule, subject: &str, detail: &str| Violation {
        rule,
        subject: subject.into(),
        detail: detail.into(),
    };
    let mut violations = Vec::new();
    if world.database.run(|tables| tables.fleet(&world.fleet).has_runs_due()) {
        violations.push(violation(Rule::Settled, "A run or rollout", "has not ended"));
    }
    for (run, step) in [("scheduled", 2), ("scheduled", 3), ("asked", 2), ("asked", 3)] {
        let action = |step| history.actions.iter().find(|it| it.purpose == Some(format!("tv: {run} {step}")));
        if let Some(next) = action(step)
            && action(step - 1).is_none_or(|before| before.ended > next.began)
        {
            violations.push(violation(
                Rule::LaneOrder,
                &next.command,
                "acted before the step in front of it",
            ));
        }
    }
    violations
}

fn source() -> Source {
    let (correlation_id, trace, reach) = Default::default();
    Source { actor: Actor::trusted("caller"), correlation_id, trace, reach }
}

/// Asks one replica after another, until one has answered or it has asked a few.
async fn insist<F: Future<Output = bool>>(world: &World, ask: impl Fn(Arc<Replica>) -> F) {
    for _ in 0..4 {
        let replica = world.pick(&world.state().replicas);
        if let Some(replica) = replica
            && replica.process.host(ask(replica.clone())).await == Some(true)
        {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

pub async fn start_run(world: Arc<World>) {
    let inputs = json!({ "first": "asked 1", "second": "asked 2", "third": "asked 3" });
    let (fleet, inputs) = (&world.fleet, inputs.as_object().unwrap());
    let (id, routine) = (&"asked".parse().unwrap(), &"sequence".parse().unwrap());
    insist(&world, |replica| async move {
        replica.home.automation.start_run(fleet, id, routine, inputs, &source()).await.is_ok()
    })
    .await;
    if world.percent(20) {
        sleep(world.millis(0..=300)).await;
        insist(&world, |replica| async move {
            replica.home.automation.cancel_run(fleet, &Default::default(), id, false).await.is_ok()
        })
        .await;
    }
}

pub async fn start_rollout(world: Arc<World>) {
    let plan = &RolloutPlan {
        type_name: "unlock".parse().unwrap(),
        params: json!({ "purpose": "rollout" }).as_object().unwrap().clone(),
        labels: [("in_use".into(), "true".into())].into(),
        canary: 1,
        rate: None,
        max_in_flight: 2,
        max_failures: None,
        continue_on_unknown: true,
        ttl: Some(Duration::from_secs(2)),
    };
    let (fleet, id) = (&world.fleet, &"rollout".parse().unwrap());
    insist(&world, |replica| async move {
        replica.home.automation.start_rollout(fleet, id, plan, &source()).await.is_ok()
    })
    .await;
}
