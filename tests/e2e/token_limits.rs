//! A token that is limited by device, label or type neither touches nor sees anything else.

use serde_json::{Value, json};

use crate::harness::{pb::ReportStatus, *};

/// What is out of reach has `hidden` in its name.
const SITES: &str = r#"
types."door.open" = { side_effect = "action", retry = "never", dispatch_timeout = "5m", ack_timeout = "5m" }
types."door.hidden" = { side_effect = "action", retry = "never", dispatch_timeout = "5m", ack_timeout = "5m" }
devices.door-a1.labels = { site = "a" }
devices.door-a2.labels = { site = "a" }
devices.door-hidden.labels = { site = "b" }
"#;

/// Each kind of limit, with the device and type of a command outside it.
fn cases() -> [(Value, &'static str, &'static str); 4] {
    [
        (json!({ "deviceIds": ["door-a1", "door-a2", "door-hidde"] }), "door-hidden", "door.open"),
        (json!({ "deviceIds": ["door-a*"] }), "door-hidden", "door.open"),
        (json!({ "labels": { "site": "a" } }), "door-hidden", "door.open"),
        (json!({ "types": ["door.open", "door.hidde"] }), "door-a1", "door.hidden"),
    ]
}

fn submission(id: &str, device: &str, kind: &str, intent: &str) -> Value {
    json!({ "command": { "commandId": id, "deviceId": device, "type": kind, "intentKey": intent } })
}

#[track_caller]
fn discreet(answer: Answer) -> Answer {
    assert!(!answer.text.contains("hidden"), "{}", answer.text);
    answer
}

#[tokio::test]
async fn commands_outside_the_limits_cannot_be_sent_read_streamed_cancelled_or_ruled_on() {
    const SUBMIT: &str = "CommandService/SubmitCommand";
    let (database, server, _) = start_closed("").await;
    for (number, (limits, device, kind)) in cases().into_iter().enumerate() {
        let admin = Holder::admin(&server, &database, &format!("fleet-{number}")).await;
        admin.call("FleetService/ApplyCatalog", json!({ "toml": SITES })).await.ok();
        let limited = admin.create("limited", "operator", json!({ "limits": limits })).await;
        let mut worker =
            ScriptedWorker::attach_on(admin.connection(), ScriptedWorker::hello("w")).await.unwrap();
        worker.serve(&["door-a1", "door-hidden"]).await;
        let everything = json!({ "fromBeginning": true, "allTransitions": true });
        let mut stream = limited.events("CommandService/StreamOutcomes", everything).await;

        admin.call(SUBMIT, submission("hidden", device, kind, "key")).await.ok();
        admin.call(SUBMIT, submission("joined", device, kind, "key")).await.ok();
        let (attempt, _) = worker.delivery().await;
        discreet(limited.submit("mine", "door-a1", "door.open").await).ok();
        discreet(limited.get("mine").await).ok();
        worker.report(&attempt, ReportStatus::Unknown).await;
        let (attempt, _) = worker.delivery().await;
        worker.report(&attempt, ReportStatus::Unknown).await;

        for id in ["new", "hidden", "joined"] {
            let copy = limited.call(SUBMIT, submission(id, device, kind, "key")).await;
            assert_eq!(copy.reason(), "OUTSIDE_LIMITS", "{limits} {id}");
        }
        let reuse = limited.call(SUBMIT, submission("new", "door-a1", "door.open", "key")).await;
        assert_eq!(discreet(reuse).reason(), "INTENT_KEY_REUSED");
        assert_eq!(discreet(limited.submit("joined", "door-a1", "door.open").await).reason(), "ID_REUSED");
        let typo =
            limited.submit("new", &device.replace("hidden", "hidde"), &kind.replace("hidden", "hidde")).await;
        assert_ne!(discreet(typo).status, 200);
        assert_eq!(discreet(limited.get("joined").await).status, 404);
        assert_eq!(discreet(limited.cancel("joined").await).reason(), "OUTSIDE_LIMITS");
        for filter in [json!({}), json!({ "needsReview": true }), json!({ "commandIds": ["mine", "hidden"] })]
        {
            let listed = limited.call("CommandService/ListCommands", json!({ "filter": filter })).await;
            assert_eq!(discreet(listed).each("commands", "commandId"), ["mine"], "{limits} {filter}");
        }

        let ruling = |id: &str, compensation: Value| json!({ "commandId": id, "ruling": "RULING_ACTED", "note": "seen", "compensation": compensation });
        let resolve = "CommandService/ResolveCommand";
        let outside = json!({ "commandId": "hidden-amends", "deviceId": device, "type": kind });
        assert_eq!(limited.call(resolve, ruling("joined", Value::Null)).await.status, 404);
        assert_eq!(limited.call(resolve, ruling("mine", outside.clone())).await.reason(), "OUTSIDE_LIMITS");
        let all = json!({ "ruling": "RULING_DISMISSED", "note": "seen" });
        assert_eq!(
            limited.call("CommandService/ResolveCommands", all).await.each("commands", "commandId"),
            ["mine"]
        );
        assert_eq!(admin.get("hidden").await.ok()["command"]["needsReview"], true);

        admin.call(resolve, ruling("mine", outside)).await.ok();
        let inside = json!({ "commandId": "amends", "deviceId": "door-a2", "type": "door.open" });
        admin.call(resolve, ruling("hidden", inside)).await.ok();
        discreet(limited.get("mine").await).ok();
        discreet(limited.get("amends").await).ok();
        let events = Value::from(stream.until("events", "commandId", "amends").await).to_string();
        assert!(events.contains("RULED_ACTED") && !events.contains("hidden"), "{events}");
        assert_eq!(limited.cancel("unseen").await.ok()["cancellation"], "CANCELLATION_NEVER_SEEN");
    }
}

