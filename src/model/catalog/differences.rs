//! Words the difference between what is stored and what a file says.

use std::{collections::BTreeMap, fmt::Display};

use serde_json::json;

use super::{Adjustment, CommandType, DeclaredDevice, Override};
use crate::model::{Labels, Policy, format_duration, json::storable_text};

/// Keys that have a value, as text.
type Keys = BTreeMap<String, String>;

/// Schemas and descriptions can be long, and a reply lists up to a thousand changes.
const SHOWN_BYTES: usize = 200;

pub fn of_type(old: &CommandType, new: &CommandType) -> Vec<String> {
    between("", &type_keys(old), &type_keys(new))
}

pub(super) fn of_device(old: &DeclaredDevice, new: &DeclaredDevice) -> Vec<String> {
    let [old, new] = [old, new].map(|device| {
        let mut keys = keys([("wake", text(device.wake.as_ref()))]);
        keys.extend(label_keys("labels", &device.labels));
        keys
    });
    between("", &old, &new)
}

pub(super) fn of_overrides(old: &[Override], new: &[Override]) -> Vec<String> {
    let at = |index: usize| {
        let [old, new] = [old, new].map(|all| all.get(index).map(override_keys).unwrap_or_default());
        between(&format!("#{} ", index + 1), &old, &new)
    };
    (0..old.len().max(new.len())).flat_map(at).collect()
}

fn between(prefix: &str, old: &Keys, new: &Keys) -> Vec<String> {
    let shown = |value: Option<&String>| {
        value.map_or("unset".into(), |text| storable_text(text.clone(), SHOWN_BYTES))
    };
    (old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))))
        .filter(|key| old.get(*key) != new.get(*key))
        .map(|key| format!("{prefix}{key}: {} -> {}", shown(old.get(key)), shown(new.get(key))))
        .collect()
}

// These take their values apart in full, so that a new field cannot be left out of the comparison.

pub fn type_keys(kind: &CommandType) -> Keys {
    let CommandType {
        revision: _,
        policy,
        description,
        params_schema,
        sensitive_params,
        compensation,
        requires,
    } = kind;
    let Policy {
        side_effect,
        retry,
        completion,
        lane,
        when_busy,
        on_unknown,
        require_online,
        max_attempts,
        dispatch_timeout,
        ack_timeout,
        execution_timeout,
        heartbeat_timeout,
        state_max_age,
        dedup_retention,
    } = policy;
    let mut keys = keys([
        ("side_effect", text(Some(side_effect))),
        ("completion", text(Some(completion))),
        ("lane", text(Some(lane))),
        ("when_busy", text(Some(when_busy))),
        ("on_unknown", text(Some(on_unknown))),
        ("require_online", text(Some(require_online))),
        ("dedup_retention", Some(format_duration(*dedup_retention))),
        ("description", Some(format!("{description:?}"))),
        ("params_schema", text(params_schema.as_ref().map(|schema| schema.source()))),
        ("sensitive_params", text(Some(json!(sensitive_params)))),
        ("compensation", text(compensation.as_ref())),
        ("requires", text(Some(json!(requires)))),
    ]);
    keys.extend(adjustment_keys(&Adjustment {
        retry: Some(*retry),
        max_attempts: Some(*max_attempts),
        dispatch_timeout: Some(*dispatch_timeout),
        ack_timeout: Some(*ack_timeout),
        execution_timeout: Some(*execution_timeout),
        heartbeat_timeout: *heartbeat_timeout,
        state_max_age: Some(*state_max_age),
    }));
    keys
}

pub fn override_keys(Override { device, labels, type_name, set }: &Override) -> Keys {
    let mut keys = keys([("match.device", text(device.as_ref())), ("match.type", text(type_name.as_ref()))]);
    keys.extend(label_keys("match.labels", labels));
    keys.extend(adjustment_keys(set));
    keys
}

fn adjustment_keys(set: &Adjustment) -> Keys {
    let Adjustment {
        retry,
        max_attempts,
        dispatch_timeout,
        ack_timeout,
        execution_timeout,
        heartbeat_timeout,
        state_max_age,
    } = *set;
    keys([
        ("retry", text(retry)),
        ("max_attempts", text(max_attempts)),
        ("dispatch_timeout", dispatch_timeout.map(format_duration)),
        ("ack_timeout", ack_timeout.map(format_duration)),
        ("execution_timeout", execution_timeout.map(format_duration)),
        ("heartbeat_timeout", heartbeat_timeout.map(format_duration)),
        ("state_max_age", state_max_age.map(format_duration)),
    ])
}

fn label_keys(prefix: &str, labels: &Labels) -> impl Iterator<Item = (String, String)> {
    labels.iter().map(move |(key, value)| (format!("{prefix}.{key}"), format!("{value:?}")))
}

fn keys<const N: usize>(pairs: [(&str, Option<String>); N]) -> Keys {
    pairs.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn text(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}
