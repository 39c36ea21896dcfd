//! Adjustments to a type's policy for some devices.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{DeviceId, Labels, Policy, Retry, TypeName, has_labels};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    pub device: Option<DeviceId>,
    pub labels: Labels,
    /// Without one, it applies to every type.
    pub type_name: Option<TypeName>,
    pub set: Adjustment,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adjustment {
    pub retry: Option<Retry>,
    pub max_attempts: Option<u32>,
    pub dispatch_timeout: Option<Duration>,
    pub ack_timeout: Option<Duration>,
    pub execution_timeout: Option<Duration>,
    pub heartbeat_timeout: Option<Duration>,
    pub state_max_age: Option<Duration>,
}

impl Override {
    /// Whether it applies to this type on some device.
    pub(super) fn covers(&self, type_name: &TypeName) -> bool {
        self.type_name.as_ref().is_none_or(|wanted| wanted == type_name)
    }

    pub fn matches(&self, type_name: &TypeName, device: &DeviceId, labels: &Labels) -> bool {
        self.covers(type_name)
            && self.device.as_ref().is_none_or(|wanted| wanted == device)
            && has_labels(labels, &self.labels)
    }
}

impl Adjustment {
    pub fn apply_to(&self, policy: &mut Policy) {
        policy.retry = policy.retry.max(self.retry.unwrap_or(policy.retry));
        policy.max_attempts = self.max_attempts.unwrap_or(policy.max_attempts);
        policy.dispatch_timeout = self.dispatch_timeout.unwrap_or(policy.dispatch_timeout);
        policy.ack_timeout = self.ack_timeout.unwrap_or(policy.ack_timeout);
        policy.execution_timeout = self.execution_timeout.unwrap_or(policy.execution_timeout);
        policy.heartbeat_timeout = self.heartbeat_timeout.or(policy.heartbeat_timeout);
        policy.state_max_age = self.state_max_age.unwrap_or(policy.state_max_age);
    }
}
