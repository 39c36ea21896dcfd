//! A type's JSON Schema for params, compiled once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::json::Object;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct ParamsSchema {
    source: Value,
    validator: Arc<jsonschema::Validator>,
}

impl ParamsSchema {
    pub fn source(&self) -> &Value {
        &self.source
    }

    /// The error names the first param that does not fit. It never repeats a value, which may be secret.
    pub fn check(&self, params: &Object) -> Result<(), String> {
        let params = Value::Object(params.clone());
        self.validator
            .validate(&params)
            .map_err(|error| format!("params{}: {}", error.instance_path(), error.masked_with("the value")))
    }
}

impl TryFrom<Value> for ParamsSchema {
    type Error = String;
    fn try_from(source: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&source).map_err(|error| error.to_string())?;
        Ok(Self { source, validator: Arc::new(validator) })
    }
}

impl From<ParamsSchema> for Value {
    fn from(schema: ParamsSchema) -> Self {
        schema.source
    }
}

impl PartialEq for ParamsSchema {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
