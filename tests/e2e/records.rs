//! Reading what happened: the stream, listings and the audit log.

use std::collections::BTreeMap;

use actonce::wire::json::{object_to_wire, value_to_wire};
use futures_util::future::join_all;
use pb::{CommandFilter, State, worker_event::Event};
use serde_json::json;

use crate::harness::*;

fn key(event: &pb::CommandEvent) -> (String, u32) {
    (event.command_id.clone(), event.transition.as_ref().unwrap().step)
}

#[tokio::test]
async fn a_stream_resumed_from_each_cursor_has_no_gap_and_no_repeat() {
    let (database, first) = start(CATALOG).await;
    let replicas = [first, Server::start(&database.url()).await];
    let _doors = SdkWorker::start(&replicas[0], "w1", &["door-1"]).await;
    let _lamps = SdkWorker::start(&replicas[1], "w2", &["lamp-1"]).await;
    let beginning = replicas[0].cursor().await;
    let mut unbroken = replicas[1].stream_after(&beginning, true).await.unwrap();

    let writers = join_all((0..8).map(async |writer| {
        for index in 0..8 {
            let command = spec(&format!("{writer}-{index}"), ["door-1", "lamp-1"][index % 2], "door.unlock");
            replicas[writer % 2].outcome_of(command).await;
        }
    }));
    let reader = async {
        let (mut cursor, mut seen, mut outcomes) = (beginning, Vec::new(), 0);
        for replica in replicas.iter().cycle() {
            let mut stream = replica.stream_after(&cursor, true).await.unwrap();
            let mut response = stream.response().await;
            while response.events.is_empty() {
                response = stream.response().await;
            }
            let transitions = response.events.iter().filter_map(|event| event.transition.as_ref());
            outcomes += transitions.filter(|it| it.to_state() == State::Succeeded).count();
            seen.extend(response.events.iter().map(key));
            cursor = response.cursor;
            if outcomes >= 64 {
                break;
            }
        }
        seen
    };
    let (_, mut seen) = within("the stream", async { tokio::join!(writers, reader) }).await;

    assert_eq!(unbroken.events(seen.len()).await.iter().map(key).collect::<Vec<_>>(), seen);
    let rows = database.rows("SELECT command_id, step FROM actonce.audit_log").await;
    let mut logged: Vec<(String, u32)> =
        rows.iter().map(|row| (row.get(0), row.get::<_, i32>(1) as u32)).collect();
    logged.sort();
    // A stable sort by ID alone, so that each command's steps must have come in order.
    seen.sort_by(|one, other| one.0.cmp(&other.0));
    assert_eq!(seen, logged);
}

