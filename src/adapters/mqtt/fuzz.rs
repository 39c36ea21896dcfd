use tokio::time::Instant;

use super::{
    Gateway, PRESETS,
    broker::{Listener, Message, Settings},
    gateway::lock,
    hearing::Hearing,
};
use crate::{
    adapters::{InvalidSetting, config::Source},
    model::fuzz::{Fuzz, cases},
    worker::Devices,
};

/// For each preset, a device's announcement and then what else it says.
const TALK: [(&str, &[(&str, &str)]); 4] = [
    (
        "esphome",
        &[
            (
                "homeassistant/switch/porch/relay/config",
                r#"{"~":"porch","cmd_t":"~/relay/command","stat_t":"~/relay/state","avty_t":"~/status","opt":false}"#,
            ),
            ("porch/relay/state", "0.5"),
            ("porch/status", "online"),
        ],
    ),
    (
        "shelly",
        &[
            ("plug/online", "true"),
            ("gateway/rpc", r#"{"id":1,"error":{"code":-103,"message":"no"},"result":{"was_on":true}}"#),
            ("plug/events/rpc", r#"{"params":{"switch:0":{"output":true}}}"#),
        ],
    ),
    (
        "tasmota",
        &[
            (
                "tasmota/discovery/AB/config",
                r#"{"t":"plug","ft":"%prefix%/%topic%/","tp":["cmnd","stat","tele"],"hn":"h","mac":"AB",
                "rl":[1,0],"so":{"4":0},"state":["OFF","ON"]}"#,
            ),
            ("stat/plug/RESULT", r#"{"POWER":"ON"}"#),
            ("tele/plug/LWT", "Online"),
        ],
    ),
    (
        "zigbee2mqtt-confirmed",
        &[
            ("zigbee2mqtt/bridge/devices", r#"[{"type":"Router","friendly_name":"lamp","disabled":false}]"#),
            (
                "zigbee2mqtt/bridge/info",
                r#"{"config":{"advanced":{"cache_state":false},"device_options":{"optimistic":false},"devices":{"a":{}}}}"#,
            ),
            ("zigbee2mqtt/bridge/state", r#"{"state":"online"}"#),
            ("zigbee2mqtt/lamp", r#"{"state":"ON"}"#),
        ],
    ),
];

/// It connects to nothing.
fn gateway(source: Source) -> Result<Gateway, InvalidSetting> {
    Gateway::new(
        source,
        Settings { url: "mqtt://127.0.0.1".into(), client_id: "gateway".into(), ..Settings::default() },
    )
}

#[test]
fn a_damaged_config_is_refused_or_loads() {
    let mut fuzz = Fuzz::seeded();
    let loaded = cases(200).filter(|_| {
        let (name, sound) = *fuzz.pick(PRESETS);
        gateway(Source::file(name, fuzz.text(sound))).is_ok()
    });
    assert!(loaded.count() > 0);
}

#[tokio::test]
async fn no_message_of_a_device_stops_the_gateway_or_spoils_its_subscriptions() {
    let mut fuzz = Fuzz::seeded();
    for (preset, talk) in TALK {
        let shared = gateway(Source::preset(preset)).unwrap().shared;
        let hearing = Hearing::new(shared.clone(), Devices::new().0);
        let hear = |topic: &str, payload: Vec<u8>, retained| {
            let (topic, payload, heard) = (topic.into(), payload.into(), Instant::now());
            hearing.message(Message { topic, payload, retained, correlation: None, heard });
        };
        for case in cases(300) {
            hear(talk[0].0, talk[0].1.into(), true);
            assert!(lock(&shared.roster).served().next().is_some(), "{preset}");
            let (topic, payload) = *fuzz.pick(talk);
            match case % 8 {
                0 => hear(&fuzz.text(topic), payload.into(), false),
                _ => hear(topic, fuzz.bytes(payload.as_bytes()), case % 3 == 0),
            }
            // A broker drops a client that asks for a malformed filter, and with it every other device.
            for filter in hearing.subscriptions().lasting {
                let is_sound = filter.len() <= u16::MAX.into() && !filter.contains(char::is_control);
                assert!(is_sound && rumqttc_v5::valid_filter(&filter), "{filter:.200}");
            }
        }
    }
}
