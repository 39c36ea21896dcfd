//! The MQTT part of a config file: where commands go, and what the topics mean.

use std::sync::Arc;

use minijinja::Value;

use super::discovery::Discovery;
use crate::{
    adapters::config::{
        Body, Dialect, Fields, Layers, Presets, REPLY_KEYS, Reader, Reply, STATUS_KEYS, Shape, Stage,
        StatusRule, Template,
    },
    model::{Refusal, entry::Entry},
};

/// Each preset's name and file.
pub const PRESETS: &[(&str, &str)] = &[
    ("esphome", include_str!("presets/esphome.toml")),
    ("shelly", include_str!("presets/shelly.toml")),
    ("tasmota", include_str!("presets/tasmota.toml")),
    ("zigbee2mqtt", include_str!("presets/zigbee2mqtt.toml")),
    ("zigbee2mqtt-confirmed", include_str!("presets/zigbee2mqtt-confirmed.toml")),
];

pub(super) struct Rules {
    pub listen: Vec<(Template, StatusRule)>,
    pub read: Option<(Address, Body)>,
    /// The rules for topics that belong to no one device, each with its filter.
    pub notices: Vec<(Template, Notice)>,
    pub serve_discovered: bool,
}

pub(super) struct Address {
    pub topic: Template,
    pub response_topic: Option<Template>,
}

pub(super) enum Notice {
    Reply(Box<Reply>),
    Bridge { online: Option<Shape>, vars: Assignments },
    Discovery(Box<Discovery>),
}

/// Values for some of the file's variables, taken from a message.
pub(super) struct Assignments(Vec<(Arc<str>, Shape)>);

impl Assignments {
    pub fn read(reader: &Reader, table: &Layers) -> Result<Self, Refusal> {
        let assign = |(entry, _): (Entry, _)| {
            Ok((
                reader.var(entry.key).map_err(|problem| entry.refuse(problem))?,
                reader.shape_of(entry, Stage::Notice)?,
            ))
        };
        table.named("vars")?.into_iter().map(assign).collect::<Result<_, _>>().map(Self)
    }

    pub fn evaluate(&self, message: &Value) -> Fields {
        self.0.iter().filter_map(|(name, shape)| Some((name.clone(), shape.find_value(message)?))).collect()
    }
}

impl Dialect for Rules {
    type Address = Address;
    const PRESETS: Presets = PRESETS;
    const KEYS: &[&str] = &["listen", "read", "reply", "bridge", "discover", "serve_discovered"];
    const ADDRESS_KEYS: &[&str] = &["topic", "response_topic"];
    const DEVICE_KEYS: &[&str] = &["name"];
    const RECEIVED: &[&str] = &["text", "json", "levels", "correlation", "item"];

    fn address(reader: &Reader, table: &Layers, stage: Stage) -> Result<Address, Refusal> {
        Ok(Address {
            topic: reader.template(table.require("topic", "devices/{{ name }}/set")?, stage)?,
            response_topic: table.get("response_topic").map(|it| reader.template(it, stage)).transpose()?,
        })
    }

    fn read(reader: &Reader, file: &Layers) -> Result<Self, Refusal> {
        let with_topic = |keys: &[&'static str]| [&["topic"], keys].concat();
        let filter =
            |table: &Layers| reader.template(table.require("topic", "devices/+/news")?, Stage::Start);
        let (mut listen, mut notices) = (Vec::new(), Vec::new());
        for (_, entries) in file.named("listen")? {
            let table = Layers::of(&entries, &with_topic(&STATUS_KEYS))?;
            let topic =
                reader.template(table.require("topic", "devices/{{ name }}/state")?, Stage::Device)?;
            listen.push((topic, StatusRule::read(reader, &table)?));
        }
        if let Some(table) = file.table("reply", &with_topic(&REPLY_KEYS))? {
            table.require("to", "{{ json.id }}")?;
            notices
                .push((filter(&table)?, Notice::Reply(Reply::read(reader, &table, Stage::Notice)?.into())));
        }
        for (_, entries) in file.named("bridge")? {
            let table = Layers::of(&entries, &["topic", "online", "vars"])?;
            let (online, vars) =
                (reader.shape(&table, "online", Stage::Notice)?, Assignments::read(reader, &table)?);
            notices.push((filter(&table)?, Notice::Bridge { online, vars }));
        }
        if let Some(table) = file.table("discover", &with_topic(&Discovery::KEYS))? {
            notices.push((filter(&table)?, Notice::Discovery(Discovery::read(reader, &table)?.into())));
        }
        let read = file.table("read", &with_topic(&Body::KEYS))?.map(|table| {
            Ok::<_, Refusal>((
                Self::address(reader, &table, Stage::Read)?,
                Body::read(reader, &table, Stage::Read)?,
            ))
        });
        let serve_discovered = file.get("serve_discovered").map_or(Ok(false), Entry::flag)?;
        Ok(Self { listen, read: read.transpose()?, notices, serve_discovered })
    }

    fn hears_replies(&self) -> bool {
        self.notices.iter().any(|(_, notice)| matches!(notice, Notice::Reply(_)))
    }

    fn hears_state(&self) -> bool {
        self.listen.iter().any(|(_, rule)| rule.has_state())
    }
}
