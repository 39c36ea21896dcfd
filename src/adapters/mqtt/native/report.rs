//! A device's word on an attempt.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{CommandId, Effect, Fence, Timestamp, json::Object},
    worker::{Cause, Outcome, Setback, Succeeded},
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Accepted,
    Executing,
    Succeeded,
    Failed,
    Rejected,
    Aborted,
    NotSent,
    Unknown,
}

/// Only its first three fields can make it unreadable, so that an outcome is never lost for a detail.
#[derive(Clone, Deserialize)]
pub struct Report {
    pub id: CommandId,
    pub fence: Fence,
    pub status: Status,
    #[serde(flatten)]
    details: Object,
}

impl Report {
    pub fn is_final(&self) -> bool {
        !matches!(self.status, Status::Accepted | Status::Executing)
    }

    pub fn detail(&self, name: &str) -> &Value {
        self.details.get(name).unwrap_or(&Value::Null)
    }

    pub fn text(&self, name: &str) -> String {
        match self.detail(name) {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    pub fn time(&self) -> Option<Timestamp> {
        self.detail("time").as_i64().and_then(|millis| millis.checked_mul(1000)).map(Timestamp)
    }

    /// `None` while the action goes on.
    pub fn outcome(&self) -> Option<Outcome> {
        let mut success = Succeeded::replied();
        let mut cause = Cause::new(self.text("reason"), self.text("message"))
            .error_code(self.text("error_code"))
            .replied();
        if let Some(time) = self.time() {
            (success, cause) = (success.device_time(time), cause.device_time(time));
        }
        let effect = match self.detail("effect").as_str() {
            Some("none") => Effect::None,
            Some("confirmed") => Effect::Confirmed,
            _ => Effect::Possible,
        };
        Some(match self.status {
            Status::Accepted | Status::Executing => return None,
            Status::Succeeded => Ok(success.result(self.detail("result").clone())),
            Status::Failed => Err(Setback::Failed { cause, effect }),
            Status::Aborted => Err(Setback::Aborted { cause, effect }),
            Status::Rejected => Err(Setback::Rejected(cause)),
            Status::NotSent => Err(Setback::NotSent(cause)),
            Status::Unknown => Err(Setback::Unknown(cause)),
        })
    }
}
