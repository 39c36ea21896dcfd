//! Protobuf `Struct` and `Value` as JSON.

use prost_types::{ListValue, Struct, value::Kind};
use serde_json::Value;

use crate::model::json::{Object, number};

pub fn value(wire: prost_types::Value) -> Value {
    match wire.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => Value::Bool(flag),
        Some(Kind::NumberValue(double)) => number(double),
        Some(Kind::StringValue(text)) => Value::String(text),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(value).collect(),
        Some(Kind::StructValue(fields)) => Value::Object(object(fields)),
    }
}

pub fn object(wire: Struct) -> Object {
    // `collect` would first gather and sort what is in order already.
    let mut object = Object::new();
    object.extend(wire.fields.into_iter().map(|(key, field)| (key, value(field))));
    object
}

pub fn value_to_wire(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => {
            Kind::ListValue(ListValue { values: items.iter().map(value_to_wire).collect() })
        }
        Value::Object(object) => Kind::StructValue(object_to_wire(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

pub fn object_to_wire(object: &Object) -> Struct {
    let mut wire = Struct::default();
    wire.fields.extend(object.iter().map(|(key, value)| (key.clone(), value_to_wire(value))));
    wire
}
