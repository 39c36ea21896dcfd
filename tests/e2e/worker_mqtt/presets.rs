//! Each preset against a stand-in that follows its device's documentation.

use pb::{Evidence, Presence, State};

use super::*;

#[tokio::test]
async fn a_discovered_tasmota_relay_confirms_a_state_and_never_a_toggle() {
    let (stock, broker) = (Stock::start(&["plug", "strip-2"]).await, Mosquitto::start().await);
    let plug = tasmota(&broker, "plug").await;
    let announcement = |topic: &str, relays: [u8; 3], full_topic: &str| {
        json!({
            "t": topic, "ft": full_topic, "tp": ["cmnd", "stat", "tele"], "hn": "host", "mac": "A1B2C3",
            "rl": relays, "so": { "4": 0 }, "state": ["OFF", "ON", "TOGGLE", "HOLD"],
        })
    };
    plug.retain("tasmota/discovery/A/config", announcement("plug", [1, 0, 0], "%prefix%/%topic%/")).await;
    let _gateway = gateway(&stock, &broker.url(), "--preset tasmota").await;
    stock.wait_for_presence("plug", Presence::Online).await;

    let set = ends(stock.send("plug", "switch.set", on(true)).await, CONFIRMED);
    assert_eq!(set.evidence(), Evidence::ObservedState);
    assert_eq!(stock.send("plug", "switch.set", on(true)).await.state(), State::AlreadySatisfied);
    let toggle = ends(stock.send("plug", "switch.toggle", json!({})).await, HANDED_OFF);
    assert_eq!(toggle.message, "Sent, not confirmed.");
    assert_eq!(commands(&plug).await, ["cmnd/plug/POWER1 ON", "cmnd/plug/POWER1 TOGGLE"]);

    // One that comes later, with two relays and topics of its own, was online before it was announced.
    let answer = |_: &str, _: &str| vec![("home/strip/stat/RESULT".into(), r#"{"POWER2":"ON"}"#.into())];
    let strip = MqttClient::connect(&broker, "strip", "home/strip/cmnd/#", None, answer).await;
    strip.retain("home/strip/tele/LWT", "Online").await;
    strip
        .retain("tasmota/discovery/B/config", announcement("strip", [1, 1, 0], "home/%topic%/%prefix%/"))
        .await;
    stock.wait_for_presence("strip-2", Presence::Online).await;
    ends(stock.send("strip-2", "switch.set", on(true)).await, CONFIRMED);
    assert_eq!(commands(&strip).await, ["home/strip/cmnd/POWER2 ON"]);

    strip.retain("tasmota/discovery/B/config", "").await;
    stock.wait_for_presence("strip-2", Presence::Unknown).await;
    drop(plug);
    stock.wait_for_presence("plug", Presence::Offline).await;
}

#[tokio::test]
async fn a_shelly_reply_counts_only_for_the_command_that_it_answers() {
    let (stock, broker) = (Stock::start(&["shellyplus1-a"]).await, Mosquitto::start().await);
    let shelly = MqttClient::listen(&broker, "shelly", "shellyplus1-a/rpc").await;
    shelly.retain("shellyplus1-a/online", true).await;
    let _gateway = gateway(&stock, &broker.url(), "--preset shelly --mqtt-version 3.1.1").await;
    stock.wait_for_presence("shellyplus1-a", Presence::Online).await;

    stock.submit(spec("first", "shellyplus1-a", "switch.toggle")).await.unwrap();
    let (topic, success) =
        shelly_reply(&shelly.wait_for_message(1).await, json!({ "result": { "was_on": false } }));
    shelly.publish(&topic, &success).await;
    assert_eq!(
        ends(stock.wait_for("first", State::Succeeded).await, CONFIRMED).evidence(),
        Evidence::DeviceReply
    );

    stock
        .submit(spec_with("second", "shellyplus1-a", "switch.pulse", json!({ "seconds": 5 })))
        .await
        .unwrap();
    let request = shelly.wait_for_message(2).await;
    assert!(request.contains(r#""params":{"id":0,"on":true,"toggle_after":5}"#), "{request}");
    shelly.publish(&topic, &success).await;
    let (_, refusal) =
        shelly_reply(&request, json!({ "error": { "code": -105, "message": "No such switch" } }));
    shelly.publish(&topic, refusal).await;
    assert_eq!(ends(stock.wait_for("second", State::Rejected).await, REJECTED).error_code, "-105");

    shelly.publish("shellyplus1-a/events/rpc", json!({ "params": { "switch:0": { "output": true } } })).await;
    stock.wait_for_state("shellyplus1-a", "on", json!(true), false).await;
    assert_eq!(commands(&shelly).await.len(), 2);
}

/// It echoes what it is asked for, as it does by default.
async fn zigbee2mqtt(broker: &Mosquitto) -> MqttClient {
    let echo = |topic: &str, payload: &str| vec![(topic.replace("/set", ""), payload.to_owned())];
    let bridge = MqttClient::connect(broker, "bridge", "zigbee2mqtt/+/+/set", None, echo).await;
    let devices = json!([
        { "friendly_name": "Coordinator", "type": "Coordinator" },
        { "friendly_name": "hall/lamp", "type": "Router", "definition": "x".repeat(100_000) },
        { "friendly_name": "Küche", "type": "Router" },
    ]);
    bridge.retain("zigbee2mqtt/bridge/devices", devices).await;
    bridge.retain("zigbee2mqtt/hall/lamp/availability", json!({ "state": "online" })).await;
    bridge
}

#[tokio::test]
async fn zigbee2mqtt_on_its_defaults_is_sent_and_not_confirmed() {
    let (stock, broker) = (Stock::start(&["hall/lamp"]).await, Mosquitto::start().await);
    let bridge = zigbee2mqtt(&broker).await;
    let gateway = gateway(&stock, &broker.url(), "--preset zigbee2mqtt").await;
    stock.wait_for_presence("hall/lamp", Presence::Online).await;
    stock.wait_for_worker("gateway", &["K%C3%BCche"]).await;

    for _ in 0..2 {
        let sent = ends(stock.send("hall/lamp", "switch.set", on(true)).await, HANDED_OFF);
        assert!(format!("{:?}", sent.result).contains("cache_state"), "{sent:?}");
        stock.wait_for_state("hall/lamp", "on", json!(true), true).await;
    }
    assert_eq!(commands(&bridge).await, [r#"zigbee2mqtt/hall/lamp/set {"state":"ON"}"#; 2]);
    assert!(gateway.stderr().contains("cache_state"));

    for (state, presence) in [("offline", Presence::Unknown), ("online", Presence::Online)] {
        bridge.retain("zigbee2mqtt/bridge/state", json!({ "state": state })).await;
        stock.wait_for_presence("hall/lamp", presence).await;
    }
}

#[tokio::test]
async fn zigbee2mqtt_confirms_only_while_the_bridge_says_that_it_does_not_echo() {
    let (mut stock, broker) = (Stock::start(&["lamp"]).await, Mosquitto::start().await);
    let bridge = zigbee2mqtt(&broker).await;
    let info = |optimistic: bool| {
        let devices = json!({ "0x1": { "optimistic": optimistic }, "0x2": {} });
        json!({ "config": { "advanced": { "cache_state": false }, "device_options": { "optimistic": false }, "devices": devices } })
    };
    bridge.retain("zigbee2mqtt/bridge/info", info(false)).await;
    let _gateway =
        gateway(&stock, &broker.url(), "--preset zigbee2mqtt-confirmed --device lamp=hall/lamp").await;
    stock.wait_for_presence("lamp", Presence::Online).await;
    ends(stock.send("lamp", "switch.set", on(true)).await, CONFIRMED);

    bridge.retain("zigbee2mqtt/bridge/info", info(true)).await;
    bridge.publish("zigbee2mqtt/hall/lamp", json!({ "state": "ON" })).await;
    stock.wait_for_state("lamp", "on", json!(true), true).await;
    stock.give_up_soon("lamp").await;
    ends(stock.send("lamp", "switch.set", on(false)).await, IN_DOUBT);
}

#[tokio::test]
async fn presets_that_share_a_type_stay_honest_whichever_came_first() {
    for first in ["zigbee2mqtt", "tasmota"] {
        let (mut stock, broker) = (Stock::start(&["hall/lamp", "dead"]).await, Mosquitto::start().await);
        let _bridge = zigbee2mqtt(&broker).await;
        let mut gateways = Vec::new();
        let mut presets = [("zigbee2mqtt", "hall/lamp"), ("tasmota", "dead")];
        presets.sort_by_key(|(preset, _)| *preset != first);
        for (preset, device) in presets {
            gateways.push(stock.worker(
                "mqtt",
                preset,
                &format!("--broker {} --preset {preset} --device {device}", broker.url()),
            ));
            stock.wait_for_worker(preset, &[device]).await;
            stock.give_up_soon(device).await;
        }
        let (echoed, dead) = tokio::join!(
            stock.send("hall/lamp", "switch.set", on(true)),
            stock.send("dead", "switch.set", on(true))
        );
        ends(echoed, if first == "tasmota" { IN_DOUBT } else { HANDED_OFF });
        ends(dead, IN_DOUBT);
    }
}

#[tokio::test]
async fn esphome_confirms_by_a_rounded_echo_but_not_by_retained_or_assumed_state() {
    let [relay, level, remote] = ["porch/switch/relay", "porch/number/level", "porch/switch/remote"];
    let (mut stock, broker) = (Stock::start(&[relay, level, remote]).await, Mosquitto::start().await);
    let answer = |topic: &str, payload: &str| match topic.replace("/command", "/state") {
        topic if topic.contains("level") => vec![(topic, f64::from(0.1f32).to_string())],
        topic if topic.contains("remote") => vec![(topic, payload.into())],
        _ => Vec::new(),
    };
    let node = MqttClient::connect(&broker, "porch", "porch/+/+/command", None, answer).await;
    for entity in [relay, level, remote] {
        let topic = entity.replace("porch/switch", "switch/porch").replace("porch/number", "number/porch");
        let config = json!({ "cmd_t": format!("{entity}/command"), "stat_t": format!("{entity}/state"), "avty_t": "porch/status", "opt": entity == remote });
        node.retain(&format!("homeassistant/{topic}/config"), config).await;
    }
    node.retain("porch/status", "online").await;
    node.retain("porch/switch/relay/state", "ON").await;
    let _gateway = gateway(&stock, &broker.url(), "--preset esphome").await;
    stock.wait_for_state(relay, "on", json!(true), true).await;
    stock.wait_for_worker("gateway", &[level, remote]).await;

    ends(stock.send(level, "number.set", json!({ "value": 0.1 })).await, CONFIRMED);
    ends(stock.send(level, "switch.toggle", json!({})).await, REJECTED);
    for device in [relay, level, remote] {
        stock.give_up_soon(device).await;
    }
    let other_level = stock.send(level, "number.set", json!({ "value": 0.2 }));
    let outcomes = tokio::join!(
        other_level,
        stock.send(relay, "switch.set", on(true)),
        stock.send(remote, "switch.set", on(true))
    );
    <[_; 3]>::from(outcomes).into_iter().for_each(|outcome| drop(ends(outcome, IN_DOUBT)));
    node.wait_for_message(4).await;
    assert_eq!(commands(&node).await.len(), 4);
}
