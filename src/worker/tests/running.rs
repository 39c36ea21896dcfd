//! What happens around a running handler: lanes, timeouts, cancels, progress and results.

use std::time::Duration;

use serde_json::json;

use super::rig::*;
use crate::{
    model::Effect,
    wire::time::duration_to_wire,
    worker::{Cause, Execution, Setback, Succeeded},
};

#[tokio::test(start_paused = true)]
async fn a_timeout_is_unknown_and_the_lane_stays_taken_until_the_handler_stops() {
    let (door, _rig, mut peer) = door().await;
    let execution_timeout = Some(duration_to_wire(Duration::from_secs(1)));
    let timed_out = peer.ask(Deliver(pb::Delivery { execution_timeout, ..peer.delivery("slow", 1) })).await;
    assert_eq!((timed_out.status(), timed_out.reason.as_str()), (Unknown, "EXECUTION_TIMEOUT"));
    assert_eq!(peer.ask(Deliver(peer.delivery("expires", 2))).await.status(), NotSent);

    peer.deliver("waits", 3);
    let attempt = Some(pb::Attempt { lane: "stop".into(), ..peer.attempt("stop", 4) });
    peer.tell([Deliver(pb::Delivery { attempt, ..peer.delivery("stop", 4) })]);
    assert_eq!(peer.ended().await, (4, Success));
    assert_eq!(door.runs(), ["slow", "stop"]);

    door.finish.cancel();
    assert_eq!([peer.ended().await, peer.ended().await], [(1, Success), (3, Success)]);
}

#[tokio::test(start_paused = true)]
async fn a_quick_action_is_one_report_unless_its_outcome_takes_long_to_save() {
    for (stall_millis, first_report) in [(60, (Success, true)), (500, (Accepted, false))] {
        let (door, rig, mut peer) = door().await;
        peer.deliver("slow", 1);
        while door.runs().is_empty() {
            tokio::task::yield_now().await;
        }
        let stall = rig.faults.stall.write().await;
        door.finish.cancel();
        tokio::time::sleep(Duration::from_millis(stall_millis)).await;
        drop(stall);
        let report = peer.report().await;
        assert_eq!((report.status(), report.with_steps), first_report);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_cannot_stop_it_leaves_the_real_outcome() {
    let (door, _rig, mut peer) = door().await;
    peer.deliver("slow", 1);
    peer.executing().await;
    peer.tell([Cancel(peer.attempt("slow", 1))]);
    assert_eq!(peer.report().await.status(), Executing);
    door.finish.cancel();
    assert_eq!(peer.ended().await, (1, Success));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_before_the_start_sends_nothing() {
    let (door, _rig, mut peer) = door().await;
    peer.tell([Deliver(peer.delivery("a", 1)), Cancel(peer.attempt("a", 1))]);
    assert_eq!(peer.ended().await, (1, NotSent));
    assert!(door.runs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn progress_is_merged_and_a_cancel_reaches_the_handler() {
    let mut rig = Rig::start(|execution: Execution| async move {
        (0..=500).for_each(|step| execution.progress(step as f32 / 1000.0, "Pouring."));
        execution.cancelled().await;
        Err(Setback::Aborted { cause: Cause::new("STOPPED", ""), effect: Effect::Confirmed })
    });
    let mut peer = rig.attach().await;
    peer.deliver("a", 1);
    peer.executing().await;
    assert_eq!(peer.report().await.progress, Some(0.5));
    let stopped = peer.ask(Cancel(peer.attempt("a", 1))).await;
    assert_eq!((stopped.status(), stopped.effect()), (Aborted, pb::Effect::Confirmed));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_unknown_and_frees_the_lane() {
    let mut rig = Rig::start(|execution: Execution| async move {
        assert_ne!(execution.attempt.fence.0, 1, "this panic is part of the test");
        Ok(Succeeded::replied())
    });
    let mut peer = rig.attach().await;
    peer.tell([Deliver(peer.delivery("a", 1)), Deliver(peer.delivery("b", 2))]);
    assert_eq!([peer.ended().await, peer.ended().await], [(1, Unknown), (2, Success)]);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_is_too_deep_or_large_is_cut_before_the_journal() {
    let deep = (0..200).fold(json!(1), |inner, _| json!({ "a": inner }));
    for huge in [deep, json!("é\0".repeat(400_000))] {
        let mut rig = Rig::start(move |_| std::future::ready(Ok(Succeeded::replied().result(huge.clone()))));
        let mut peer = rig.attach().await;
        let first = peer.ask(Deliver(peer.delivery("a", 1))).await;
        assert!(result(&first).to_string().contains("actonce_cut"));
        let mut rig = Rig::start_in(rig.crash().await, Door::default());
        assert_eq!(rig.attach().await.outcome().await, pb::Report { with_steps: false, ..first });
    }
}

#[tokio::test(start_paused = true)]
async fn sensitive_params_reach_neither_the_server_nor_the_journal() {
    let mut rig = Rig::start(|execution: Execution| async move {
        let echo = json!(execution.params);
        match execution.attempt.fence.0 {
            1 => Ok(Succeeded::replied().result(echo)),
            _ => Err(Setback::Rejected(Cause::new("WRONG_PIN", echo.to_string()))),
        }
    });
    let mut peer = rig.attach().await;
    let secret = |peer: &Peer, command, fence| {
        Deliver(pb::Delivery {
            params: wire_object(json!({ "pin": 918273, "room": "hall", "word": "open\"sesame" })),
            sensitive_params: vec!["pin".into(), "word".into()],
            ..peer.delivery(command, fence)
        })
    };
    let masked = json!({ "pin": "***", "room": "hall", "word": "***" });
    assert_eq!(result(&peer.ask(secret(&peer, "a", 1)).await), masked);
    assert_eq!(peer.ask(secret(&peer, "b", 2)).await.message, r#"{"pin":***,"room":"hall","word":"***"}"#);
    let journal = std::fs::read(rig.path("journal")).unwrap();
    let journal = String::from_utf8_lossy(&journal);
    assert!(journal.contains("hall") && !journal.contains("sesame") && !journal.contains("918273"));
}
