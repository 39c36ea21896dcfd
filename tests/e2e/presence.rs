//! Presence, and the device service.

use actonce::model;
use pb::{Presence, State};
use tonic::Streaming;

use crate::harness::*;

#[tokio::test]
async fn commands_wait_in_order_for_an_offline_device() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let tell = |presence| worker.devices.update(&"door-1".parse().unwrap()).presence(presence).send();
    tell(model::Presence::Offline);
    assert!(server.wait_for_presence("door-1", Presence::Offline).await.presence_time.is_some());
    server.submit_all(["a", "b"].map(|id| spec(id, "door-1", "door.unlock"))).await;
    assert_eq!(server.get("b").await.unwrap().reason, "DEVICE_OFFLINE");
    let brief = server.outcome_of(with_ttl(spec("brief", "door-1", "door.unlock"), 50)).await;
    assert!(brief.state() == State::Expired && brief.message.contains("online"), "{brief:?}");

    tell(model::Presence::Online);
    server.wait_for("b", State::Succeeded).await;
    assert_eq!(worker.runs(), ["a", "b"]);
}

#[tokio::test]
async fn a_type_that_requires_online_has_its_device_probed_first() {
    let (_database, server) =
        start(&format!("types.dose = {{ side_effect = 'action', require_online = true }}{CATALOG}")).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &[]).await;
    let seen = |presence: Presence| pb::DeviceUpdate {
        device_id: "door-1".into(),
        presence: presence.into(),
        ..Default::default()
    };
    worker.update(seen(Presence::Unknown)).await;
    let receipt = server.submit(spec("a", "door-1", "dose")).await.unwrap().command.unwrap();
    assert_eq!(receipt.reason, "PRESENCE_UNKNOWN");
    assert!(matches!(worker.next().await, pb::instruction::Instruction::Probe(_)));
    worker.update(seen(Presence::Online)).await;
    assert_eq!(worker.delivery().await.0.command_id, "a");
}

#[tokio::test]
async fn losing_the_worker_or_its_replica_is_unknown_and_never_offline() {
    let (database, server) = start(CATALOG).await;
    let mut other = Server::start(&database.url()).await;
    let here = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let _there = ScriptedWorker::attach(&other, "w2", &["lamp-1"]).await;
    assert_eq!(server.wait_for_presence("lamp-1", Presence::Online).await.worker_ids, ["w2"]);
    drop(here);
    other.kill();
    for device in ["door-1", "lamp-1"] {
        assert_eq!(server.wait_for_presence(device, Presence::Unknown).await.worker_ids, [""; 0]);
    }
}

#[tokio::test]
async fn the_newest_stream_of_a_worker_wins_on_any_replica() {
    let (database, server) = start(CATALOG).await;
    let other = Server::start(&database.url()).await;
    let mut oldest = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let mut older = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    assert_eq!(oldest.end().await.code(), tonic::Code::Aborted);
    let mut newest = ScriptedWorker::attach(&other, "w1", &["door-1"]).await;
    assert_eq!(older.end().await.code(), tonic::Code::Aborted);
    drop((oldest, older));
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    assert_eq!(newest.delivery().await.0.command_id, "a");
    server.wait_for_presence("door-1", Presence::Online).await;
}

async fn change(stream: &mut Streaming<pb::StreamDevicesResponse>) -> String {
    eventually("a device to change", async || {
        let response = stream.message().await.unwrap().unwrap();
        let shown = response.devices.iter().map(|it| format!("{} {:?}", it.device_id, it.presence()));
        shown.chain(response.gone_device_ids.iter().map(|id| format!("{id} gone"))).next()
    })
    .await
}

#[tokio::test]
async fn the_device_stream_follows_labels_presence_and_removal_from_another_replica() {
    let (database, server) = start(CATALOG).await;
    let other = Server::start(&database.url()).await;
    let labels = [("room".into(), "hall".into())].into();
    let filter = Some(pb::DeviceFilter { labels, ..Default::default() });
    let mut stream =
        other.devices().stream_devices(pb::StreamDevicesRequest { filter }).await.unwrap().into_inner();

    server.cli(&["devices", "label", "door-1", "room=hall"]).await.exits(0);
    assert_eq!(change(&mut stream).await, "door-1 Unknown");
    let worker = ScriptedWorker::attach(&server, "w1", &["lamp-1", "door-1"]).await;
    assert_eq!(change(&mut stream).await, "door-1 Online");
    let listed = other.cli(&["devices", "--label", "room=hall", "--presence", "online", "--json"]).await;
    assert_eq!(listed.json()["device_id"], "door-1");
    let remove =
        async || server.devices().remove_device(pb::RemoveDeviceRequest { device_id: "door-1".into() }).await;
    assert_eq!(refused(remove().await), "DEVICE_IN_USE stored=no");

    drop(worker);
    assert_eq!(change(&mut stream).await, "door-1 Unknown");
    until("the removal", async || remove().await.is_ok()).await;
    assert_eq!(change(&mut stream).await, "door-1 gone");
}
