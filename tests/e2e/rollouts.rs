//! Rollouts: a canary first, a bounded number in flight, and never twice on one device.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{pb::ReportStatus::*, *};

/// Devices d000, d001... with the label site=a, of which the worker serves all but the first `absent`.
async fn stage(count: usize, absent: usize) -> (Database, Server, ScriptedWorker) {
    let names: Vec<_> = (0..count).map(|number| format!("d{number:03}")).collect();
    let devices: String = names.iter().map(|name| format!("devices.{name}.labels.site = 'a'\n")).collect();
    let kind = "types.flash = { side_effect = 'irreversible', sensitive_params = ['key'], dispatch_timeout = '5m', \
                ack_timeout = '5m', execution_timeout = '5m' }\ndevices.other.labels.site = 'b'";
    let (database, server) = start(&format!("{kind}\n{devices}")).await;
    let served: Vec<_> = names[absent..].iter().map(String::as_str).collect();
    let worker = ScriptedWorker::attach(&server, "w1", &served).await;
    (database, server, worker)
}

async fn begin(server: &Server, more: &[&str]) -> Output {
    let line = ["rollout", "start", "flash", r#"{"key": "s3cret"}"#, "--label", "site=a", "--id", "o"];
    server.cli(&[&line[..], more].concat()).await
}

async fn answer(worker: &mut ScriptedWorker, device: &str, status: pb::ReportStatus) {
    let (attempt, _) = worker.delivery().await;
    assert_eq!(attempt.device_id, device);
    worker.report(&attempt, status).await;
}

/// The rollout once it is done, which must have this exit code, state and counts.
async fn ended(server: &Server, code: i32, state: &str, counts: Value) {
    let shown = server.cli(&["rollout", "get", "o", "--wait", "80s", "--json"]).await.exits(code);
    let rollout = shown.json();
    assert!(rollout["state"] == state && !shown.stdout.contains("s3cret"), "{rollout}");
    for (verdict, count) in counts.as_object().unwrap() {
        assert_eq!(&rollout["counts"][verdict], count, "{rollout}");
    }
}

#[tokio::test]
async fn a_dry_run_lists_the_devices_and_a_bad_plan_is_refused() {
    let (database, server, _worker) = stage(2, 0).await;
    let shown = begin(&server, &["--dry-run", "--json"]).await.exits(0);
    assert!(shown.json()["device_ids"] == json!(["d000", "d001"]) && !shown.stdout.contains("s3cret"));
    begin(&server, &["--label", "floor=9"]).await.exits(1).says("No device has");
    begin(&server, &["--max-in-flight", "10001"]).await.exits(1).says("max_in_flight");
    server.cli(&["rollout", "start", "flesh", "--label", "site=a"]).await.exits(1).says(r#"mean "flash""#);
    assert_eq!(database.count("actonce.automation").await, 0);
}

#[tokio::test]
async fn every_frozen_target_gets_one_command_though_its_replica_is_killed() {
    let (database, server, mut worker) = stage(600, 0).await;
    let mut first = Server::start(&database.url()).await;
    begin(&first, &["--max-in-flight", "90"]).await.exits(0);
    server.apply("devices.other.labels.site = 'a'").await;
    let mut devices = BTreeSet::new();
    while devices.len() < 600 {
        let mut reports = Vec::new();
        while reports.is_empty() || devices.len() < worker.delivered().len() {
            let (attempt, _) = worker.delivery().await;
            assert!(devices.insert(attempt.device_id.clone()));
            reports.push(pb::worker_event::Event::Report(report(&attempt, Succeeded)));
        }
        assert!(reports.len() <= 90 && (devices.len() == 1 || devices.len() > reports.len()));
        if devices.len() > 200 && first.is_running() {
            first.kill();
        }
        worker.tell(reports).await;
    }
    ended(&server, 0, "finished", json!({ "total": 600, "succeeded": 600 })).await;
    begin(&server, &["--max-in-flight", "90", "--wait", "1s"]).await.exits(0).says("duplicate");
    begin(&server, &[]).await.exits(1).says("another plan");
    assert_eq!(database.count("actonce.commands").await, 600);
    assert_eq!(server.cli(&["rollout", "targets", "o", "--json"]).await.stdout.lines().count(), 600);
}

#[tokio::test]
async fn it_halts_for_a_canary_an_unknown_and_failures_and_a_retry_takes_only_what_did_not_act() {
    let (_database, server, mut worker) = stage(6, 0).await;
    let steer = async |how| server.cli(&["rollout", how, "o"]).await.exits(0);
    begin(&server, &["--max-in-flight", "1", "--max-failures", "1"]).await.exits(0);
    answer(&mut worker, "d000", Rejected).await;
    ended(&server, 1, "halted", json!({ "did_not_act": 1, "unsent": 5 })).await;
    steer("resume").await;
    answer(&mut worker, "d001", Succeeded).await;
    answer(&mut worker, "d002", Unknown).await;
    ended(&server, 3, "halted", json!({ "in_doubt": 1, "unsent": 3 })).await;
    steer("resume").await;
    answer(&mut worker, "d003", Rejected).await;
    answer(&mut worker, "d004", Rejected).await;
    ended(&server, 3, "halted", json!({ "did_not_act": 3, "unsent": 1 })).await;

    server.cli(&["resolve", "actonce/rollout/o/4", "--acted", "--note", "Seen"]).await.exits(0);
    steer("retry").await;
    for device in ["d000", "d004", "d005"] {
        answer(&mut worker, device, Succeeded).await;
    }
    ended(&server, 3, "finished", json!({ "succeeded": 5, "in_doubt": 1 })).await;
    steer("retry").await.says("nothing changed");
    server.cli(&["rollout", "targets", "o", "--verdict", "in_doubt"]).await.says("d002");
    server.cli(&["resolve", "actonce/rollout/o/3", "--acted", "--note", "Seen"]).await.exits(0);
    ended(&server, 0, "finished", json!({ "succeeded": 6 })).await;
    assert_eq!(worker.delivered().len(), 8);
}

#[tokio::test]
async fn an_offline_device_holds_up_nobody_and_gets_its_turn_when_it_returns() {
    let (_database, server, mut worker) = stage(2, 1).await;
    begin(&server, &["--max-in-flight", "1"]).await.exits(0);
    answer(&mut worker, "d001", Succeeded).await;
    let mut returned = ScriptedWorker::attach(&server, "w2", &["d000"]).await;
    answer(&mut returned, "d000", Succeeded).await;
    ended(&server, 0, "finished", json!({ "succeeded": 2 })).await;
}

#[tokio::test]
async fn devices_that_stay_offline_are_given_up_at_the_expiry() {
    let (_database, server, _worker) = stage(2, 2).await;
    begin(&server, &["--ttl", "300ms", "--wait", "80s"]).await.exits(1).says("expired").says("2 not sent");
}

#[tokio::test]
async fn a_pause_withdraws_what_waits_and_lets_what_is_out_finish() {
    let (_database, server, mut worker) = stage(2, 0).await;
    server.cli(&["pause", "--device", "d001"]).await.exits(0);
    begin(&server, &["--canary", "0"]).await.exits(0);
    let (out, _) = worker.delivery().await;
    server.cli(&["rollout", "pause", "o"]).await.exits(0);
    server.wait_for("actonce/rollout/o/2", pb::State::Cancelled).await;
    assert_eq!(server.get(&out.command_id).await.unwrap().reason, "DISPATCHED");
    worker.report(&out, Succeeded).await;
    ended(&server, 4, "paused", json!({ "succeeded": 1, "unsent": 1 })).await;

    server.cli(&["rollout", "resume", "o"]).await.exits(0);
    server.wait_for("actonce/rollout/o/2.2", pb::State::Created).await;
    server.cli(&["rollout", "cancel", "o", "--wait", "80s"]).await.exits(4).says("Cancelled");
    server.wait_for("actonce/rollout/o/2.2", pb::State::Cancelled).await;
    server.cli(&["rollout", "resume", "o"]).await.exits(1).says("was cancelled");
}

#[tokio::test]
async fn a_limited_token_reaches_no_further_through_a_rollout_or_a_routine() {
    let catalog = "types = { t.side_effect = 'action', u.side_effect = 'action' }
        devices = { mine.labels.site = 'a', theirs.labels.site = 'a' }
        routines.own.steps = [{ device = 'mine', type = 't' }]
        routines.wide.steps = [{ device = 'mine', type = 't' }, { device = 'theirs', type = 't' }]
        routines.undo.steps = [{ device = 'mine', type = 't', compensation.type = 'u' }]";
    let (_database, _server, admin) = start_closed(catalog).await;
    let limited =
        admin.create("l", "operator", json!({ "limits": { "deviceIds": ["mine"], "types": ["t"] } })).await;
    let call = async |rpc: &str, request| limited.call(&format!("AutomationService/{rpc}"), request).await;
    let rollout = |kind| json!({ "rolloutId": "o", "plan": { "type": kind, "labels": { "site": "a" } } });
    assert_eq!(call("StartRollout", rollout("u")).await.status, 403);
    assert_eq!(call("StartRollout", rollout("t")).await.ok()["rollout"]["counts"]["total"], 1);
    for (routine, status) in [("wide", 403), ("undo", 403), ("own", 200)] {
        assert_eq!(call("StartRun", json!({ "runId": "r", "routine": routine })).await.status, status);
    }
    call("GetRun", json!({ "runId": "r" })).await.ok();
}
