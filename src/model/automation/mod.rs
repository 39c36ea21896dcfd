//! What is recorded of routines' runs, rollouts and schedules.

mod errand;
mod rollout;
mod run;
mod slot;

use serde::{Deserialize, Serialize};

pub use errand::*;
pub use rollout::*;
pub use run::*;
pub use slot::*;

use super::{Actor, CorrelationId, Reach, TraceContext, json::Object};

/// Who started a run or a rollout, and what all of its commands share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub actor: Actor,
    pub correlation_id: CorrelationId,
    pub trace: TraceContext,
    /// The limits of the token behind it. The engine holds each command to them when it is submitted.
    pub reach: Reach,
}

impl Source {
    /// Whether a token with this reach may see and steer it: it can touch nothing that the token cannot.
    pub fn is_within(&self, reach: &Reach) -> bool {
        reach.narrowed(&self.reach).as_ref() == Some(&self.reach)
    }
}

/// Replaces the values of these names with a mark.
pub fn redact<'a>(values: &mut Object, names: impl IntoIterator<Item = &'a String>) {
    for name in names {
        if let Some(value) = values.get_mut(name) {
            *value = "[sensitive]".into();
        }
    }
}
