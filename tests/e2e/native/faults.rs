//! The link, the power, the broker and the gateway fail at each step. The door's own log is the judge.

use serde_json::json;

use super::rig::{Cut, Rig};
use crate::harness::{pb::State, *};

#[tokio::test]
async fn the_loss_of_any_one_message_is_made_good_with_one_action() {
    let mut rig = Rig::start().await;
    for (id, lost, attempts) in [
        ("a", &["command"][..], 2),
        ("b", &["report"], 1),
        ("c", &["report", "query"], 1),
        ("d", &["command", "report"], 2),
        ("e", &["ack"], 1),
    ] {
        let mut to_lose = lost.to_vec();
        rig.relay.filter(move |message| {
            let is_lost = message["id"] == id && to_lose.first().is_some_and(|op| message["op"] == *op);
            to_lose.drain(..usize::from(is_lost));
            !is_lost
        });
        let done = rig.server.outcome_of(spec(id, "door-1", "door.unlock")).await;
        assert_eq!((done.state(), done.attempts, rig.device.actions(id)), (State::Succeeded, attempts, 1));
        assert_eq!(rig.relay.heard("command", id).len(), attempts as usize, "{lost:?}");
    }
    // The device still has the last outcome, so it sends it again and gets its acknowledgement.
    rig.relay.wait_for("ack", "e").await;
    rig.device.power_off().await;
    rig.device.power_on(None);
    until("a second ack", async || rig.relay.heard("ack", "e").len() >= 2).await;
    assert!(!rig.server.get("e").await.unwrap().needs_review);
}

#[tokio::test]
async fn an_unknown_settles_when_the_link_is_back() {
    for_each_loss(async |lost, actions| {
        let rig = Rig::start().await;
        rig.relay.cut_at(lost);
        rig.submit("a", "door.lock").await;
        rig.server.wait_for("a", State::Unknown).await;
        rig.relay.mend();
        rig.relay.send_to_device(&json!({"op": "ping"}));
        let settled = rig.server.wait_for("a", [State::Expired, State::Succeeded][actions]).await;
        assert!(settled.late && !settled.needs_review);

        // The broker had the command all along, and its deadline has not passed.
        let reports = rig.relay.heard("report", "a").len();
        rig.relay.send_to_device(&rig.relay.wait_for("command", "a").await);
        rig.server.outcome_of(spec("b", "door-1", "door.unlock")).await;
        assert!(rig.relay.heard("report", "a").len() > reports);
        assert_eq!(rig.device.actions("a"), actions);
    })
    .await;
}

/// The command `a` has got as far as this message, which is lost.
async fn with_gateway_killed_at(lost: &'static str) -> Rig {
    let mut rig = Rig::start().await;
    rig.relay.cut_at(lost);
    rig.submit("a", "door.unlock").await;
    rig.relay.wait_for(lost, "a").await;
    rig.gateway.kill();
    rig
}

#[tokio::test]
async fn a_killed_gateway_asks_the_device_what_became_of_its_command() {
    for_each_loss(async |lost, actions| {
        let mut rig = with_gateway_killed_at(lost).await;
        assert_eq!(rig.device.actions("a"), actions);
        rig.relay.mend();
        rig.gateway.respawn();
        rig.server.wait_for("a", State::Succeeded).await;
        assert_eq!((rig.device.actions("a"), rig.relay.heard("command", "a").len()), (1, 2 - actions));
    })
    .await;
}

#[tokio::test]
async fn a_wiped_device_proves_nothing_even_to_a_gateway_that_has_restarted() {
    for_each_loss(async |lost, actions| {
        let mut rig = with_gateway_killed_at(lost).await;
        rig.device.power_off().await;
        rig.device.wipe();
        rig.device.power_on(None);
        rig.relay.mend();
        rig.gateway.respawn();
        rig.server.wait_for("a", State::Unknown).await;
        let refuses = |report: &serde_json::Value| report["reason"] == "OTHER_JOURNAL";
        until("the device's answer", async || rig.relay.heard("report", "a").iter().any(refuses)).await;

        rig.relay.send_to_device(&rig.relay.wait_for("command", "a").await);
        assert_eq!(rig.server.outcome_of(spec("b", "door-1", "door.unlock")).await.state(), State::Succeeded);
        assert_eq!(
            (rig.server.get("a").await.unwrap().state(), rig.device.actions("a")),
            (State::Unknown, actions)
        );
    })
    .await;
}

