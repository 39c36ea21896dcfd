//! Makes a form from a type's schema. The server still checks what the form sends.

use serde_json::{Value, json};

use crate::model::{TypeName, catalog::CommandType};

pub fn control(name: &TypeName, kind: &CommandType) -> Value {
    let schema = kind.params_schema.as_ref().map(|schema| schema.source());
    json!({
        "type": name,
        "revision": kind.revision,
        "description": kind.description,
        "side_effect": kind.policy.side_effect,
        "fields": fields(schema.unwrap_or(&Value::Null), &kind.sensitive_params),
        // Without a list of properties, any params may be right.
        "takes_json": schema.is_none_or(|schema| !schema["properties"].is_object()),
    })
}

fn fields(schema: &Value, sensitive: &[String]) -> Vec<Value> {
    let required = |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for name in sensitive {
        properties.entry(name).or_insert(json!({ "type": "string" }));
    }
    let fields = properties.iter().map(|(name, property)| {
        let choices = match (&property["enum"], property["type"].as_str()) {
            (Value::Array(choices), _) => choices.clone(),
            (_, Some("boolean")) => vec![json!(true), json!(false)],
            _ => Vec::new(),
        };
        let is_secret = sensitive.contains(name);
        let label = |choice: &Value| choice.as_str().map_or_else(|| choice.to_string(), str::to_owned);
        let choices = choices.iter().filter(|_| !is_secret).map(|choice| [choice.to_string(), label(choice)]);
        json!({
            "name": name,
            "title": property["title"].as_str().unwrap_or(name),
            "hint": property["description"].as_str(),
            "kind": property["type"].as_str().filter(|kind| ["string", "integer", "number"].contains(kind)),
            "choices": Vec::from_iter(choices),
            "required": required(name),
            "is_secret": is_secret,
            "min": property["minimum"].as_number(),
            "max": property["maximum"].as_number(),
        })
    });
    fields.collect()
}
