//! A sensitive param reaches the worker and nothing else, even when the device says it back.

use actonce::wire::json::{object_to_wire, value_to_wire};
use serde_json::json;

use crate::harness::{pb::worker_event::Event, *};

const PIN: &str = "s3cret-pin";
const LOCKS: &str = r#"
devices.lock-1 = {}
[types."lock.set_pin"]
side_effect = "desired_state"
sensitive_params = ["pin"]
ack_timeout = "5m"
params_schema = { properties = { pin = { type = "string", maxLength = 10 } } }
"#;

#[tokio::test]
async fn a_sensitive_param_is_in_no_receipt_event_error_state_audit_row_log_span_or_metric() {
    let (database, collector) = (Database::fresh().await, Collector::start());
    let mut serve = actonce(&["serve", "--no-auth", "--database-url", &database.url()]);
    export_to(collector.address, "grpc", serve.env("ACTONCE_LOG", "actonce=trace"));
    let mut server = Server::start_with(serve).await;
    server.apply(LOCKS).await;
    let (caller, mut worker) =
        (Holder::nobody(&server), ScriptedWorker::attach(&server, "w", &["lock-1"]).await);
    let submit = |id: &str, params| {
        let command =
            json!({ "commandId": id, "deviceId": "lock-1", "type": "lock.set_pin", "params": params });
        caller.call("CommandService/SubmitCommand", json!({ "command": command }))
    };
    let mut shown = vec![submit("echoed", json!({ "pin": PIN })).await.ok().to_string()];
    let (attempt, delivery) = worker.delivery().await;
    assert!(format!("{delivery:?}").contains(PIN));
    let echo = pb::Report {
        reason: PIN.into(),
        message: format!("{PIN} is too weak"),
        error_code: format!("E_{PIN}"),
        result: Some(value_to_wire(&json!({ "request": { "code": PIN } }))),
        ..report(&attempt, pb::ReportStatus::Failed)
    };
    worker.tell([Event::Report(echo)]).await;

    submit("observed", json!({ "pin": PIN })).await.ok();
    let after_fence = worker.delivery().await.0.fence;
    let state = json!({ "pin": PIN, "locked": true }).as_object().map(object_to_wire);
    worker
        .update(pb::DeviceUpdate { device_id: "lock-1".into(), state, after_fence, ..Default::default() })
        .await;
    server.wait_for("observed", pb::State::Succeeded).await;

    let everything = json!({ "fromBeginning": true, "allTransitions": true });
    let mut events = caller.events("CommandService/StreamOutcomes", everything).await;
    shown.push(json!(events.until("events", "commandId", "observed").await).to_string());
    for (answer, status) in [
        (submit("long", json!({ "pin": PIN.repeat(2) })).await, 400),
        (submit("wrong", json!({ "pin": [PIN] })).await, 400),
        (submit("string", json!(PIN)).await, 400),
        (submit("echoed", json!({ "pin": PIN, "other": 1 })).await, 409),
        (caller.get("echoed").await, 200),
        (caller.cancel("observed").await, 200),
        (caller.call("CommandService/ListCommands", json!({})).await, 200),
        (caller.call("DeviceService/GetDevice", json!({ "deviceId": "lock-1" })).await, 200),
    ] {
        assert_eq!(answer.status, status, "{}", answer.text);
        shown.push(answer.text);
    }
    shown.push(server.scrape().await);
    for view in ["audit_log", "receipts"] {
        shown.push(database.value(&format!("SELECT string_agg(v::text, '') FROM actonce.{view} v")).await);
    }
    until("spans", async || collector.received.spans.lock().unwrap().iter().any(|it| it.name == "dispatch"))
        .await;
    shown.push(server.terminate().await.says("A command moved").stderr);
    shown.push(format!("{:?}", collector.received.spans.lock().unwrap()));

    assert!(shown.concat().contains("*** is too weak"));
    for text in shown {
        assert!(!text.contains(PIN), "{text}");
    }
}

#[tokio::test]
async fn a_late_report_on_a_pruned_command_cannot_bring_its_secret_back() {
    let database = Database::fresh().await;
    let serve = ["serve", "--no-auth", "--history-retention", "1s", "--database-url", &database.url()];
    let server = Server::start_with(actonce(&serve)).await;
    server.apply(LOCKS).await;
    let mut worker = ScriptedWorker::attach(&server, "w", &["lock-1"]).await;
    server.submit(spec_with("a", "lock-1", "lock.set_pin", json!({ "pin": PIN }))).await.unwrap();
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, pb::ReportStatus::Succeeded).await;
    until("pruning", async || database.count("actonce.bodies").await == 0).await;

    let (reason, message, result) = (PIN.into(), PIN.into(), Some(value_to_wire(&json!(PIN))));
    worker
        .tell([Event::Report(pb::Report {
            reason,
            message,
            result,
            ..report(&attempt, pb::ReportStatus::Failed)
        })])
        .await;
    let disputed =
        eventually("the dispute", async || server.get("a").await.ok().filter(|it| it.needs_review)).await;
    let log: String = database.value("SELECT string_agg(entries, '') FROM actonce.log").await;
    assert!(!format!("{disputed:?}{log}").contains(PIN), "{disputed:?}{log}");
}
