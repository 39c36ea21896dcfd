//! JSON from callers and devices: its size, how it is made storable, and when two values agree.

use serde_json::{Map, Value, json};

use super::limits;

/// Params, or a device's reported state.
pub type Object = Map<String, Value>;

/// The marker that stands where something was cut.
pub const CUT: &str = "actonce_cut";

/// The JSON of one of our own types. Their keys are all text, so this cannot fail.
pub fn to_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// About the bytes that a value takes as a protobuf `Value`, never fewer.
pub fn size(value: &Value) -> usize {
    const FRAMING: usize = 8;
    match value {
        Value::Null | Value::Bool(_) => 4,
        Value::Number(_) => 11,
        Value::String(text) => text.len() + if text.len() < 120 { 4 } else { FRAMING },
        Value::Array(items) => FRAMING + FRAMING + items.iter().map(size).sum::<usize>(),
        Value::Object(object) => FRAMING + FRAMING + object_size(object),
    }
}

pub fn object_size(object: &Object) -> usize {
    object.iter().map(|(key, value)| key.len() + 8 + size(value)).sum()
}

/// Text that Postgres can hold: NUL is escaped, and whatever is past `limit` bytes is cut and marked.
pub fn storable_text(text: String, limit: usize) -> String {
    const MARK: &str = " [cut]";
    let mut text = if text.contains('\0') { text.replace('\0', "\\0") } else { text };
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(MARK.len())));
        text.push_str(MARK);
    }
    text
}

/// A result that can always be recorded. Applying this twice changes nothing more.
pub fn storable_result(value: Value) -> Value {
    let value = storable(value, limits::NESTING);
    let bytes = size(&value);
    if bytes <= limits::RESULT_BYTES {
        return value;
    }
    let text = match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    json!({
        CUT: format!("The result had about {bytes} bytes, and the limit is {}.", limits::RESULT_BYTES),
        "beginning": storable_text(text, limits::RESULT_BYTES / 2),
    })
}

/// Escapes NUL, cuts what is nested more than `levels` deep, and keeps whole numbers that a double
/// would round as text.
pub fn storable(value: Value, levels: usize) -> Value {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => {
            Value::String(format!("[{CUT}: nested more than {} levels deep]", limits::NESTING))
        }
        Value::Array(items) => items.into_iter().map(|item| storable(item, levels - 1)).collect(),
        Value::Object(mut object) => {
            object.values_mut().for_each(|item| *item = storable(item.take(), levels - 1));
            if object.keys().any(|key| key.contains('\0')) {
                object =
                    object.into_iter().map(|(key, item)| (storable_text(key, usize::MAX), item)).collect();
            }
            Value::Object(object)
        }
        Value::String(text) => Value::String(storable_text(text, usize::MAX)),
        Value::Number(number)
            if !number.is_f64() && number.as_f64().is_some_and(|n| n.abs() >= limits::WHOLE_NUMBER) =>
        {
            Value::String(number.to_string())
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => value,
    }
}

/// A double as JSON, with whole numbers written as `5`, not `5.0`. NaN and infinities become text.
pub fn number(double: f64) -> Value {
    if double.fract() == 0.0 && double.abs() < limits::WHOLE_NUMBER {
        return Value::from(double as i64);
    }
    serde_json::Number::from_f64(double).map_or_else(|| Value::String(double.to_string()), Value::Number)
}

/// Whether a device that reports `shown` is in the state `wanted`. Devices keep fractions as 32-bit
/// floats, so those are compared at that precision.
pub fn shows(shown: &Value, wanted: &Value) -> bool {
    match (shown, wanted) {
        (Value::Number(_), Value::Number(_)) => shown
            .as_f64()
            .zip(wanted.as_f64())
            .is_some_and(|(a, b)| a == b || (b.fract() != 0.0 && a as f32 == b as f32)),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| shows(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && b.iter().all(|(key, b)| a.get(key).is_some_and(|a| shows(a, b)))
        }
        _ => shown == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_result_becomes_storable_and_stays_so() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        for (result, expected) in [
            (deep, "nested more than 20"),
            (json!("é".repeat(300_000)), "the limit is 262144"),
            (json!({ "a\0": "b\0" }), r#"{"a\\0":"b\\0"}"#),
            (json!(9_007_199_254_740_993u64), r#""9007199254740993""#),
        ] {
            let stored = storable_result(result);
            assert!(stored.to_string().contains(expected), "{expected}");
            assert!(size(&stored) <= limits::RESULT_BYTES);
            assert_eq!(storable_result(stored.clone()), stored);
        }
    }

    #[test]
    fn a_rounded_echo_shows_the_state_and_another_value_does_not() {
        for (shown, wanted, agrees) in [
            (json!(f64::from(0.1f32)), json!(0.1), true),
            (json!(f64::from(0.2f32)), json!(0.1), false),
            (json!(5.0), json!(5), true),
            (json!(16_777_216), json!(16_777_217), false),
            (json!("5"), json!(5), false),
        ] {
            assert_eq!(shows(&shown, &wanted), agrees, "{shown} and {wanted}");
        }
    }
}
