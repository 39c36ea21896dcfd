//! Which commands, events or devices a reader wants. An empty field matches everything.

use std::collections::BTreeSet;

use super::{
    CommandId, CorrelationId, DeviceId, DeviceView, Entry, IntentKey, Labels, Presence, Reach, State,
    Transition, TypeName, WorkerId, has_labels,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandFilter {
    pub command_ids: BTreeSet<CommandId>,
    pub device_ids: BTreeSet<DeviceId>,
    pub types: BTreeSet<TypeName>,
    pub states: BTreeSet<State>,
    pub correlation_id: Option<CorrelationId>,
    pub labels: Labels,
    pub needs_review: bool,
    pub worker_ids: BTreeSet<WorkerId>,
    pub reasons: BTreeSet<String>,
    pub intent_key: Option<IntentKey>,
    /// An entry does not have its device's labels, so `matches_entry` leaves those to its caller.
    pub reach: Reach,
}

impl CommandFilter {
    /// Names of which every matching entry has at least one. `None` if the filter is not that narrow.
    pub fn keys(&self) -> Option<Vec<String>> {
        fn texts(names: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
            names.into_iter().map(|name| name.to_string()).collect()
        }
        let narrowest_first = [
            texts(&self.command_ids),
            texts(&self.intent_key),
            texts(&self.correlation_id),
            texts(&self.device_ids),
            texts(self.labels.values().next()),
            texts(&self.types),
        ];
        narrowest_first.into_iter().find(|keys| !keys.is_empty())
    }

    pub fn matches_entry(&self, entry: &Entry) -> bool {
        admits(&self.device_ids, &entry.device_id)
            && admits(&self.command_ids, &entry.command_id)
            && admits(&self.types, &entry.type_name)
            && self.correlation_id.as_ref().is_none_or(|wanted| *wanted == entry.correlation_id)
            && (self.intent_key.is_none() || self.intent_key == entry.intent_key)
            && (!self.needs_review || entry.needs_review)
            && (self.worker_ids.is_empty()
                || entry.worker_id.as_ref().is_some_and(|id| self.worker_ids.contains(id)))
            && has_labels(&entry.labels, &self.labels)
            && self.reach.admits_device_id(&entry.device_id)
            && self.reach.admits_type(&entry.type_name)
    }

    pub fn matches_transition(&self, transition: &Transition) -> bool {
        admits(&self.states, &transition.to)
            && (self.reasons.is_empty() || self.reasons.contains(transition.cause.reason.as_ref()))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceFilter {
    pub device_ids: BTreeSet<DeviceId>,
    pub labels: Labels,
    pub presences: BTreeSet<Presence>,
    pub reach: Reach,
}

impl DeviceFilter {
    pub fn matches(&self, view: &DeviceView) -> bool {
        admits(&self.device_ids, &view.id)
            && has_labels(&view.device.labels, &self.labels)
            && admits(&self.presences, &view.standing.presence)
            && self.reach.admits_device(&view.id, Some(&view.device.labels))
    }
}

fn admits<T: Ord>(wanted: &BTreeSet<T>, value: &T) -> bool {
    wanted.is_empty() || wanted.contains(value)
}
