//! What a message or response says of a device's presence and state.

use minijinja::Value;
use serde_json::Value as Json;

use super::{Layers, Reader, Shape, Stage};
use crate::{
    model::{Presence, Refusal, json::Object},
    worker::Update,
};

pub const STATUS_KEYS: [&str; 4] = ["online", "asleep", "state", "cached"];

pub struct StatusRule {
    online: Option<Shape>,
    asleep: Option<Shape>,
    state: Option<Shape>,
    cached: Option<Shape>,
}

#[derive(Default)]
pub struct Status {
    pub presence: Option<Presence>,
    pub asleep: Option<bool>,
    pub state: Object,
    pub cached: bool,
}

impl StatusRule {
    pub fn read(reader: &Reader, table: &Layers) -> Result<Self, Refusal> {
        let [online, asleep, state, cached] = STATUS_KEYS.map(|key| reader.shape(table, key, Stage::Answer));
        Ok(Self { online: online?, asleep: asleep?, state: state?, cached: cached? })
    }

    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    pub fn apply(&self, answer: &Value) -> Status {
        let find = |shape: &Option<Shape>| shape.as_ref()?.find(answer);
        let presence = |online| if online { Presence::Online } else { Presence::Offline };
        Status {
            presence: find(&self.online).and_then(|it| it.as_bool()).map(presence),
            asleep: find(&self.asleep).and_then(|it| it.as_bool()),
            state: if let Some(Json::Object(state)) = find(&self.state) { state } else { Object::new() },
            cached: self.cached.as_ref().is_some_and(|it| it.holds(answer)),
        }
    }
}

impl Status {
    pub fn is_empty(&self) -> bool {
        self.presence.is_none() && self.asleep.is_none() && self.state.is_empty()
    }

    pub fn send(self, update: Update) {
        let update = self.presence.into_iter().fold(update, Update::presence);
        self.asleep.into_iter().fold(update, Update::asleep).state(self.state).cached(self.cached).send();
    }
}
