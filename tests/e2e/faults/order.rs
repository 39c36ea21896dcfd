//! The commands of the run. An ID names its device and type, so a device's record needs nothing else.

use actonce::model::SideEffect;
use serde_json::json;

use super::{ACK_TIMEOUT, DISPATCH_TIMEOUT, EXECUTION_TIMEOUT, devices, roll};
use crate::harness::*;

/// One for each side effect, and so for each way to retry. The unsafe ones are drawn more often.
pub const TYPES: [(&str, &str, u64); 4] =
    [("read", "none", 1), ("set", "desired_state", 1), ("dose", "action", 4), ("charge", "irreversible", 2)];

/// Ends the second ID of an intent.
const TWIN: &str = "twin";
const TWIN_EVERY: u64 = 16;

pub fn catalog() -> String {
    let [dispatch, ack, execution] =
        [DISPATCH_TIMEOUT, ACK_TIMEOUT, EXECUTION_TIMEOUT].map(|it| it.as_secs());
    // Nobody is there to rule on a held lane.
    let entry = |(name, side_effect, _)| {
        format!(
            "types.{name} = {{ side_effect = '{side_effect}', completion = 'reply', on_unknown = 'continue', \
             dispatch_timeout = '{dispatch}s', ack_timeout = '{ack}s', execution_timeout = '{execution}s' }}\n"
        )
    };
    TYPES.map(entry).concat()
}

/// The command with this number, and for some a twin with another ID and the same intent key.
pub fn numbered(number: u64, devices: devices::Names) -> (pb::CommandSpec, Option<pb::CommandSpec>) {
    let device = devices.pick(number);
    let mut weighted =
        TYPES.iter().flat_map(|(name, _, weight)| std::iter::repeat_n(*name, *weight as usize));
    let kind = weighted.nth(roll((number, "type"), TYPES.iter().map(|it| it.2).sum()) as usize).unwrap();
    let id = format!("{number:08}.{device}.{kind}");
    let mut command = match kind {
        "set" => spec_with(&id, &device, kind, json!({ "value": number })),
        _ => spec(&id, &device, kind),
    };
    command.intent_key = Order::of(&id).intent_key.unwrap_or_default().into();
    let twin = (!command.intent_key.is_empty())
        .then(|| pb::CommandSpec { command_id: format!("{id}.{TWIN}"), ..command.clone() });
    (command, twin)
}

pub struct Order<'a> {
    pub device: &'a str,
    pub side_effect: SideEffect,
    pub intent_key: Option<&'a str>,
}

impl<'a> Order<'a> {
    pub fn of(id: &'a str) -> Self {
        let mut parts = id.split('.');
        let [number, device, kind] = [(); 3].map(|()| parts.next().unwrap());
        let side_effect = TYPES.iter().find(|it| it.0 == kind).unwrap().1.parse().unwrap();
        let has_intent =
            side_effect >= SideEffect::Action && number.parse::<u64>().unwrap() % TWIN_EVERY == 0;
        Self { device, side_effect, intent_key: has_intent.then_some(number) }
    }
}
