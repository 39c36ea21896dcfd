//! Names and IDs, each checked once, in `parse`.

use std::{borrow::Borrow, collections::BTreeMap, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Refusal, limits};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $field:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(SmolStr);

        impl $name {
            pub fn parse(text: &str) -> Result<Self, Refusal> {
                check_name($field, text).map(|()| Self(text.into()))
            }

            /// For text that was checked before it was stored, or that we made ourselves.
            pub fn trusted(text: &str) -> Self {
                Self(text.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub fn shared(&self) -> Arc<str> {
                self.0.clone().into()
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Refusal;
            fn from_str(text: &str) -> Result<Self, Refusal> {
                Self::parse(text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

name!(
    /// Chosen by the caller, once per intent, and reused for every copy.
    CommandId,
    "command_id"
);
name!(DeviceId, "device_id");
name!(
    /// A command type in the catalog, such as `door.unlock`.
    TypeName,
    "type"
);
name!(WorkerId, "worker_id");
name!(JournalId, "journal_id");
name!(IntentKey, "intent_key");
name!(CorrelationId, "correlation_id");
name!(
    /// A device has one command in flight per lane.
    Lane,
    "lane"
);
name!(
    /// A tenant. No transaction spans two.
    Fleet,
    "fleet"
);
name!(
    /// The caller, worker or operator behind a transition.
    Actor,
    "actor"
);

name!(
    /// Of a routine's run or a rollout. Chosen by the caller, like a command's.
    RunId,
    "The ID"
);
name!(
    /// Of a routine or a schedule.
    Name,
    "The name"
);

impl CommandId {
    /// IDs that the server derives begin with this, and callers cannot submit them.
    pub const RESERVED_PREFIX: &str = "actonce/";
}

impl From<WorkerId> for Actor {
    fn from(worker: WorkerId) -> Self {
        Self(worker.0)
    }
}

impl Fleet {
    pub const DEFAULT: &str = "default";
}

/// Identifies an attempt, and grows with each one on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fence(pub u64);

pub type Labels = BTreeMap<String, String>;

pub fn check_name(field: &str, text: &str) -> Result<(), Refusal> {
    if text.is_empty() {
        return Err(Refusal::invalid("MISSING_FIELD", format!("{field} is required. Set it.")));
    }
    let first_bad = text.bytes().position(|byte| !matches!(byte, b' '..=b'~'));
    if let Some(bad) = first_bad.and_then(|place| text[place..].chars().next()) {
        let message = format!("{field} contains {bad:?}. Use only printable ASCII characters.");
        return Err(Refusal::invalid("MALFORMED_FIELD", message));
    }
    check_length(field, text)
}

pub fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    if labels.len() > limits::LABELS {
        let message =
            format!("There are {} labels, and the limit is {}. Use fewer.", labels.len(), limits::LABELS);
        return Err(Refusal::invalid("TOO_MANY_LABELS", message));
    }
    for (key, value) in labels {
        check_name("A label's key", key)?;
        let field = format!("The label {key:?}");
        check_length(&field, value)?;
        if let Some(bad) = value.chars().find(|character| character.is_control()) {
            let message = format!("{field} contains the control character {bad:?}. Remove it.");
            return Err(Refusal::invalid("MALFORMED_FIELD", message));
        }
    }
    Ok(())
}

/// Whether `labels` has every pair in `wanted`.
pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn check_length(field: &str, text: &str) -> Result<(), Refusal> {
    let (length, limit) = (text.chars().count(), limits::NAME_CHARACTERS);
    if length > limit {
        let message = format!("{field} has {length} characters, and the limit is {limit}. Shorten it.");
        return Err(Refusal::invalid("FIELD_TOO_LONG", message));
    }
    Ok(())
}
