//! What a worker's token lets it be, serve and say.

use serde_json::json;

use crate::harness::{pb::ReportStatus, *};

async fn attach(holder: &Holder, hello: pb::Hello) -> Result<ScriptedWorker, String> {
    ScriptedWorker::attach_on(holder.connection(), hello).await.map_err(|status| refused::<()>(Err(status)))
}

#[tokio::test]
async fn a_workers_id_and_journal_stay_with_its_token_until_that_is_revoked() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let first = admin.create("first", "worker", json!({})).await;
    let second = admin.create("second", "worker", json!({})).await;
    let mut worker = attach(&first, ScriptedWorker::hello("w1")).await.unwrap();
    worker.serve(&["door-1"]).await;
    for (id, journal) in [("w1", "w2-journal"), ("w2", "w1-journal")] {
        let hello = pb::Hello { journal_id: journal.into(), ..ScriptedWorker::hello(id) };
        assert_eq!(attach(&second, hello).await.err().as_deref(), Some("WORKER_TAKEN stored=no"));
    }

    admin.submit("c", "door-1", "door.unlock").await.ok();
    let (attempt, _) = worker.delivery().await;
    attach(&second, ScriptedWorker::hello("w2"))
        .await
        .unwrap()
        .report(&attempt, ReportStatus::Succeeded)
        .await;
    assert_eq!(admin.get("c").await.ok()["command"]["state"], "STATE_DISPATCHED");

    let rotated = admin.issue("TokenService/RotateToken", json!({ "name": "first" })).await;
    attach(&rotated, ScriptedWorker::hello("w1"))
        .await
        .unwrap()
        .report(&attempt, ReportStatus::Succeeded)
        .await;
    assert_eq!(admin.get("c").await.ok()["command"]["state"], "STATE_SUCCEEDED");
    admin.call("TokenService/RevokeToken", json!({ "name": "first" })).await.ok();
    attach(&second, ScriptedWorker::hello("w1")).await.unwrap();
}

#[tokio::test]
async fn a_worker_gets_no_device_command_or_type_outside_its_limits() {
    let (_database, server, admin) = start_closed(CATALOG).await;
    let limits = json!({ "limits": { "deviceIds": ["door-*"], "types": ["door.*"] } });
    let types = "types.'door.lock'.side_effect = 'action'\ntypes.'valve.open'.side_effect = 'none'".into();
    let hello = pb::Hello { types, ..ScriptedWorker::hello("w") };
    let mut worker = attach(&admin.create("doors", "worker", limits).await, hello).await.unwrap();
    worker.serve(&["lamp-1", "valve-1", "door-1", "door-2"]).await;
    assert!(server.stderr().contains("outside its token's limits"));

    let devices = admin.call("DeviceService/ListDevices", json!({})).await;
    assert_eq!(devices.each("devices", "deviceId"), ["door-1", "door-2", "lamp-1"]);
    assert_eq!(devices.each("devices", "presence")[2], "PRESENCE_UNKNOWN");
    assert_eq!(admin.submit("a", "door-1", "valve.open").await.reason(), "UNKNOWN_TYPE");
    for (id, device, kind) in [("b", "lamp-1", "door.lock"), ("c", "door-1", "card.charge")] {
        assert_eq!(admin.submit(id, device, kind).await.ok()["command"]["reason"], "WAITING_FOR_WORKER");
    }
    admin.submit("d", "door-2", "door.lock").await.ok();
    assert_eq!(worker.delivery().await.0.command_id, "d");
}

#[tokio::test]
async fn a_relabelled_device_leaves_its_worker_which_still_reports_what_it_had() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let label = async |site| {
        let change = json!({ "changes": [{ "deviceId": "door-1", "set": { "site": site } }] });
        admin.call("DeviceService/SetLabels", change).await.ok()
    };
    label("a").await;
    let site = admin.create("site-a", "worker", json!({ "limits": { "labels": { "site": "a" } } })).await;
    let mut worker = attach(&site, ScriptedWorker::hello("w")).await.unwrap();
    worker.serve(&["door-1", "lamp-1", "new"]).await;
    admin.submit("before", "door-1", "door.unlock").await.ok();
    let (attempt, _) = worker.delivery().await;

    label("b").await;
    admin.submit("after", "door-1", "door.unlock").await.ok();
    worker.report(&attempt, ReportStatus::Succeeded).await;
    assert_eq!(admin.get("before").await.ok()["command"]["state"], "STATE_SUCCEEDED");
    assert_eq!(admin.get("after").await.ok()["command"]["reason"], "WAITING_FOR_WORKER");
    worker.serve(&["door-1"]).await;
    let devices = admin.call("DeviceService/ListDevices", json!({})).await;
    assert_eq!(devices.each("devices", "presence"), ["PRESENCE_UNKNOWN"; 2]);
}
