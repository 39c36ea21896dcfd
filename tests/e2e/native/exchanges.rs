//! What passes between a caller and a native device when nothing goes wrong.

use actonce::wire::json::value;
use serde_json::json;

use super::{relay::REAL, rig::Rig};
use crate::harness::{pb::State, *};

#[tokio::test]
async fn each_kind_of_outcome_reaches_the_caller_in_the_devices_words() {
    let rig = Rig::start().await;
    let failed = rig.server.outcome_of(spec("a", "door-1", "door.open")).await;
    assert_eq!((failed.state(), failed.effect()), (State::Failed, pb::Effect::None));
    assert_eq!((failed.reason.as_str(), failed.error_code.as_str()), ("LOCKED", "E7"));

    let rejected = rig.server.outcome_of(spec("b", "door-1", "door.paint")).await;
    assert_eq!((rejected.state(), rejected.reason.as_str()), (State::Rejected, "UNKNOWN_TYPE"));

    let huge = pb::CommandSpec { payload: vec![0; 4096].into(), ..spec("c", "door-1", "door.unlock") };
    let refused = rig.server.outcome_of(huge).await;
    assert_eq!((refused.state(), refused.reason.as_str()), (State::Rejected, "TOO_LARGE"));

    let mut command = spec_with("d", "door-1", "door.unlock", json!({"seconds": 5}));
    (command.correlation_id, command.payload) = ("visit-7".into(), "hi".into());
    let done = rig.server.outcome_of(command).await;
    assert_eq!((done.state(), done.effect()), (State::Succeeded, pb::Effect::Confirmed));
    assert_eq!(value(done.result.unwrap()), json!({"locked": false}));
    assert!(done.device_time.is_some());

    let sent = rig.relay.wait_for("command", "d").await;
    assert_eq!(sent["params"].to_string(), r#"{"seconds":5}"#);
    assert_eq!((&sent["correlation_id"], &sent["payload"]), (&json!("visit-7"), &json!("aGk=")));
    assert_eq!(sent["traceparent"].as_str().unwrap()[..35], done.traceparent[..35]);
    assert_eq!(rig.relay.wait_for("ack", "d").await["fence"], sent["fence"]);
    assert_eq!(["a", "b", "c", "d"].map(|id| rig.device.actions(id)), [0, 0, 0, 1]);
}

#[tokio::test]
async fn a_long_action_shows_its_progress_and_can_be_cancelled() {
    let rig = Rig::start().await;
    rig.submit("a", "door.unlock").await;
    rig.server.submit(spec_with("b", "door-1", "door.open", json!({"millis": 600_000}))).await.unwrap();
    let progressed = async || rig.server.get("b").await.ok().filter(|it| it.progress > Some(0.0));
    assert!(eventually("progress", progressed).await.device_time.is_some());
    rig.server.cli(&["cancel", "b"]).await;
    assert_eq!(rig.server.wait_for("b", State::Cancelled).await.effect(), pb::Effect::Confirmed);
    assert_eq!(rig.device.actions("b"), 1);
}

#[tokio::test]
async fn a_device_is_discovered_and_its_presence_follows_its_power_and_the_broker() {
    let mut rig = Rig::start_with(|_| {}).await;
    let device = rig.server.wait_for_presence(REAL, pb::Presence::Online).await;
    assert!(format!("{device:?}").contains("locked"), "{device:?}");
    rig.device.power_off().await;
    rig.server.wait_for_presence(REAL, pb::Presence::Offline).await;
    rig.device.power_on(None);
    rig.server.wait_for_presence(REAL, pb::Presence::Online).await;
    rig.mosquitto.kill();
    rig.server.wait_for_presence(REAL, pb::Presence::Unknown).await;
    rig.mosquitto.restart().await;
    rig.server.wait_for_presence(REAL, pb::Presence::Online).await;
    assert_eq!(rig.server.outcome_of(spec("a", REAL, "door.unlock")).await.state(), State::Succeeded);
}
