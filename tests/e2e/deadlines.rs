//! The deadlines and the retry classes, and what a returning journal can prove.

use std::fs;

use pb::{Effect, ReportStatus, State};

use crate::harness::*;

/// The test's own deadline is short. The others are ones that a loaded machine does not miss.
fn catalog(short: &str) -> String {
    format!("{CATALOG}\n[[overrides]]\nmatch = {{ device = 'door-1' }}\nset = {{ {short} }}")
}

#[tokio::test]
async fn a_command_that_nobody_takes_expires_and_is_never_sent() {
    let (_database, server) = start(&catalog("dispatch_timeout = '200ms'")).await;
    server.cli(&["send", "door-1", "door.unlock", "--id", "a"]).await.exits(1).says("Nothing was sent");
    let receipt = server.wait_for("a", State::Expired).await;
    assert_eq!((receipt.effect(), &*receipt.reason), (Effect::None, "DISPATCH_TIMEOUT"));
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server.outcome_of(with_ttl(spec("b", "door-1", "door.unlock"), 80_000)).await;
    assert_eq!(worker.runs(), ["b"]);
}

#[tokio::test]
async fn a_delivery_that_comes_late_is_not_begun_and_the_unknown_settles_by_itself() {
    let (_database, server) = start(&catalog("ack_timeout = '300ms'")).await;
    let mut worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.freeze();
    let receipt = server.outcome_of(spec("a", "door-1", "card.charge")).await;
    assert_eq!(
        (receipt.state(), &*receipt.reason, receipt.needs_review),
        (State::Unknown, "ACK_TIMEOUT", true)
    );
    worker.thaw();
    let settled = server.wait_for("a", State::Expired).await;
    assert_eq!((settled.effect(), settled.late, settled.needs_review), (Effect::None, true, false));
    assert_eq!(worker.runs(), [""; 0]);
}

#[tokio::test]
async fn progress_does_not_extend_the_execution_deadline_and_the_late_result_is_streamed() {
    let (_database, server) = start(&catalog("execution_timeout = '2s'")).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    let receipt = server.outcome_of(doing("a", "door-1", "card.charge", "beat")).await;
    assert_eq!((receipt.state(), &*receipt.reason), (State::Unknown, "EXECUTION_TIMEOUT"));
    worker.release();
    let events = stream.events(2).await.into_iter().filter_map(|event| event.transition);
    let streamed: Vec<_> = events.map(|it| (it.to_state(), it.late)).collect();
    assert_eq!(streamed, [(State::Unknown, false), (State::Succeeded, true)]);
    assert_eq!(worker.runs(), ["a"]);
}

#[tokio::test]
async fn a_handler_that_stops_beating_meets_the_heartbeat_deadline() {
    let (_database, server) = start(&catalog("heartbeat_timeout = '300ms'")).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let receipt = server.outcome_of(doing("a", "door-1", "card.charge", "hang")).await;
    assert_eq!((receipt.state(), &*receipt.reason), (State::Unknown, "HEARTBEAT_TIMEOUT"));
}

#[tokio::test]
async fn the_retry_class_decides_how_often_the_handler_runs() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    for (kind, behaviour, state, runs) in [
        ("meter.read", "miss once", State::Succeeded, 2),
        ("door.unlock", "miss once", State::Succeeded, 2),
        ("card.charge", "miss once", State::Expired, 1),
        ("meter.read", "be unsure", State::Unknown, 3),
        ("door.unlock", "be unsure", State::Unknown, 1),
        ("card.charge", "be unsure", State::Unknown, 1),
    ] {
        let id = format!("{kind} {behaviour}");
        let receipt = server.outcome_of(doing(&id, "door-1", kind, behaviour)).await;
        let ran = worker.runs().iter().filter(|run| **run == id).count();
        assert_eq!((receipt.state(), ran), (state, runs), "{id}");
    }
}

#[tokio::test]
async fn an_unanswered_action_is_sent_again_only_on_the_journals_proof() {
    let (_database, server) = start(&catalog("ack_timeout = '3s'")).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    let asked = worker.query().await;
    assert_eq!(worker.delivered(), ["a"]);
    worker.report(&asked, ReportStatus::NotSent).await;
    let (second, _) = worker.delivery().await;
    assert!(second.fence > asked.fence);
    worker.report(&second, ReportStatus::Succeeded).await;
    assert_eq!(server.wait_for("a", State::Succeeded).await.attempts, 2);
}

#[tokio::test]
async fn only_the_very_journal_that_was_dispatched_to_proves_not_sent() {
    for fate in ["kept", "wiped", "copied", "rewound"] {
        let (_database, server) = start(&catalog("ack_timeout = '300ms', execution_timeout = '1s'")).await;
        let mut worker = ExecWorker::start(&server, "w1", &["door-1", "lamp-1"]).await;
        let (journal, copy) = (worker.path("journal"), worker.path("copy"));
        let early = fs::read(&journal).unwrap();
        server.outcome_of(spec("before", "lamp-1", "door.unlock")).await;
        worker.freeze();
        assert_eq!(server.outcome_of(spec("a", "door-1", "card.charge")).await.state(), State::Unknown);
        worker.kill();
        match fate {
            "wiped" => fs::remove_file(&journal).unwrap(),
            "copied" => fs::copy(&journal, &copy).and_then(|_| fs::rename(&copy, &journal)).unwrap(),
            "rewound" => fs::write(&journal, early).unwrap(),
            _ => {}
        }
        server.wait_until_detached("w1").await;
        worker.respawn();

        // The question about `a` is put on attaching, so it is answered before these have run.
        for id in ["b", "c"] {
            server.outcome_of(spec(id, "lamp-1", "door.unlock")).await;
        }
        let expected = if fate == "kept" { State::Expired } else { State::Unknown };
        assert_eq!(server.get("a").await.unwrap().state(), expected, "{fate}");
        assert_eq!(worker.runs(), ["before", "b", "c"], "{fate}");
    }
}

#[tokio::test]
async fn the_server_lets_go_of_a_half_open_stream_and_the_outcome_is_replayed() {
    let (_database, server) = start(CATALOG).await;
    let proxy = Proxy::to(server.address()).await;
    let worker = SdkWorker::spawn(&proxy.url(), "w1", &["door-1"]);
    server.submit(doing("a", "door-1", "card.charge", "hang")).await.unwrap();
    worker.wait_for_runs(1).await;
    proxy.go_silent();
    worker.release();
    server.wait_until_detached("w1").await;
    assert!(!server.get("a").await.unwrap().done);
    proxy.resume();
    assert!(!server.wait_for("a", State::Succeeded).await.late);
    assert_eq!(worker.runs(), ["a"]);
}
