//! Looks at or withdraws many commands at once, for callers that know each one's device.

use std::time::Duration;

use super::Engine;
use crate::{
    machine::{CancelRequest, Input},
    model::{Command, CommandId, DeviceId, Fleet, Refusal},
};

impl Engine {
    /// Each one's receipt, if its device has it. With `wait`, they show the outcomes that come by then.
    pub async fn look(
        &self,
        fleet: &Fleet,
        commands: impl IntoIterator<Item = (DeviceId, CommandId)>,
        wait: Duration,
    ) -> Result<Vec<Option<Command>>, Refusal> {
        let inputs = commands.into_iter().map(|(device, id)| (device, Input::Look(id))).collect();
        self.receipts(fleet, inputs, wait).await
    }

    /// Cancels those that were never dispatched, and leaves the others alone. With an empty device, it
    /// closes an ID that no command has, and gives no receipt if one has it after all.
    pub async fn withdraw(
        &self,
        fleet: &Fleet,
        requests: impl IntoIterator<Item = (DeviceId, CancelRequest)>,
    ) -> Result<Vec<Option<Command>>, Refusal> {
        let inputs =
            requests.into_iter().map(|(device, request)| (device, Input::Withdraw(request))).collect();
        self.receipts(fleet, inputs, Duration::ZERO).await
    }

    async fn receipts(
        &self,
        fleet: &Fleet,
        inputs: Vec<(DeviceId, Input)>,
        wait: Duration,
    ) -> Result<Vec<Option<Command>>, Refusal> {
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        self.ask(fleet, inputs, wait).await?.into_iter().map(|answer| Ok(answer?.command)).collect()
    }
}
