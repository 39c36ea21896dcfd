//! Masks the values of sensitive params in what a device or a handler gives back.

use serde_json::Value;

use super::json::Object;

/// Stands for a sensitive param's whole value.
pub const REDACTED: &str = "[sensitive]";
const MASK: &str = "***";

/// The texts to hide, longest first so that one inside another leaves nothing of it.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn new(params: &Object, sensitive: &[String]) -> Self {
        let mut secrets = Self::default();
        sensitive.iter().filter_map(|name| params.get(name)).for_each(|value| secrets.collect(value));
        secrets.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.0.dedup();
        secrets
    }

    fn collect(&mut self, value: &Value) {
        match value {
            Value::String(text) if !text.is_empty() => {
                // A device that echoes its input as text shows the JSON spelling.
                let quoted = value.to_string();
                self.0.extend([text.clone(), quoted[1..quoted.len() - 1].to_owned()]);
            }
            Value::Number(number) => self.0.push(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(object) => object.values().for_each(|item| self.collect(item)),
            Value::String(_) | Value::Bool(_) | Value::Null => {}
        }
    }

    pub fn text(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, MASK))
    }

    pub fn value(&self, value: Value) -> Value {
        if self.0.is_empty() {
            return value;
        }
        match value {
            Value::String(text) => Value::String(self.text(text)),
            Value::Number(number) if self.0.contains(&number.to_string()) => MASK.into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(object) => {
                object.into_iter().map(|(key, item)| (self.text(key), self.value(item))).collect()
            }
            Value::Number(_) | Value::Bool(_) | Value::Null => value,
        }
    }
}
