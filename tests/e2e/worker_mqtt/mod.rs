//! `actonce worker mqtt` on a real broker. Each test counts what the device really received.

mod custom;
mod faults;
mod presets;
mod setup;

use serde_json::{Value, json};

use crate::harness::{stock::*, *};

async fn gateway(stock: &Stock, broker_url: &str, arguments: &str) -> Process {
    let mut gateway = stock.worker("mqtt", "gateway", &format!("--broker {broker_url} {arguments}"));
    gateway.wait_for_line("Connected to the broker").await;
    gateway
}

/// A relay that starts off, and is online until it is dropped.
async fn tasmota(broker: &Mosquitto, name: &'static str) -> MqttClient {
    let (will, mut on) = (format!("tele/{name}/LWT"), false);
    let answer = move |_: &str, payload: &str| {
        on = match payload {
            "ON" | "OFF" => payload == "ON",
            "TOGGLE" => !on,
            _ => on,
        };
        vec![(format!("stat/{name}/RESULT"), json!({ "POWER": if on { "ON" } else { "OFF" } }).to_string())]
    };
    let device =
        MqttClient::connect(broker, name, &format!("cmnd/{name}/#"), Some((&will, "Offline")), answer).await;
    device.retain(&will, "Online").await;
    device
}

/// Without the reads that a gateway makes while it waits.
async fn commands(device: &MqttClient) -> Vec<String> {
    let is_read = |it: &String| it.ends_with(' ') || it.contains("/get ") || it.contains("GetStatus");
    device.received().await.into_iter().filter(|it| !is_read(it)).collect()
}

fn shelly_reply(request: &str, mut reply: Value) -> (String, String) {
    let request: Value = serde_json::from_str(request).unwrap();
    reply["id"] = request["id"].clone();
    (format!("{}/rpc", request["src"].as_str().unwrap()), reply.to_string())
}

fn on(on: bool) -> Value {
    json!({ "on": on })
}
