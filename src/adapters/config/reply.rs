//! What a device's answer to one command means.

use minijinja::Value;

use super::{Layers, Reader, Shape, Stage};
use crate::{
    model::{Effect, Refusal},
    worker::{Cause, Outcome, Setback, Succeeded},
};

pub const REPLY_KEYS: [&str; 6] = ["to", "succeeded", "error", "code", "rejected", "result"];

#[derive(Default)]
pub struct Reply {
    /// The `request` that it answers.
    pub to: Option<Shape>,
    succeeded: Option<Shape>,
    error: Option<Shape>,
    code: Option<Shape>,
    rejected: Option<Shape>,
    result: Option<Shape>,
}

impl Reply {
    pub fn read(reader: &Reader, table: &Layers, stage: Stage) -> Result<Self, Refusal> {
        let [to, succeeded, error, code, rejected, result] =
            REPLY_KEYS.map(|key| reader.shape(table, key, stage));
        Ok(Self {
            to: to?,
            succeeded: succeeded?,
            error: error?,
            code: code?,
            rejected: rejected?,
            result: result?,
        })
    }

    /// `None` if it says neither that the command succeeded nor that it failed.
    pub fn judge(&self, answer: &Value) -> Option<Outcome> {
        if let Some(setback) = self.setback(answer) {
            return Some(Err(setback));
        }
        self.succeeded.as_ref().is_none_or(|it| it.holds(answer)).then(|| {
            let result = self.result.as_ref().and_then(|it| it.find(answer));
            Ok(result.into_iter().fold(Succeeded::replied(), Succeeded::result))
        })
    }

    pub fn setback(&self, answer: &Value) -> Option<Setback> {
        let error = self.error.as_ref().filter(|it| it.holds(answer))?.find_text(answer)?;
        let code = self.code.as_ref().and_then(|it| it.find_text(answer)).unwrap_or_default();
        let cause =
            |reason| Cause::new(reason, format!("The device said: {error}")).error_code(code).replied();
        Some(if self.rejected.as_ref().is_some_and(|it| it.holds(answer)) {
            Setback::Rejected(cause("DEVICE_REJECTED"))
        } else {
            Setback::Failed { cause: cause("DEVICE_FAILED"), effect: Effect::Possible }
        })
    }
}
