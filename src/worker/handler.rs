//! The part of a worker that touches devices.

use super::{Attempt, Execution, Outcome, Update};

/// Any `Fn(Execution) -> impl Future<Output = Outcome>` is a handler.
pub trait Handler: Send + Sync + 'static {
    /// Acts on the device, once. Never retry in here unless the command is `repeatable`.
    ///
    /// The device's lane is taken until this returns, even past the execution timeout, so return only
    /// when the action has really stopped. A panic makes the outcome unknown.
    fn execute(&self, execution: Execution) -> impl Future<Output = Outcome> + Send;

    /// Reads how a device is, with no side effect on it, and sends `update`.
    fn probe(&self, update: Update) -> impl Future<Output = ()> + Send {
        async { update.send() }
    }

    /// Asks a device that keeps its own records about an attempt whose fate the journal does not know.
    /// It must never act. `NotSent` is right only once the device has barred the attempt for good.
    fn recall(&self, _attempt: &Attempt) -> impl Future<Output = Option<Outcome>> + Send {
        async { None }
    }
}

impl<F, Acting> Handler for F
where
    F: Fn(Execution) -> Acting + Send + Sync + 'static,
    Acting: Future<Output = Outcome> + Send,
{
    fn execute(&self, execution: Execution) -> impl Future<Output = Outcome> + Send {
        self(execution)
    }
}
