//! The part of a worker that touches devices.

use super::{Attempt, Execution, Outcome, Update};
use crate::model::{CommandId, DeviceId, Fence, JournalId};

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

    /// The ID of a device's own journal, from memory. It is saved along with "begun", and comes back as
    /// [`Attempt::device_journal`], by which a device that has been wiped since knows not to vouch.
    /// This must neither block nor panic.
    fn device_journal(&self, _device: &DeviceId) -> Option<JournalId> {
        None
    }

    /// The worker has taken charge of this attempt's outcome, so the device need not keep it. It may be
    /// called again for the same attempt, and must neither block nor panic.
    fn recorded(&self, _device: &DeviceId, _command: &CommandId, _fence: Fence) {}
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
