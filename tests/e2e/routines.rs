//! Routines: each step goes out once, and only after the one before it is confirmed.

use actonce::wire::json::object_to_wire;
use serde_json::{Value, json};

use crate::harness::{pb::ReportStatus::*, *};

const ROUTINES: &str = r#"
types."ir.key" = { side_effect = "action", completion = "handed_off" }
types."door.code" = { side_effect = "action", sensitive_params = ["pin"], compensation = "door.unlock" }
devices.tv = {}

[routines]
three.steps = [
  { device = "door-1", type = "door.unlock" },
  { device = "lamp-1", type = "card.charge" },
  { device = "door-1", type = "door.unlock" },
]
undo.steps = [
  { device = "door-1", type = "door.code", compensation = {} },
  { device = "lamp-1", type = "door.unlock", compensation = { type = "card.charge" } },
  { device = "door-1", type = "door.unlock", compensation = { type = "card.charge" } },
]
remote.steps = [
  { device = "door-1", type = "ir.key", accept_handoff = true },
  { device = "door-1", type = "ir.key", confirm = { app = "films" }, within = "5m" },
  { device = "door-1", type = "ir.key" },
  { device = "door-1", type = "door.unlock" },
]
hasty.steps = [
  { device = "door-1", type = "door.unlock", confirm = { open = true }, within = "50ms" },
  { device = "door-1", type = "door.unlock" },
]
enter.inputs = { door = { default = "door-1" }, pin = {} }
enter.steps = [{ device = "${door}", type = "door.code", params = { pin = "${pin}", fixed = 5 } }]
"#;

async fn stage() -> (Database, Server, ScriptedWorker) {
    let (database, server) = start(CATALOG).await;
    server.apply(ROUTINES).await;
    let worker = ScriptedWorker::attach(&server, "w1", &["door-1", "lamp-1"]).await;
    (database, server, worker)
}

async fn begin(server: &Server, routine: &str) {
    server.cli(&["run", routine, "--id", "r", "--wait", "0s"]).await.exits(3);
}

/// Answers the next delivery, which must be this one of the run.
async fn answer(worker: &mut ScriptedWorker, place: &str, status: pb::ReportStatus) -> pb::Attempt {
    let (attempt, _) = worker.delivery().await;
    assert_eq!(attempt.command_id, format!("actonce/run/r/{place}"));
    worker.report(&attempt, status).await;
    attempt
}

/// The run once it is done, which must have these verdicts.
async fn ended(server: &Server, state: &str, verdicts: &str) -> Value {
    let run = server.cli(&["runs", "get", "r", "--wait", "80s", "--json"]).await.exits(0).json();
    let steps =
        run["steps"].as_array().unwrap().iter().map(|step| step["errand"]["verdict"].as_str().unwrap());
    assert_eq!(
        (run["state"].as_str().unwrap(), &*steps.collect::<Vec<_>>().join(" ")),
        (state, verdicts),
        "{run}"
    );
    run
}

