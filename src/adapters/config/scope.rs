//! The values that a template sees.

use std::{collections::BTreeMap, fmt, sync::Arc};

use minijinja::{
    Value,
    value::{Object, ValueKind},
};
use serde_json::Value as Json;

use super::{Profile, Shape};
use crate::model::json;

/// Variables may be made of others, this deep. That also ends a circle.
const DEPTH: u8 = 4;

/// The file's `[vars]`.
pub type Vars = BTreeMap<Arc<str>, Shape>;

/// The variables that one device or the bridge has for itself.
pub type Fields = Box<[(Arc<str>, Value)]>;

#[derive(Clone)]
pub struct Scope {
    vars: Arc<Vars>,
    common: Arc<Fields>,
    device: Option<Arc<Profile>>,
    event: Vec<(&'static str, Value)>,
    depth: u8,
}

impl Scope {
    pub fn new(vars: &Arc<Vars>, common: &Arc<Fields>, device: Option<&Arc<Profile>>) -> Self {
        Self {
            vars: vars.clone(),
            common: common.clone(),
            device: device.cloned(),
            event: Vec::new(),
            depth: 0,
        }
    }

    /// With what is known of one command or message.
    pub fn with(&self, event: Vec<(&'static str, Value)>) -> Value {
        Value::from_object(Self { event, ..self.clone() })
    }

    pub fn alone(&self) -> Value {
        self.with(Vec::new())
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let of_event = self.event.iter().find(|(name, _)| *name == key).map(|(_, value)| value.clone());
        of_event.or_else(|| self.device.as_ref()?.get(key)).or_else(|| field(&self.common, key)).or_else(
            || {
                // It does not see the event, so that nothing from a caller passes for the operator's own text.
                let inner = || Self {
                    depth: self.depth + 1,
                    ..Self::new(&self.vars, &self.common, self.device.as_ref())
                };
                let shape = self.vars.get(key).filter(|_| self.depth < DEPTH)?;
                shape.constant().cloned().or_else(|| shape.find_value(&Value::from_object(inner())))
            },
        )
    }
}

/// Params and variables can be secret.
impl fmt::Debug for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Scope")
    }
}

pub(super) fn field(fields: &Fields, key: &str) -> Option<Value> {
    fields.iter().find(|(name, _)| **name == *key).map(|(_, value)| value.clone())
}

/// A payload as `text`, and as `json` if it parses.
pub fn received(payload: &[u8]) -> Vec<(&'static str, Value)> {
    let text = String::from_utf8_lossy(payload);
    let json = serde_json::from_str(&text).map_or(Value::UNDEFINED, |json| from_json(&json));
    vec![("text", text.trim().into()), ("json", json)]
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(object) => {
            Value::from_pairs(object.iter().map(|(key, item)| (key.as_str(), from_json(item))))
        }
    }
}

/// Leaves out the keys that have no value.
pub(super) fn to_json(value: &Value) -> Json {
    let items = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => Json::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number if value.is_integer() => value.as_i64().into(),
        ValueKind::Number => f64::try_from(value.clone()).map_or(Json::Null, json::number),
        ValueKind::Seq | ValueKind::Iterable => items().map(|item| to_json(&item)).collect(),
        ValueKind::Map => items()
            .filter_map(|key| {
                Some((key.to_string(), value.get_item(&key).ok().filter(|it| !it.is_undefined())?))
            })
            .map(|(key, item)| (key, to_json(&item)))
            .collect(),
        _ => value.to_string().into(),
    }
}
