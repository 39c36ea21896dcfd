//! Limits and malformed requests: each is refused by name, and stores nothing.

use actonce::model::limits;
use pb::{CommandSpec, command_spec::Expiration};
use prost_types::{Duration, Timestamp};
use serde_json::json;

use crate::harness::*;

const WITH_SCHEMA: &str = r#"
[types."pump.dose"]
side_effect = "action"
params_schema = { required = ["millilitres"] }
"#;

fn changed(change: impl FnOnce(&mut CommandSpec)) -> CommandSpec {
    let mut command = spec("a", "door-1", "door.unlock");
    change(&mut command);
    command
}

fn nested(levels: usize) -> CommandSpec {
    spec_with("a", "door-1", "door.unlock", (0..levels).fold(json!(1), |inner, _| json!({ "in": inner })))
}

fn labels(count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(|index| (format!("{index:k>128}"), "é".repeat(limits::NAME_CHARACTERS)))
}

/// Each with its reason, and a word of its message.
fn bad_commands() -> Vec<(CommandSpec, &'static str, &'static str)> {
    let long = || "x".repeat(limits::NAME_CHARACTERS + 1);
    let ttl = |seconds| changed(|it| it.expiration = Some(Expiration::Ttl(Duration { seconds, nanos: 0 })));
    let time = |seconds, nanos| Timestamp { seconds, nanos };
    vec![
        (changed(|it| it.command_id.clear()), "MISSING_FIELD", "command_id"),
        (changed(|it| it.device_id.clear()), "MISSING_FIELD", "device_id"),
        (changed(|it| it.r#type.clear()), "MISSING_FIELD", "type"),
        (changed(|it| it.command_id = long()), "FIELD_TOO_LONG", "128"),
        (changed(|it| it.intent_key = long()), "FIELD_TOO_LONG", "intent_key"),
        (changed(|it| it.correlation_id = long()), "FIELD_TOO_LONG", "correlation_id"),
        (changed(|it| it.command_id = "a\0b".into()), "MALFORMED_FIELD", "ASCII"),
        (changed(|it| it.command_id = "actonce/a".into()), "RESERVED_ID", "actonce/"),
        (changed(|it| it.labels.extend(labels(limits::LABELS + 1))), "TOO_MANY_LABELS", "32"),
        (changed(|it| it.labels.extend([("room".into(), "a\0".into())])), "MALFORMED_FIELD", "room"),
        (changed(|it| it.payload = vec![0; limits::BODY_BYTES + 1].into()), "BODY_TOO_LARGE", "262144"),
        (changed(|it| it.version = -1), "MALFORMED_FIELD", "version"),
        (changed(|it| it.start_time = Some(time(0, -1))), "MALFORMED_FIELD", "start_time"),
        (changed(|it| it.start_time = Some(time(i64::MAX, 0))), "MALFORMED_FIELD", "start_time"),
        (changed(|it| it.expiration = Some(Expiration::ExpireTime(time(1, 0)))), "ALREADY_EXPIRED", "1970"),
        (ttl(-1), "DURATION_OUT_OF_RANGE", "ttl"),
        (ttl(i64::MAX), "DURATION_OUT_OF_RANGE", "ttl"),
        (nested(limits::NESTING + 1), "NESTED_TOO_DEEP", "20"),
        (spec_with("a", "door-1", "door.unlock", json!({"n": 1u64 << 53})), "NUMBER_OUT_OF_RANGE", "string"),
        (spec("a", "door-1", "pump.dose"), "INVALID_PARAMS", "millilitres"),
        (spec("a", "door-1", "door.unlok"), "UNKNOWN_TYPE", "door.unlock"),
        (spec("a", "dor-1", "door.unlock"), "UNKNOWN_DEVICE", "door-1"),
    ]
}

#[tokio::test]
async fn each_bad_command_is_refused_by_name_and_stores_nothing() {
    let (database, server) = start(&format!("{CATALOG}{WITH_SCHEMA}")).await;
    for (command, reason, word) in bad_commands() {
        let answer = server.submit(command).await;
        assert!(answer.as_ref().is_err_and(|status| status.message().contains(word)), "{word}: {answer:?}");
        assert_eq!(refused(answer), format!("{reason} stored=no"), "{word}");
    }
    assert_eq!(database.count("actonce.commands").await + database.count("actonce.audit_log").await, 0);
}

#[tokio::test]
async fn bad_items_fail_no_neighbour_in_a_batch() {
    let (_database, server) = start(&format!("{CATALOG}{WITH_SCHEMA}")).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let good: Vec<_> = (0..bad_commands().len()).map(|index| format!("good-{index}")).collect();
    let pairs =
        bad_commands().into_iter().zip(&good).map(|(bad, id)| [bad.0, spec(id, "door-1", "door.unlock")]);
    let results = server.batch(pairs.flatten(), LONG_WAIT).await;
    for (pair, (_, reason, _)) in results.chunks(2).zip(bad_commands()) {
        let refusal = pair[0].as_ref().unwrap_err();
        assert_eq!((&*refusal.reason, &*refusal.stored), (reason, "no"));
    }
    assert_eq!(worker.runs(), good);
}

#[tokio::test]
async fn each_bad_request_is_refused_whole() {
    let (database, server) = start(CATALOG).await;
    let mut calls = server.commands();
    let one =
        |command, seconds| pb::SubmitCommandRequest { command, wait: Some(Duration { seconds, nanos: 0 }) };
    let many = |count| pb::SubmitCommandsRequest { commands: vec![nested(1); count], wait: None };
    let huge = changed(|it| it.payload = vec![0; limits::REQUEST_BYTES].into());
    let list = |page_size, token: &str| pb::ListCommandsRequest {
        page_size,
        page_token: token.into(),
        ..Default::default()
    };
    for (refusal, reason) in [
        (refused(calls.submit_command(one(None, 0)).await), "MISSING_FIELD"),
        (refused(calls.submit_command(one(Some(nested(1)), 301)).await), "DURATION_OUT_OF_RANGE"),
        (refused(calls.submit_commands(many(limits::BATCH_COMMANDS + 1)).await), "BATCH_TOO_LARGE"),
        (refused(server.submit(nested(60)).await), "UNDECODABLE_REQUEST"),
        (refused(server.submit(huge).await), "REQUEST_TOO_LARGE"),
        (refused(calls.list_commands(list(-1, "")).await), "MALFORMED_FIELD"),
        (refused(calls.list_commands(list(0, "page 2")).await), "MALFORMED_PAGE_TOKEN"),
        (refused(server.stream_after("yesterday", false).await), "MALFORMED_CURSOR"),
        (refused(calls.resolve_command(pb::ResolveCommandRequest::default()).await), "MISSING_FIELD"),
    ] {
        assert_eq!(refusal, format!("{reason} stored=no"));
    }
    assert_eq!(database.count("actonce.commands").await, 0);
}

#[tokio::test]
async fn a_command_at_every_limit_runs() {
    let (_database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let name: String = (' '..='~').cycle().take(limits::NAME_CHARACTERS).collect();
    let widest = changed(|it| {
        (it.command_id, it.intent_key, it.correlation_id) = (name.clone(), name.clone(), name.clone());
        (it.priority, it.version) = (i32::MIN, i64::MAX);
        it.labels.extend(labels(limits::LABELS));
        it.payload = vec![0; limits::BODY_BYTES].into();
    });
    for command in [widest, nested(limits::NESTING)] {
        server.outcome_of(command.clone()).await;
        let stored = server.wait_for(&command.command_id, pb::State::Succeeded).await;
        assert_eq!(stored.transitions.len(), stored.step as usize);
        assert_eq!(stored.params.unwrap_or_default(), command.params.unwrap_or_default());
        assert_eq!((stored.labels, stored.payload), (command.labels, command.payload));
    }
}

#[tokio::test]
async fn a_full_queue_refuses_the_next_command_and_no_other_device() {
    let (_database, server) = start(CATALOG).await;
    let commands =
        (0..limits::WAITING_PER_DEVICE).map(|index| spec(&index.to_string(), "door-1", "door.unlock"));
    server.submit_all(commands).await;
    assert_eq!(
        refused(server.submit(spec("a", "door-1", "door.unlock")).await),
        "DEVICE_QUEUE_FULL stored=no"
    );
    server.submit(spec("0", "door-1", "door.unlock")).await.unwrap();
    server.submit(spec("a", "lamp-1", "door.unlock")).await.unwrap();
}

#[tokio::test]
async fn a_default_client_can_read_every_reply() {
    let (_database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    // The generated clients refuse a message of over 4 MiB. The worker echoes the params as the result.
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    let large = |index| {
        spec_with(&format!("large-{index}"), "door-1", "door.unlock", json!({"a": "x".repeat(250_000)}))
    };
    assert!(server.batch((0..20).map(large), LONG_WAIT).await.iter().all(Result::is_ok));
    assert!(stream.events(20).await.iter().all(|event| event.result.is_some()));

    let wide = |index| CommandSpec {
        labels: labels(limits::LABELS).collect(),
        ..spec(&format!("wide-{index}"), "lamp-1", "door.unlock")
    };
    server.submit_all((0..400).map(wide)).await;
    assert_eq!(
        server.listed(pb::ListCommandsRequest { page_size: 1000, ..Default::default() }).await.len(),
        420
    );
}

#[tokio::test]
async fn overload_is_refused_and_ends_when_the_callers_leave() {
    let (database, server) = start(CATALOG).await;
    let heavy = |batch| pb::SubmitCommandsRequest {
        commands: vec![
            changed(
                |it| (it.command_id, it.payload) = (format!("{batch}"), vec![0; 250_000].into())
            );
            100
        ],
        wait: LONG_WAIT,
    };
    let waiting = [1, 2].map(|batch| {
        let (mut calls, request) = (server.commands(), heavy(batch));
        tokio::spawn(async move { calls.submit_commands(request).await })
    });
    until("both callers to wait", async || database.count("actonce.jobs").await == 2).await;
    let third = async || {
        server.commands().submit_commands(pb::SubmitCommandsRequest { wait: None, ..heavy(3) }).await
    };
    assert_eq!(refused(third().await), "OVERLOADED stored=no");
    assert_eq!(database.count("actonce.jobs").await, 2);
    waiting.iter().for_each(|caller| caller.abort());
    until("room", async || third().await.is_ok()).await;
}