#[tokio::test]
async fn devices_and_pauses_outside_the_limits_are_neither_shown_nor_changed() {
    let (_database, _server, admin) = start_closed(SITES).await;
    for id in ["door-a1", "door-hidden"] {
        admin.call("FleetService/Pause", json!({ "scope": { "deviceId": id } })).await.ok();
    }
    for (number, (limits, ..)) in cases().into_iter().take(3).enumerate() {
        let limited = admin.create(&format!("t{number}"), "operator", json!({ "limits": limits })).await;
        let first = discreet(limited.call("DeviceService/ListDevices", json!({ "pageSize": 1 })).await);
        let rest = limited
            .call("DeviceService/ListDevices", json!({ "pageToken": first.ok()["nextPageToken"] }))
            .await;
        assert_eq!([first, rest].map(|page| page.each("devices", "deviceId")), [["door-a1"], ["door-a2"]]);
        let mut stream = limited.events("DeviceService/StreamDevices", json!({})).await;
        assert_eq!(stream.until("devices", "deviceId", "door-a2").await.len(), 2);
        discreet(limited.call("DeviceService/GetDevice", json!({ "deviceId": "door-hidde" })).await);
        assert!(discreet(limited.call("FleetService/ListPauses", json!({})).await).text.contains("door-a1"));

        let hidden = json!({ "deviceId": "door-hidden" });
        for (rpc, request, reason) in [
            ("DeviceService/GetDevice", hidden.clone(), "UNKNOWN_DEVICE"),
            ("DeviceService/RemoveDevice", hidden.clone(), "UNKNOWN_DEVICE"),
            ("FleetService/Resume", json!({ "scope": hidden }), "UNKNOWN_DEVICE"),
            ("FleetService/Pause", json!({ "scope": { "fleet": true } }), "OUTSIDE_LIMITS"),
            ("FleetService/Pause", json!({ "scope": { "type": "door.open" } }), "OUTSIDE_LIMITS"),
            ("FleetService/Pause", json!({ "scope": { "deviceId": "door-a2" } }), "OK"),
            ("FleetService/ListWorkers", json!({}), "OUTSIDE_LIMITS"),
        ] {
            assert_eq!(limited.call(rpc, request).await.reason(), reason, "{limits} {rpc}");
        }
    }
}

#[tokio::test]
async fn a_label_limit_follows_the_device_and_cannot_be_widened_by_its_holder() {
    let (_database, _server, admin) = start_closed(SITES).await;
    let limited =
        admin.create("site-a", "operator", json!({ "limits": { "labels": { "site": "a" } } })).await;
    let changes = json!({ "register": true, "changes": [
        { "deviceId": "door-hidden", "set": { "site": "a" } },
        { "deviceId": "door-new", "set": { "site": "a" } },
        { "deviceId": "door-a1", "remove": ["site"] },
        { "deviceId": "door-a2", "set": { "floor": "2" } },
    ]});
    let answer = limited.call("DeviceService/SetLabels", changes).await.ok();
    assert_eq!((&answer["changed"], answer["refused"].as_object().unwrap().len()), (&json!(1), 3));

    let command = json!({ "commandId": "c", "deviceId": "door-hidden", "type": "door.open", "labels": { "site": "a" } });
    let submit = || limited.call("CommandService/SubmitCommand", json!({ "command": command }));
    assert_eq!(submit().await.reason(), "OUTSIDE_LIMITS");
    for (site, reason, status) in [("a", "OK", 200), ("b", "OUTSIDE_LIMITS", 404)] {
        let change = json!({ "changes": [{ "deviceId": "door-hidden", "set": { "site": site } }] });
        admin.call("DeviceService/SetLabels", change).await.ok();
        assert_eq!((submit().await.reason().as_str(), limited.get("c").await.status), (reason, status));
    }
}
