//! The command types of a run, with what the checker knows of them.

use std::{fmt::Write, time::Duration};

use actonce::model::SideEffect;

pub const ACK_TIMEOUT: Duration = Duration::from_millis(300);
pub const EXECUTION_TIMEOUT: Duration = Duration::from_millis(500);
/// The last has a wake type.
pub const DEVICES: [&str; 3] = ["door", "pump", "tv"];

/// Each with its side effect and its other settings. Callers use all but the last two.
pub const TYPES: [(&str, SideEffect, &str); 9] = [
    ("unlock", SideEffect::Action, ""),
    ("pulse", SideEffect::Action, "retry = 'never'"),
    ("charge", SideEffect::Irreversible, ""),
    ("set", SideEffect::DesiredState, ""),
    ("read", SideEffect::None, ""),
    ("stop", SideEffect::Action, "lane = 'stop'\nwhen_busy = 'reject'\nheartbeat_timeout = '200ms'"),
    ("key", SideEffect::Action, "completion = 'handed_off'"),
    ("wake", SideEffect::Action, ""),
    ("ping", SideEffect::None, "lane = 'ping'"),
];

pub fn side_effect(type_name: &str) -> SideEffect {
    TYPES.iter().find(|(name, ..)| *name == type_name).unwrap().1
}

pub fn text(devices: usize) -> String {
    let mut text = String::new();
    for (index, name) in DEVICES.iter().rev().enumerate() {
        let wake = if index == 0 { "wake = 'wake'" } else { "" };
        writeln!(text, "[devices.{name}]\nlabels.in_use = '{}'\n{wake}", index < devices).unwrap();
    }
    for (name, side_effect, rest) in TYPES {
        let (ack, execution) = (ACK_TIMEOUT.as_millis(), EXECUTION_TIMEOUT.as_millis());
        writeln!(
            text,
            "[types.{name}]\nside_effect = '{side_effect}'\ndispatch_timeout = '2s'\nack_timeout = '{ack}ms'\n\
             execution_timeout = '{execution}ms'\n{rest}"
        )
        .unwrap();
    }
    text
}
