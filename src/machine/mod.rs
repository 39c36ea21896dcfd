//! The state machine: one pure function from a device's state, its inputs and the time to changes,
//! transitions and instructions. It has no I/O, clock or randomness, and there is a file per input.

mod cancel;
mod deadline;
mod desired;
mod dispatch;
mod input;
mod job;
mod lane;
mod late;
mod observed;
mod outlet;
mod question;
mod receipt;
mod report;
mod resolve;
mod route;
mod submit;
#[cfg(test)]
mod tests;
mod tracked;
mod update;
mod view;
mod wake;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub use input::*;
pub use outlet::Outlet;
use receipt::Explained;
pub use resolve::unknown_command;
use submit::Intake;
pub use tracked::Tracked;
pub use update::unknown_device;
pub use view::{Backlog, Rank, View};

use crate::model::{
    Actor, Claim, CommandId, DeviceId, Epoch, Fence, Fingerprint, Instruction, IntentKey, Pause, Refusal,
    Roster, StreamId, Timestamp, catalog::Catalog,
};

/// What operators have set for a fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub catalog: Catalog,
    pub pauses: Vec<Pause>,
}

/// The stored commands that a batch's inputs name. An ID that is absent here is free.
#[derive(Debug, Default)]
pub struct Named {
    pub ids: HashMap<CommandId, Claim>,
    pub intents: HashMap<IntentKey, Claim>,
}

/// All that a decision may know beyond its device.
pub struct World<'a> {
    pub now: Timestamp,
    pub epoch: Epoch,
    pub settings: &'a Settings,
    pub named: &'a Named,
    /// The worker streams on this replica.
    pub outlets: &'a mut BTreeMap<StreamId, Outlet>,
    /// The streams on other replicas, if there are any replicas.
    pub roster: Option<&'a Roster>,
    /// The highest fence given out in the fleet.
    pub fence: Fence,
    /// The arrival index for the next command that the machine itself creates.
    pub next_index: usize,
    pub server: Actor,
}

/// What was decided beside the changes to the view. None of it may leave before they commit.
#[derive(Debug, Default)]
pub struct Decision {
    /// One for each input, in order.
    pub answers: Vec<Result<Answer, Refusal>>,
    pub joins: Vec<Join>,
    pub instructions: Vec<(StreamId, Instruction)>,
    pub signals: Vec<Signal>,
    pub device_changed: bool,
    /// The view lacks something, such as the next command of a lane: read the device and decide again.
    pub reload: bool,
    /// A command waits for something that no commit will announce, such as a probe's answer.
    pub look_again: bool,
    /// A command is held back, and a change of settings might free it.
    pub blocked: bool,
    /// Its queue is being worked off here, so the front of it is worth keeping in the view.
    pub flowing: bool,
}

/// A second ID that leads to an existing command.
#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub id: CommandId,
    pub fingerprint: Fingerprint,
    pub command_id: CommandId,
}

/// Something worth counting that leaves no transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A repeat was caught, at this layer.
    Duplicate(&'static str),
    /// A report asked for something that is not defined, for this reason.
    Invalid(&'static str),
}

/// Applies `inputs`, each with its arrival index, and then runs until nothing more changes.
pub fn decide(device: &DeviceId, view: &mut View, inputs: &[(usize, &Input)], world: &mut World) -> Decision {
    let mut machine =
        Machine { device, view, world, decision: Decision::default(), intake: Intake::default() };
    machine.notice_rewind();
    let verdicts: Vec<_> = inputs.iter().map(|(index, input)| machine.take(*index, input)).collect();
    // After every other input, so that a result that has arrived beats its deadline.
    for (_, input) in inputs {
        if let Input::Deadline(id) = input {
            machine.deadline(id);
        }
    }
    machine.settle();
    let mut explained = Explained::default();
    machine.decision.answers =
        verdicts.into_iter().map(|verdict| Ok(machine.answer(verdict?, &mut explained))).collect();
    machine.decision
}

struct Machine<'a, 'w> {
    device: &'a DeviceId,
    view: &'a mut View,
    world: &'a mut World<'w>,
    decision: Decision,
    intake: Intake,
}

/// An input's verdict, and the command whose final receipt goes with it.
type Taken = Result<(Verdict, Option<CommandId>), Refusal>;

impl Machine<'_, '_> {
    fn take(&mut self, index: usize, input: &Input) -> Taken {
        match input {
            Input::Submit(submission) => return self.submit(submission, index),
            Input::Vet(submission) => self.vet(submission)?,
            Input::Cancel(request) => return Ok(self.cancel(request, index)),
            Input::Withdraw(request) => return Ok(self.withdraw(request, index)),
            Input::Resolve(request) => return self.resolve(request),
            Input::Look(id) => return Ok((Verdict::Taken, self.bring(id).map(|_| id.clone()))),
            Input::Report(witness, report) => {
                report.steps().for_each(|step| self.report(witness, &step));
                self.report(witness, report);
            }
            Input::Update(witness, update) => self.update(witness, update),
            Input::Relabel(change) => return self.relabel(change),
            Input::Remove => self.remove()?,
            Input::Deadline(_) | Input::Poke => {}
        }
        Ok((Verdict::Taken, None))
    }

    fn settle(&mut self) {
        self.confirm_observed();
        self.expire_overdue();
        self.check_started_versions();
        self.supersede();
        self.settle_last_action();
        self.count_attempts_out();
        self.dispatch();
        self.ask();
        self.shelve();
        self.decision.reload |= self.has_lost_newest();
        self.decision.flowing = self.is_served_here() && !self.decision.blocked;
    }

    /// One of this device's commands, taken into the view if it was only named.
    fn bring(&mut self, id: &CommandId) -> Option<&mut Tracked> {
        if !self.view.commands.contains_key(id) {
            let claim = self.world.named.ids.get(id).filter(|claim| claim.command.id() == id)?;
            self.admit(claim);
        }
        self.view.commands.get_mut(id).map(Box::as_mut)
    }

    fn admit(&mut self, claim: &Claim) {
        if claim.command.spec.device == *self.device && self.view.admit(claim) {
            self.notice_rewind_of(claim.command.id());
        }
    }

    fn answer(&self, (verdict, id): (Verdict, Option<CommandId>), explained: &mut Explained) -> Answer {
        let command = id.and_then(|id| match self.view.commands.get(&id) {
            Some(tracked) => Some(self.receipt(&tracked.command, explained)),
            None => self.world.named.ids.get(&id).map(|claim| claim.command.clone()),
        });
        Answer { verdict, command }
    }
}