#[tokio::test]
async fn a_copy_gets_the_saved_run_and_no_secret_is_shown() {
    let (_database, server, mut worker) = stage().await;
    let id = "i".repeat(128);
    let line = ["run", "enter", r#"{"pin": "s3cret"}"#, "--id", &id, "--json"];
    let device = async {
        let (attempt, delivery) = worker.delivery().await;
        assert!(format!("{attempt:?}{delivery:?}").contains("s3cret"));
        worker.report(&attempt, Succeeded).await;
    };
    let first = tokio::join!(server.cli(&line), device).0.exits(0);
    server.apply("routines.enter.remove = true").await;
    let copy = server.cli(&line).await.exits(0);
    assert_eq!((&first.json()["duplicate"], &copy.json()["duplicate"]), (&json!(false), &json!(true)));
    assert_eq!(copy.json()["steps"][0]["params"], json!({ "pin": "[sensitive]", "fixed": 5 }));
    for shown in [first, copy, server.cli(&["runs", "--json"]).await.says("[sensitive]")] {
        assert!(!shown.stdout.contains("s3cret"), "{shown:?}");
    }
    server.cli(&["run", "three", "--id", &id]).await.exits(1).says("different run");
    assert_eq!(worker.delivered().len(), 1);
}

#[tokio::test]
async fn a_bad_start_is_refused_by_name_and_stores_nothing() {
    let (database, server, _worker) = stage().await;
    for (line, cause) in [
        (&["run", "thre"][..], r#"Did you mean "three""#),
        (&["run", "enter"], r#"input "pin" has no value"#),
        (&["run", "enter", r#"{"pin": 1, "dor": "x"}"#], r#"Did you mean "door""#),
        (&["run", "enter", r#"{"pin": 1, "door": "door-9"}"#], "door-9"),
        (&["run", "three", "--id", "actonce/x"], "the server's own"),
        (&["cancel", "actonce/run/r/1"], "the server's own"),
    ] {
        server.cli(line).await.exits(1).says(cause);
    }
    assert_eq!(database.count("actonce.automation").await + database.count("actonce.commands").await, 0);
}

#[tokio::test]
async fn a_late_success_restarts_nothing_and_a_resumed_run_keeps_its_definition() {
    let (_database, server, mut worker) = stage().await;
    begin(&server, "three").await;
    answer(&mut worker, "1", Succeeded).await;
    let unsure = answer(&mut worker, "2", Unknown).await;
    ended(&server, "stopped", "succeeded in_doubt unsent").await;
    server.cli(&["run", "three", "--id", "r"]).await.exits(3).says("may have acted").says("never sent");
    server.cli(&["runs", "resume", "r"]).await.exits(1).says("rule on actonce/run/r/2");

    worker.report(&unsure, Succeeded).await;
    let run = ended(&server, "stopped", "succeeded succeeded unsent").await;
    assert_eq!(run["steps"][1]["errand"]["late"], true);
    server.apply(r#"routines.three.steps = [{ device = "tv", type = "meter.read" }]"#).await;
    tokio::join!(server.cli(&["runs", "resume", "r"]), answer(&mut worker, "3", Succeeded)).0.exits(0);
    for id in worker.delivered() {
        let command = server.get(&id).await.unwrap();
        assert_eq!(
            (json!(command.correlation_id), json!(command.traceparent)),
            (run["correlation_id"].clone(), run["traceparent"].clone())
        );
    }
}

#[tokio::test]
async fn a_step_that_is_ruled_not_to_have_acted_is_sent_again_under_a_new_id() {
    let (_database, server, mut worker) = stage().await;
    begin(&server, "three").await;
    answer(&mut worker, "1", Succeeded).await;
    answer(&mut worker, "2", Unknown).await;
    ended(&server, "stopped", "succeeded in_doubt unsent").await;
    server.cli(&["resolve", "actonce/run/r/2", "--did-not-act", "--note", "Seen"]).await.exits(0);
    server.cli(&["runs", "resume", "r", "--wait", "0s"]).await.exits(3);
    answer(&mut worker, "2.2", Succeeded).await;
    answer(&mut worker, "3", Succeeded).await;
    ended(&server, "succeeded", "succeeded succeeded succeeded").await;
}

#[tokio::test]
async fn a_hand_off_confirms_a_step_only_if_it_says_so_or_the_state_is_read_afterwards() {
    let (_database, server, mut worker) = stage().await;
    begin(&server, "remote").await;
    for place in 1..=3 {
        let (attempt, _) = worker.delivery().await;
        let handed_off = pb::Report { evidence: pb::Evidence::Worker.into(), ..report(&attempt, Succeeded) };
        worker.tell([pb::worker_event::Event::Report(handed_off)]).await;
        if place == 2 {
            let state = Some(object_to_wire(json!({ "app": "films" }).as_object().unwrap()));
            let shown = pb::DeviceUpdate { device_id: "door-1".into(), state, ..Default::default() };
            worker.update(pb::DeviceUpdate { after_fence: attempt.fence - 1, ..shown.clone() }).await;
            server.cli(&["runs", "get", "r", "--wait", "600ms"]).await.says("Still running");
            assert_eq!(worker.delivered().len(), 2);
            worker.update(pb::DeviceUpdate { after_fence: attempt.fence, ..shown }).await;
        }
    }
    ended(&server, "stopped", "succeeded succeeded in_doubt unsent").await;
}

#[tokio::test]
async fn a_state_that_is_not_shown_in_time_stops_the_run() {
    let (_database, server, mut worker) = stage().await;
    tokio::join!(server.cli(&["run", "hasty", "--id", "r"]), answer(&mut worker, "1", Succeeded))
        .0
        .exits(3)
        .says("within 50ms");
    ended(&server, "stopped", "in_doubt unsent").await;
}

#[tokio::test]
async fn a_plain_failure_compensates_what_acted_last_first() {
    let (_database, server, mut worker) = stage().await;
    begin(&server, "undo").await;
    for (place, status) in
        [("1", Succeeded), ("2", Succeeded), ("3", Rejected), ("undo-2", Succeeded), ("undo-1", Succeeded)]
    {
        answer(&mut worker, place, status).await;
    }
    ended(&server, "stopped", "succeeded succeeded did_not_act").await;
    server.cli(&["run", "undo", "--id", "r"]).await.exits(4);
    server.cli(&["runs", "resume", "r"]).await.exits(1).says("compensated");
}

#[tokio::test]
async fn doubt_compensates_nothing_until_a_person_asks_and_then_only_confirmed_effects() {
    let (_database, server, mut worker) = stage().await;
    server.apply("overrides = [{ match = { device = 'lamp-1' }, set = { retry = 'never' } }]").await;
    begin(&server, "undo").await;
    answer(&mut worker, "1", Succeeded).await;
    answer(&mut worker, "2", Unknown).await;
    ended(&server, "stopped", "succeeded in_doubt unsent").await;
    assert_eq!(worker.delivered().len(), 2);
    server.cli(&["runs", "cancel", "r", "--compensate"]).await.exits(0);
    answer(&mut worker, "undo-1", Succeeded).await;
    ended(&server, "cancelled", "succeeded in_doubt unsent").await;
    assert_eq!(worker.delivered().len(), 3);
}

/// Like a box with no battery after a reboot. The library that does it is Linux's.
fn set_wall_clock_back(command: &mut std::process::Command) {
    if cfg!(target_os = "linux") {
        let shown = program("faketime", &["-m", "now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
        command.env("LD_PRELOAD", String::from_utf8(shown).unwrap().trim());
        command.envs([("FAKETIME", "@2001-06-01 00:00:00"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    }
}

#[tokio::test]
async fn the_retention_deletes_a_run_only_once_a_copy_of_it_need_not_be_known() {
    let (database, server, mut worker) = stage().await;
    for (id, days) in [("old", 31), ("recent", 29)] {
        let line = ["run", "enter", r#"{"pin": 1}"#, "--id", id];
        let device = async {
            let (attempt, _) = worker.delivery().await;
            worker.report(&attempt, Succeeded).await;
        };
        tokio::join!(server.cli(&line), device).0.exits(0);
        let age =
            format!("update actonce.automation set time = now() - interval '{days} days' where key = '{id}'");
        database.execute(&age).await;
    }
    let serve = ["serve", "--no-auth", "--history-retention", "1h", "--database-url", &database.url()];
    let _pruning = Server::start_with(actonce(&serve)).await;
    until("the old run to go", async || database.count("actonce.automation").await == 1).await;
    server.cli(&["runs", "get", "old"]).await.exits(1);
    server.cli(&["runs", "get", "recent"]).await.exits(0);
}

#[tokio::test]
async fn a_killed_replica_and_a_restarted_worker_repeat_no_step() {
    let (_database, mut server) = start(CATALOG).await;
    server.apply(ROUTINES).await;
    let devices = ["door-1", "lamp-1"];
    let mut worker = ExecWorker::spawn(&server.url(), "w1", &devices, set_wall_clock_back);
    server.wait_for_worker("w1", &devices).await;
    if cfg!(target_os = "linux") {
        worker.wait_for_line("2001-").await;
    }
    worker.end_with(r#"step=$(wc -l <runs); while [ ! -e go$step ]; do sleep 0.02; done"#);
    begin(&server, "three").await;
    for step in 1..=3 {
        worker.wait_for_runs(step).await;
        server.kill();
        std::fs::write(worker.path(&format!("go{step}")), "").unwrap();
        // It journals the outcome as it drains, and no replica hears of it until both are back.
        worker.terminate().await;
        worker.respawn();
        server.restart().await;
    }
    ended(&server, "succeeded", "succeeded succeeded succeeded").await;
    assert_eq!(worker.runs(), ["actonce/run/r/1", "actonce/run/r/2", "actonce/run/r/3"]);
}

#[tokio::test]
async fn another_replica_carries_on_and_a_frozen_one_sends_nothing_after_a_cancel() {
    let (database, server, mut worker) = stage().await;
    let mut first = Server::start(&database.url()).await;
    begin(&first, "three").await;
    let (attempt, _) = worker.delivery().await;
    first.freeze();
    worker.report(&attempt, Succeeded).await;
    let (attempt, _) = worker.delivery().await;
    server.cli(&["runs", "cancel", "r"]).await.exits(0).says("already out");
    worker.report(&attempt, Succeeded).await;
    ended(&server, "cancelled", "succeeded succeeded unsent").await;
    first.thaw();
    ended(&first, "cancelled", "succeeded succeeded unsent").await;
    first.terminate().await;
    assert_eq!(database.count("actonce.commands").await, 2);
}

#[tokio::test]
async fn a_step_whose_turn_passed_in_an_outage_is_never_sent() {
    let (database, mut server, mut worker) = stage().await;
    server
        .apply("overrides = [{ match = { device = 'lamp-1' }, set = { dispatch_timeout = '200ms' } }]")
        .await;
    let mut first = Server::start(&database.url()).await;
    begin(&first, "three").await;
    let (attempt, _) = worker.delivery().await;
    server.freeze();
    first.kill();
    database.execute("update actonce.automation set due = null").await;
    server.thaw();
    worker.report(&attempt, Succeeded).await;
    // The lease of a replica whose clock was an hour ahead.
    database
        .execute("select pg_sleep(0.3); update actonce.automation set due = now() + interval '1 hour'")
        .await;
    ended(&server, "stopped", "succeeded did_not_act unsent").await;
    assert_eq!(worker.delivered().len(), 1);
}