#[tokio::test]
async fn each_filter_lists_its_commands_newest_first_on_pages_of_any_size() {
    let (_database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let hall = BTreeMap::from([("room".to_owned(), "hall".to_owned())]);
    let labelled =
        |command| pb::CommandSpec { labels: hall.clone(), correlation_id: "visit".into(), ..command };
    server.outcome_of(labelled(spec("a", "door-1", "door.unlock"))).await;
    server.outcome_of(doing("b", "door-1", "meter.read", "fail")).await;
    let third = server.outcome_of(doing("c", "door-1", "card.charge", "be unsure")).await.create_time;
    server.submit(labelled(spec("d", "lamp-1", "door.unlock"))).await.unwrap();
    let keyed = pb::CommandSpec { intent_key: "order".into(), ..spec("e", "lamp-1", "meter.read") };
    server.submit(keyed).await.unwrap();

    let any = CommandFilter::default;
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    let states = |states: &[State]| states.iter().map(|state| *state as i32).collect();
    for (filter, expected) in [
        (any(), "edcba"),
        (CommandFilter { command_ids: names(&["a", "d", "z"]), ..any() }, "da"),
        (CommandFilter { device_ids: names(&["lamp-1"]), ..any() }, "ed"),
        (CommandFilter { types: names(&["meter.read", "card.charge"]), ..any() }, "ecb"),
        (CommandFilter { states: states(&[State::Created]), ..any() }, "ed"),
        (CommandFilter { states: states(&[State::Unknown, State::Failed]), ..any() }, "cb"),
        (CommandFilter { states: states(&[State::Succeeded, State::Created]), ..any() }, "eda"),
        (CommandFilter { correlation_id: "visit".into(), ..any() }, "da"),
        (CommandFilter { labels: hall.clone(), ..any() }, "da"),
        (CommandFilter { needs_review: true, ..any() }, "c"),
        (CommandFilter { worker_ids: names(&["w1"]), ..any() }, "cba"),
        (CommandFilter { reasons: names(&["SCRIPTED"]), ..any() }, "cb"),
        (CommandFilter { intent_key: "order".into(), ..any() }, "e"),
        (CommandFilter { labels: hall.clone(), states: states(&[State::Created]), ..any() }, "d"),
        (CommandFilter { types: names(&["meter.read"]), worker_ids: names(&["w1"]), ..any() }, "b"),
        (CommandFilter { needs_review: true, states: states(&[State::Created]), ..any() }, ""),
    ] {
        for page_size in [0, 1, 2] {
            let request =
                pb::ListCommandsRequest { filter: Some(filter.clone()), page_size, ..Default::default() };
            assert_eq!(server.listed(request).await.concat(), expected, "{filter:?}");
        }
    }
    for (created_after, created_before, expected) in [(third, None, "edc"), (None, third, "ba")] {
        let request = pb::ListCommandsRequest { created_after, created_before, ..Default::default() };
        assert_eq!(server.listed(request).await.concat(), expected);
    }
}

#[tokio::test]
async fn the_audit_log_is_plain_sql_and_append_only() {
    let (database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, pb::ReportStatus::Accepted).await;
    worker.report(&attempt, pb::ReportStatus::Succeeded).await;

    for source in ["actonce.audit_log", "actonce.trail('a')"] {
        let lines = format!(
            "SELECT array_agg(concat_ws(' ', to_state, effect, reason, actor) ORDER BY step) FROM {source}
             WHERE step > 1 AND time BETWEEN now() - interval '10 minutes' AND now()"
        );
        let expected = [
            "dispatched possible DISPATCHED server",
            "accepted possible ACCEPTED w1",
            "succeeded confirmed SUCCEEDED w1",
        ];
        assert_eq!(database.value::<Vec<String>>(&lines).await, expected);
    }
    let reader = format!(
        "CREATE ROLE {0}; GRANT USAGE ON SCHEMA actonce TO {0}; GRANT SELECT ON actonce.receipts, actonce.audit_log TO {0};
         SET ROLE {0}; SELECT * FROM actonce.trail('a'); SELECT * FROM actonce.receipts",
        database.name
    );
    database.execute(&reader).await;
    for change in ["UPDATE actonce.log SET time = now()", "DELETE FROM actonce.log", "TRUNCATE actonce.log"] {
        let error = database.connect().await.batch_execute(change).await.unwrap_err();
        assert!(error.as_db_error().unwrap().message().contains("append-only"), "{error:?}");
    }
}

#[tokio::test]
async fn text_that_postgres_cannot_hold_loses_no_outcome_and_breaks_no_query() {
    let (database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let text = "nul \0, line\n, quote \" and \\u0000";
    let awkward = json!({ text: text });
    let state = Some(object_to_wire(awkward.as_object().unwrap()));
    worker.update(pb::DeviceUpdate { device_id: "door-1".into(), state, ..Default::default() }).await;
    server.submit(spec_with("a", "door-1", "switch.set", awkward.clone())).await.unwrap();
    server.submit(spec_with("b", "door-1", "door.unlock", awkward.clone())).await.unwrap();
    for id in ["a", "b"] {
        let (attempt, delivery) = worker.delivery().await;
        assert_eq!(delivery.params, Some(object_to_wire(awkward.as_object().unwrap())));
        let failure = pb::Report {
            reason: text.into(),
            error_code: text.into(),
            message: text.repeat(1000),
            result: Some(value_to_wire(&awkward)),
            ..report(&attempt, pb::ReportStatus::Failed)
        };
        worker.tell([Event::Report(failure)]).await;
        assert!(server.wait_for(id, State::Failed).await.message.starts_with("nul "));
    }
    assert_eq!(database.count("actonce.audit_log WHERE message LIKE 'nul %'").await, 2);
    assert_eq!(database.count("actonce.receipts WHERE result IS NOT NULL AND effect IS NOT NULL").await, 2);
    server.cli(&["devices", "get", "door-1"]).await.exits(0);
}

#[tokio::test]
async fn a_result_nested_two_hundred_deep_is_cut_and_saved() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let receipt = server.outcome_of(doing("a", "door-1", "door.unlock", "nest")).await;
    assert_eq!((receipt.state(), receipt.result.is_some()), (State::Succeeded, true));
    server.outcome_of(spec("b", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs(), ["a", "b"]);
}

#[tokio::test]
async fn a_reader_that_falls_far_behind_slows_nobody_and_misses_nothing() {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let mut unread = server.stream_after(&server.cursor().await, false).await.unwrap();
    // More than the connection's window and the server's memory of the log hold together.
    let ids: Vec<_> = (0..110).map(|index| index.to_string()).collect();
    server.submit_all(ids.iter().map(|id| spec(id, "door-1", "door.unlock"))).await;
    for _ in &ids {
        let (attempt, result) = (worker.delivery().await.0, Some(value_to_wire(&json!("x".repeat(250_000)))));
        worker
            .tell([Event::Report(pb::Report { result, ..report(&attempt, pb::ReportStatus::Succeeded) })])
            .await;
    }
    assert_eq!(
        unread.events(ids.len()).await.into_iter().map(|event| event.command_id).collect::<Vec<_>>(),
        ids
    );
}
