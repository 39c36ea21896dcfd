//! One run of a routine. It carries its own copy of every step.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Errand, Source, Verdict, redact};
use crate::model::{CommandId, Effect, Fence, Name, RunId, Timestamp, TypeName, json::Object, words};

words! {
    pub enum RunState {
        Running,
        Compensating,
        Succeeded,
        Stopped,
        Cancelled,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub routine: Name,
    /// As the caller gave them, without defaults.
    pub inputs: Object,
    pub sensitive_inputs: Vec<String>,
    pub source: Source,
    pub steps: Vec<RunStep>,
    pub state: RunState,
    pub message: String,
    pub cancel_requested: bool,
    /// Compensations are to be sent once no step is live.
    pub compensate: bool,
    pub create_time: Timestamp,
    pub update_time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStep {
    pub action: Action,
    pub confirm: Object,
    pub within: Duration,
    pub accept_handoff: bool,
    /// The state has to be read after this attempt, and by this time.
    pub watch: Option<(Fence, Timestamp)>,
    pub confirmed: bool,
    pub compensation: Option<Action>,
}

/// One command of a run, or of a schedule's slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub type_name: TypeName,
    pub params: Object,
    pub sensitive_params: Vec<String>,
    /// How long after its turn has come it may still be sent.
    pub dispatch_timeout: Duration,
    pub errand: Errand,
}

/// Where an action is in its run, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Step(usize),
    Compensation(usize),
}

impl RunStep {
    /// A success counts only once it is confirmed.
    pub fn verdict(&self) -> Verdict {
        match (self.action.errand.verdict(), &self.action.errand.outcome) {
            (Verdict::Succeeded, _) if self.watch.is_some() => Verdict::Live,
            (Verdict::Succeeded, Some(outcome)) if !self.confirmed && !outcome.ruled => {
                let is_plain =
                    self.confirm.is_empty() && (self.accept_handoff || outcome.effect != Effect::Possible);
                if is_plain { Verdict::Succeeded } else { Verdict::InDoubt }
            }
            (verdict, _) => verdict,
        }
    }
}

impl Run {
    pub fn is_done(&self) -> bool {
        self.state >= RunState::Succeeded
    }

    pub fn actions(&self) -> impl Iterator<Item = (Place, &Action)> {
        self.steps.iter().enumerate().flat_map(|(index, step)| {
            let compensation = step.compensation.as_ref().map(|action| (Place::Compensation(index), action));
            [(Place::Step(index), &step.action)].into_iter().chain(compensation)
        })
    }

    pub fn action_mut(&mut self, place: Place) -> Option<&mut Action> {
        match place {
            Place::Step(index) => Some(&mut self.steps.get_mut(index)?.action),
            Place::Compensation(index) => self.steps.get_mut(index)?.compensation.as_mut(),
        }
    }

    pub fn command_id(&self, place: Place, errand: &Errand) -> CommandId {
        match place {
            Place::Step(index) => errand.command_id("run", &self.id, index + 1),
            Place::Compensation(index) => {
                errand.command_id("run", &self.id, format_args!("undo-{}", index + 1))
            }
        }
    }

    /// Its commands, taken together.
    pub fn verdict(&self) -> Verdict {
        let compensations =
            self.steps.iter().filter_map(|step| Some(step.compensation.as_ref()?.errand.verdict()));
        let mut verdicts = self.steps.iter().map(RunStep::verdict).chain(compensations);
        let mut outcomes = self.actions().filter_map(|(_, action)| action.errand.outcome.as_ref());
        match self.state {
            RunState::Running | RunState::Compensating => Verdict::Live,
            _ if verdicts.any(|verdict| verdict == Verdict::InDoubt) => Verdict::InDoubt,
            RunState::Succeeded if self.steps.iter().all(|step| step.verdict() == Verdict::Succeeded) => {
                Verdict::Succeeded
            }
            _ if outcomes.any(|outcome| outcome.effect != Effect::None) => Verdict::FailedAfterActing,
            RunState::Succeeded | RunState::Stopped | RunState::Cancelled => Verdict::DidNotAct,
        }
    }

    /// The run as anyone outside the server may see it.
    pub fn redacted(mut self) -> Self {
        redact(&mut self.inputs, &self.sensitive_inputs);
        for step in &mut self.steps {
            for action in [&mut step.action].into_iter().chain(&mut step.compensation) {
                redact(&mut action.params, &action.sensitive_params);
            }
        }
        self
    }
}