/// The two cases that look alike from outside: the command is lost, or its outcome is.
async fn for_each_loss(test: impl AsyncFn(&'static str, usize)) {
    tokio::join!(test("command", 0), test("report", 1));
}

#[tokio::test]
async fn a_command_that_is_held_past_its_deadline_does_not_act() {
    let rig = Rig::start().await;
    rig.relay.cut_at("command");
    rig.server.submit(with_ttl(spec("a", "door-1", "door.unlock"), 6000)).await.unwrap();
    let held = rig.relay.wait_for("command", "a").await;

    // No query may bar it, so that the deadline alone has to.
    let (clock, mut clocks) = tokio::sync::watch::channel(0);
    rig.relay.filter(move |message| {
        message["clock"].as_u64().map(|now| clock.send(now));
        message["op"] == "report"
    });
    until("the device's clock to pass the deadline", async || {
        rig.relay.send_to_device(&json!({"op": "ping"}));
        Some(*clocks.borrow_and_update()) >= held["start_before"].as_u64()
    })
    .await;
    rig.relay.send_to_device(&held);
    assert_eq!(rig.server.wait_for("a", State::Expired).await.reason, "START_DEADLINE");
    assert_eq!(rig.device.actions("a"), 0);
}

#[tokio::test]
async fn a_device_that_answers_no_ping_is_sent_nothing() {
    let mut rig = Rig::start().await;
    rig.relay.filter(|_| false);
    rig.gateway.respawn();
    rig.submit("a", "door.lock").await;
    assert_eq!(rig.server.wait_for("a", State::Expired).await.reason, "DEVICE_SILENT");
    assert!(rig.relay.heard("command", "a").is_empty());
}

#[tokio::test]
async fn a_power_cut_at_any_write_ends_in_the_truth() {
    // A command writes its head, its seal, its outcome and its acknowledgement. It acts after the seal.
    let rows = [
        (0, [(State::Succeeded, 1); 3]),
        (1, [(State::Succeeded, 1), (State::Unknown, 0), (State::Unknown, 0)]),
        (2, [(State::Unknown, 1), (State::Unknown, 1), (State::Succeeded, 1)]),
        (3, [(State::Succeeded, 1); 3]),
    ];
    let cuts = rows.map(async |(write, ends)| {
        let mut rig = Rig::start().await;
        for (halves, (state, actions)) in ends.into_iter().enumerate() {
            let (id, cut) = (format!("cut-{halves}"), Cut { write, halves });
            rig.device.power_off().await;
            rig.device.power_on(Some(cut));
            rig.wait_until_idle().await;
            rig.submit(&id, "door.unlock").await;
            rig.device.loses_power().await;
            rig.device.power_on(None);
            rig.server.wait_for(&id, state).await;
            assert_eq!(rig.device.actions(&id), actions, "{cut:?}");
            rig.wait_until_idle().await;
        }
    });
    futures_util::future::join_all(cuts).await;
}

#[tokio::test]
async fn an_action_outlives_a_restart_of_the_broker() {
    let mut rig = Rig::start().await;
    rig.submit("a", "door.unlock").await;
    rig.submit("b", "door.open").await;
    until("the motor to start", async || rig.device.actions("b") == 1).await;
    rig.mosquitto.restart().await;
    rig.server.wait_for("b", State::Succeeded).await;
    assert_eq!((rig.device.actions("b"), rig.relay.heard("command", "b").len()), (1, 1));
}
