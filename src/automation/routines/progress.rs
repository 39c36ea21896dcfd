//! Decides how a run goes on. Nothing here does I/O or reads a clock.

use crate::model::{
    Code, Command, CommandId, Device, Effect, Refusal, State, Timestamp,
    automation::{Action, Outcome, Place, Run, RunState, RunStep, Verdict},
    format_duration, json,
};

/// What a run waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Outcome(Place),
    /// The device of this step has yet to show its state.
    State(usize),
}

impl Action {
    /// The expiry counts from when its turn came, not from now, so an outage sends nothing long after.
    fn release(&mut self, turn: Timestamp) {
        self.errand.expire_time = Some(turn + self.dispatch_timeout);
    }
}

impl Run {
    pub(super) fn need(&self) -> Option<Need> {
        let live = self.actions().find(|(_, action)| action.errand.verdict() == Verdict::Live);
        let watched = || self.steps.iter().position(|step| step.watch.is_some()).map(Need::State);
        live.map(|(place, _)| Need::Outcome(place)).or_else(watched)
    }

    pub(super) fn wants_cancelled(&self, place: Place) -> bool {
        match place {
            Place::Step(_) => self.cancel_requested,
            Place::Compensation(_) => !self.compensate,
        }
    }

    fn current(&self) -> Option<usize> {
        self.steps.iter().position(|step| !step.confirmed)
    }

    /// Gives the next step its turn.
    pub(super) fn go_on(&mut self, turn: Timestamp) {
        match self.current() {
            None if !self.compensate => (self.state, self.message) = (RunState::Succeeded, String::new()),
            Some(index) if !self.cancel_requested => self.steps[index].action.release(turn),
            Some(_) | None => self.wind_up(turn),
        }
    }

    pub(super) fn take_outcome(&mut self, place: Place, receipt: &Command) {
        let Some(action) = self.action_mut(place).cloned() else { return };
        let outcome = Outcome::of(receipt, &self.command_id(place, &action.errand), &self.source.reach);
        // An ID that is closed after an outage ends now, but its turn was over long ago.
        let expired = action.errand.expire_time.filter(|_| outcome.effect == Effect::None);
        let time = receipt.status.update_time.min(expired.unwrap_or(Timestamp::NEVER));
        let (verdict, is_news) = (outcome.verdict(), outcome.late || outcome.ruled);
        if let Some(action) = self.action_mut(place) {
            action.errand.outcome = Some(outcome);
        }
        match place {
            Place::Compensation(_) if verdict == Verdict::Succeeded && !is_news => self.wind_up(time),
            Place::Compensation(_) => self.end(),
            // Had a replica been looking, it would have stopped the run while the step was unknown.
            Place::Step(_) if is_news => self.stop(time),
            Place::Step(index) => {
                self.watch_or_judge(index, receipt, time);
            }
        }
    }

    fn watch_or_judge(&mut self, index: usize, receipt: &Command, time: Timestamp) {
        let step = &mut self.steps[index];
        if step.action.errand.verdict() == Verdict::Succeeded && !step.confirm.is_empty() {
            let fence = receipt.status.attempts.last().map(|attempt| attempt.fence).unwrap_or_default();
            step.watch = Some((fence, time + step.within));
        } else if step.verdict() == Verdict::Succeeded {
            step.confirmed = true;
            self.go_on(time);
        } else {
            // Only a plain failure is undone unattended. Doubt waits for a person.
            let is_certain = matches!(step.verdict(), Verdict::DidNotAct | Verdict::FailedAfterActing);
            self.compensate |= is_certain && !self.cancel_requested;
            self.stop(time);
        }
    }

    /// False while it has to wait on. `device` was read after `now`.
    pub(super) fn take_device(&mut self, index: usize, device: Option<&Device>, now: Timestamp) -> bool {
        let step = &mut self.steps[index];
        let Some((fence, deadline)) = step.watch else { return true };
        let shown_at = step.confirm.iter().try_fold(deadline - step.within, |latest, (key, wanted)| {
            let reading = device?.memory.state.get(key)?;
            let counts = !reading.cached && reading.after_fence >= fence && reading.time <= deadline;
            (counts && json::shows(&reading.value, wanted)).then(|| latest.max(reading.time))
        });
        if shown_at.is_none() && now <= deadline && !self.cancel_requested {
            return false;
        }
        (step.watch, step.confirmed) = (None, shown_at.is_some());
        match shown_at {
            Some(time) => self.go_on(time),
            None => self.stop(now.min(deadline)),
        }
        true
    }

    fn stop(&mut self, time: Timestamp) {
        if self.compensate { self.wind_up(time) } else { self.end() }
    }

