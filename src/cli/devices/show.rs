//! Shows devices.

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

pub fn changes(response: &pb::StreamDevicesResponse, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        json::say_each("Device", &response.devices)?;
        let gone = |id| json::say(&json!({ "device_id": id, "gone": true }));
        return response.gone_device_ids.iter().try_for_each(gone);
    }
    let now = jiff::Timestamp::now();
    let present = response.devices.iter().map(|device| {
        let state =
            device.state.iter().map(|(key, reading)| format!("{key}={}", wording::value(&reading.value)));
        joined([device.device_id.clone(), presence(device), joined(state, " ")], "  ")
    });
    let gone = response.gone_device_ids.iter().map(|id| format!("{id}  removed, or no longer matching"));
    present.chain(gone).try_for_each(|line| output::say(format_args!("{now:.3}  {}", inert(&line))))
}

fn presence(device: &pb::Device) -> String {
    let presence = word(device.presence().known());
    joined([&presence, flag(device.asleep, "asleep"), flag(device.delayed, "delayed")], ", ")
}
