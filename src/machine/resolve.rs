//! A person's ruling on an outcome.

use super::{Machine, ResolveRequest, Taken, Verdict};
use crate::model::{Cause, Code, CommandId, Effect, Evidence, Refusal, Ruling, State, reason};

pub fn unknown_command(id: &CommandId) -> Refusal {
    let message = format!(
        "No command has the ID {id}. A submission may still be on its way: cancel the ID to be sure that none runs."
    );
    Refusal::new(Code::NotFound, "UNKNOWN_COMMAND", message)
}

impl Machine<'_, '_> {
    pub(super) fn resolve(&mut self, request: &ResolveRequest) -> Taken {
        let (now, id) = (self.world.now, &request.id);
        let tracked = self.bring(id).ok_or_else(|| unknown_command(id))?;
        let never_seen = tracked.command.was_never_seen();
        let status = &mut tracked.command.status;
        let adds_compensation = request.compensation.is_some() && request.compensation != status.related;
        if status.ruling == Some(request.ruling) && !status.needs_review && !adds_compensation {
            return Ok((Verdict::Repeated, Some(id.clone())));
        }
        if request.expected_step.is_some_and(|expected| expected != status.step) {
            let message = format!(
                "{id} is now at step {}, and {}. Read it again before you rule.",
                status.step, status.state
            );
            return Err(Refusal::new(Code::Aborted, "STEP_CHANGED", message));
        }
        if never_seen {
            let message =
                format!("{id} was cancelled before any command had it. There is nothing to rule on.");
            return Err(Refusal::new(Code::FailedPrecondition, "NEVER_SEEN", message));
        }
        if !status.state.is_done() {
            let message = format!("{id} is still {}. Wait for its outcome, or cancel it.", status.state);
            return Err(Refusal::new(Code::FailedPrecondition, "STILL_LIVE", message));
        }

        let message = match &request.compensation {
            Some(compensation) => {
                status.related = Some(compensation.clone());
                format!("{} (compensated by {compensation})", request.note)
            }
            None => request.note.clone(),
        };
        let cause = |reason| Cause::new(reason, Evidence::Operator).saying(message);
        status.needs_review = false;
        status.question = None;
        status.ruling = Some(request.ruling);
        let actor = &request.actor;
        match request.ruling {
            Ruling::Acted => {
                tracked.rule(State::Succeeded, Effect::Confirmed, cause(reason::RULED_ACTED), actor, now)
            }
            Ruling::DidNotAct => {
                tracked.rule(State::Failed, Effect::None, cause(reason::RULED_DID_NOT_ACT), actor, now)
            }
            Ruling::Dismissed => tracked.note(cause(reason::DISMISSED), actor, now, false),
        }
        Ok((Verdict::Taken, Some(id.clone())))
    }
}