    /// Releases the compensation of the last step that certainly acted, or ends the run if none is left.
    fn wind_up(&mut self, turn: Timestamp) {
        let owed = self.steps.iter_mut().rev().filter(|_| self.compensate).find_map(|step| {
            let outcome = step.action.errand.outcome.as_ref()?;
            let has_acted = outcome.effect == Effect::Confirmed && !outcome.needs_review;
            step.compensation.as_mut().filter(|it| has_acted && it.errand.verdict() == Verdict::Unsent)
        });
        match owed {
            Some(compensation) => {
                compensation.release(turn);
                self.state = RunState::Compensating;
            }
            None => self.end(),
        }
    }

    fn end(&mut self) {
        self.state = if self.cancel_requested { RunState::Cancelled } else { RunState::Stopped };
        self.compensate = false;
        self.explain();
    }

    /// Words why a run that is done did not succeed, from what is known now.
    pub(super) fn explain(&mut self) {
        let failed = self.actions().find_map(|(place, action)| match place {
            Place::Compensation(index) if action.errand.verdict() > Verdict::Succeeded => Some(index + 1),
            Place::Compensation(_) | Place::Step(_) => None,
        });
        let why = match (self.state, self.current()) {
            (RunState::Stopped, Some(index)) => format!("Step {} {}", index + 1, trouble(&self.steps[index])),
            (RunState::Cancelled, _) => "It was cancelled.".to_owned(),
            _ => String::new(),
        };
        self.message = match failed {
            Some(step) => {
                format!("{why} The compensation of step {step} did not succeed, and no more were sent.")
            }
            None => why,
        };
    }

    /// False if there is nothing to cancel.
    pub(super) fn cancel(&mut self, compensate: bool, now: Timestamp) -> bool {
        let before = self.clone();
        if self.state == RunState::Succeeded && !compensate {
            return false;
        }
        (self.cancel_requested, self.compensate) = (true, compensate);
        if self.is_done() {
            self.wind_up(now);
        }
        *self != before
    }

    /// False if it needs no resuming. `receipt` is that of the step that it stopped at, if one is left.
    pub(super) fn resume(&mut self, receipt: Option<&Command>, now: Timestamp) -> Result<bool, Refusal> {
        let refuse = |reason, message: String| Err(Refusal::new(Code::FailedPrecondition, reason, message));
        let is_undone = |step: &RunStep| {
            step.compensation.as_ref().is_some_and(|it| it.errand.verdict() != Verdict::Unsent)
        };
        if self.cancel_requested || self.steps.iter().any(is_undone) {
            return refuse(
                "RUN_ENDED",
                format!("{} was cancelled or compensated. Start a new run.", self.id),
            );
        }
        let Some(index) = self.current().filter(|_| self.state == RunState::Stopped) else {
            return Ok(false);
        };
        let id = self.stopped_at().unwrap_or_default();
        let step = &mut self.steps[index];
        let receipt = receipt
            .filter(|_| step.action.errand.verdict() == Verdict::Succeeded && !step.confirm.is_empty());
        self.state = RunState::Running;
        self.message.clear();
        match (step.verdict(), receipt) {
            (Verdict::Succeeded, _) => {
                step.confirmed = true;
                self.go_on(now);
            }
            (Verdict::DidNotAct, _) => {
                step.action.errand.renew();
                self.go_on(now);
            }
            (_, Some(receipt)) => self.watch_or_judge(index, receipt, now),
            (_, None) => {
                let message = format!(
                    "Step {} is not known to have succeeded, nor to have done nothing. Check the device, rule on \
                     {id} with `actonce resolve`, and resume again.",
                    index + 1
                );
                return refuse("RULING_NEEDED", message);
            }
        }
        Ok(true)
    }

    /// The ID of the first step that is not confirmed.
    pub(super) fn stopped_at(&self) -> Option<CommandId> {
        self.current().map(|index| self.command_id(Place::Step(index), &self.steps[index].action.errand))
    }
}

fn trouble(step: &RunStep) -> String {
    let Some(outcome) = &step.action.errand.outcome else { return "was never sent.".into() };
    match (step.verdict(), outcome.verdict()) {
        (Verdict::Succeeded, _) if outcome.ruled => {
            "was ruled to have acted. Resume the run to go on.".into()
        }
        (Verdict::Succeeded, _) => "succeeded late. Resume the run to go on.".into(),
        (_, Verdict::Succeeded) if !step.confirm.is_empty() => {
            format!(
                "succeeded, but the device was not seen to show its state within {}.",
                format_duration(step.within)
            )
        }
        (_, Verdict::Succeeded) => "was handed off, and nothing confirms that the device acted.".into(),
        (_, Verdict::DidNotAct) if outcome.state == State::Expired => {
            format!("was never sent. {}", outcome.text())
        }
        (_, Verdict::DidNotAct) => format!("did not act. {}", outcome.text()),
        (_, Verdict::FailedAfterActing) => format!("acted, and failed. {}", outcome.text()),
        (_, Verdict::InDoubt | Verdict::Unsent | Verdict::Live) => {
            format!("may have acted. {}", outcome.text())
        }
    }
}
