//! Shows devices.

use std::collections::HashMap;

use serde_json::json;

use crate::{
    cli::{
        json::{self, Json},
        output::{self, inert},
        wording::{self, age, flag, joined, word},
    },
    wire::pb,
};

pub fn table(devices: &[pb::Device], with_header: bool) -> anyhow::Result<()> {
    let rows = devices.iter().map(|device| {
        [
            device.device_id.clone(),
            presence(device),
            age(device.presence_time),
            device.worker_ids.join(", "),
            wording::labels(&device.labels),
        ]
    });
    output::table(
        ["ID", "PRESENCE", "SINCE", "WORKERS", "LABELS"].map(|title| flag(with_header, title)),
        rows,
    )
}

pub fn full(device: &pb::Device) -> anyhow::Result<()> {
    output::say(inert(&device.device_id))?;
    let unserved = flag(device.worker_ids.is_empty(), "none attached");
    output::fields([
        ("presence", joined([presence(device), age(device.presence_time)], ", since ")),
        ("workers", device.worker_ids.join(", ") + unserved),
        ("labels", wording::labels(&device.labels)),
        ("woken by", device.wake.clone()),
    ])?;
    if device.state.is_empty() {
        return output::say("\nIt has reported no state.");
    }
    output::say("")?;
    let rows = device.state.iter().map(|(key, reading)| {
        let heard = joined([&age(reading.time), flag(reading.cached, "(cached)")], " ");
        [key.clone(), heard, wording::value(&reading.value)]
    });
    output::table(["KEY", "HEARD", "VALUE"], rows)
}

/// Prints a stream of devices.
pub struct Changes {
    json: Json,
    /// A reading that was only heard again would repeat its device's line.
    last_lines: HashMap<String, String>,
}

impl Changes {
    pub fn new(json: Json) -> Self {
        Self { json, last_lines: HashMap::new() }
    }

    pub fn show(&mut self, response: &pb::StreamDevicesResponse) -> anyhow::Result<()> {
        if self.json.wanted {
            json::say_each("Device", &response.devices)?;
            let gone = |id| json::say(&json!({ "device_id": id, "gone": true }));
            return response.gone_device_ids.iter().try_for_each(gone);
        }
        let now = jiff::Timestamp::now();
        let say = |id, line: &str| output::say(inert(&format!("{now:.3}  {id}  {line}")));
        for device in &response.devices {
            let line = summary(device);
            if self.last_lines.get(&device.device_id) != Some(&line) {
                say(&device.device_id, &line)?;
                self.last_lines.insert(device.device_id.clone(), line);
            }
        }
        for id in &response.gone_device_ids {
            self.last_lines.remove(id);
            say(id, "removed, or no longer matching")?;
        }
        Ok(())
    }
}

fn summary(device: &pb::Device) -> String {
    let state = device.state.iter().map(|(key, reading)| format!("{key}={}", wording::value(&reading.value)));
    let labels = format!("({})", wording::labels(&device.labels));
    joined([&presence(device), &joined(state, " "), flag(!device.labels.is_empty(), &labels)], "  ")
}

fn presence(device: &pb::Device) -> String {
    let presence = word(device.presence().known());
    joined([&presence, flag(device.asleep, "asleep"), flag(device.delayed, "delayed")], ", ")
}
