//! Each preset against a stand-in that follows its device's documentation.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::*;

#[tokio::test]
async fn ten_keys_wake_a_roku_once_and_a_launch_is_confirmed_by_a_read() {
    let (awake, app) = (Arc::new(AtomicBool::new(false)), Mutex::new("<app>Roku</app>".to_owned()));
    let is_awake = awake.clone();
    let roku = Device::start(move |request| match request.target.as_str() {
        "GET /query/device-info" => {
            let mode = if is_awake.load(SeqCst) { "PowerOn" } else { "DisplayOff" };
            Answer::ok(format!(
                "<?xml version=\"1.0\"?>\n<device-info><power-mode>{mode}</power-mode></device-info>"
            ))
        }
        "GET /query/active-app" => Answer::ok(format!("<active-app>{}</active-app>", app.lock().unwrap())),
        target => {
            target
                .strip_prefix("POST /launch/")
                .inspect(|id| *app.lock().unwrap() = format!("<app id=\"{id}\">Films</app>"));
            Answer::ok("")
        }
    })
    .await;
    let stock = Stock::start(&["tv"]).await;
    let _worker = stock.worker(
        "http",
        "web",
        &format!("--preset roku --device tv={} --probe-interval 200ms", roku.url),
    );
    assert!(stock.wait_for_presence("tv", Presence::Online).await.asleep);
    stock.apply("devices.tv.wake = 'tv.wake'").await;

    stock
        .submit_all(
            (0..10).map(|n| spec_with(&format!("key-{n}"), "tv", "tv.key", json!({ "key": "volume_up" }))),
        )
        .await;
    until("the wake", async || !roku.targets("POST").is_empty()).await;
    assert_eq!(roku.targets("POST"), ["POST /keypress/PowerOn"]);
    awake.store(true, SeqCst);
    ends(stock.wait_for("key-9", State::Succeeded).await, HANDED_OFF);
    assert_eq!(roku.targets("POST")[1..], ["POST /keypress/VolumeUp"; 10]);

    ends(stock.send("tv", "tv.launch", json!({ "app": "12" })).await, CONFIRMED);
    assert_eq!(roku.targets("/launch"), ["POST /launch/12"]);
    drop(roku);
    stock.wait_for_presence("tv", Presence::Offline).await;
}

#[tokio::test]
async fn a_shelly_is_challenged_on_a_read_and_its_errors_come_with_a_200() {
    let shelly = Device::start(|request| {
        let frame: Value = serde_json::from_str(&request.body).unwrap();
        match frame["method"].as_str().unwrap() {
            _ if !request.head.contains("Authorization: Digest username=\"admin\", realm=\"shelly\", nonce=\"1\"") => {
                Answer::With("401 No\r\nWWW-Authenticate: Digest qop=\"auth\", realm=\"shelly\", nonce=\"1\", algorithm=SHA-256", String::new())
            }
            "Switch.GetStatus" => Answer::ok(json!({ "id": frame["id"], "result": { "output": false } })),
            "Switch.Toggle" => Answer::ok(json!({ "id": frame["id"], "error": { "code": -109, "message": "Overheated" } })),
            _ if frame["params"]["toggle_after"].is_null() => Answer::ok(json!({ "id": frame["id"], "result": { "was_on": false } })),
            _ => Answer::ok(json!({ "id": 7, "result": {} })),
        }
    })
    .await;
    let stock = Stock::start(&["relay"]).await;
    let url = shelly.url.replace("//", "//admin:pw@");
    let _worker =
        stock.worker("http", "web", &format!("--preset shelly --var channel=1 --device relay={url}"));
    stock.wait_for_state("relay", "on", json!(false), false).await;

    ends(stock.send("relay", "switch.set", json!({ "on": true })).await, CONFIRMED);
    assert_eq!(shelly.received(r#""params":{"id":1,"on":true}"#).len(), 1);
    let failed =
        ends(stock.send("relay", "switch.toggle", json!({})).await, (State::Failed, pb::Effect::Possible));
    assert!(failed.error_code == "-109" && failed.message.contains("Overheated"), "{failed:?}");
    ends(stock.send("relay", "switch.pulse", json!({ "seconds": 1 })).await, IN_DOUBT);
}

#[tokio::test]
async fn home_assistant_confirms_neither_a_missing_entity_nor_an_assumed_state() {
    let is_on = AtomicBool::new(false);
    let hub = Device::start(move |request| match request.target.split_once("/api/").unwrap().1 {
        _ if !request.head.contains("Authorization: Bearer secret\r\n") => {
            Answer::With("401 No", String::new())
        }
        "states/switch.real" => Answer::ok(json!({ "state": if is_on.load(SeqCst) { "on" } else { "off" } })),
        "states/switch.radio" => {
            Answer::ok(json!({ "state": "on", "attributes": { "assumed_state": true } }))
        }
        "states/switch.gone" => Answer::With("404 Not Found", String::new()),
        service => {
            is_on.fetch_or(service == "services/switch/turn_on" && request.body.contains("real"), SeqCst);
            Answer::ok("[]")
        }
    })
    .await;
    let mut stock = Stock::start(&["real", "radio", "gone"]).await;
    let devices = ["real", "radio", "gone"].map(|id| format!("{id}={}#switch.{id}", hub.url)).join(" ");
    let command =
        || stock.worker_command("http", "web", &format!("--preset home-assistant --device {devices}"));
    let (mut without, mut with) = (command(), command());
    without.env_remove("HASS_TOKEN");
    run(without).await.says("HASS_TOKEN is not set");
    with.env("HASS_TOKEN", "secret");
    let _worker = Process::spawn(with);
    stock.wait_for_worker("web", &["real", "radio", "gone"]).await;

    ends(stock.send("real", "switch.set", json!({ "on": true })).await, CONFIRMED);
    ends(stock.send("gone", "switch.toggle", json!({})).await, NEVER_SENT);
    stock.give_up_soon("radio").await;
    ends(stock.send("radio", "switch.set", json!({ "on": true })).await, IN_DOUBT);
    assert_eq!(hub.targets("/services/switch"), ["POST /api/services/switch/turn_on"; 2]);
}
