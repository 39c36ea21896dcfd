//! Decides how far a rollout may go, and when it stops. Nothing here does I/O or reads a clock.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{
    Code, Command, CommandId, DeviceView, Effect, Presence, Refusal, RunId, State, Timestamp,
    automation::{
        Errand, Outcome, Rollout, RolloutPlan, RolloutState, Source, Steering, Verdict, WITHDRAWN, is_unsafe,
    },
    json,
};

const SPARE_TIME: Duration = Duration::from_secs(3600);
/// Each command has its own copy of the params, and other callers need the engine's memory too.
const BYTES_IN_FLIGHT: usize = 16 * 1024 * 1024;
const MOST_DEFAULT_FAILURES: u32 = 100;
/// Time that the rate left unused is made up for only this far back, so a stall ends in no burst.
const CATCH_UP: Duration = Duration::from_millis(50);

/// A device that cannot be reached is passed over, so that it takes up no place in flight.
pub fn is_reachable(view: &DeviceView) -> bool {
    let is_down = view.standing.presence == Presence::Offline || view.standing.asleep;
    !view.device.servings.is_empty() && (!is_down || view.device.wake.is_some())
}

impl Rollout {
    pub(super) fn new(id: RunId, plan: RolloutPlan, source: Source, total: u32, now: Timestamp) -> Self {
        let mut rollout = Self {
            id,
            canaries_left: plan.canary,
            plan,
            sensitive_params: Vec::new(),
            source,
            state: RolloutState::Running,
            message: String::new(),
            total,
            verdicts: [(Verdict::Unsent, total)].into(),
            outcomes: BTreeMap::new(),
            pages: BTreeMap::new(),
            failures: 0,
            next_release: now,
            begin_by: None,
            create_time: now,
            update_time: now,
            expire_time: now,
        };
        rollout.expire_time = now + rollout.ttl();
        rollout
    }

    fn ttl(&self) -> Duration {
        self.plan.ttl.unwrap_or_else(|| SPARE_TIME + self.interval() * self.total)
    }

    fn interval(&self) -> Duration {
        self.plan.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(1.0 / rate))
    }

    /// How many more may be in flight, whatever the rate.
    pub(super) fn room(&self) -> usize {
        let fitting = (BYTES_IN_FLIGHT / (json::object_size(&self.plan.params) + 1)).max(1);
        let most = self.plan.max_in_flight.min(fitting as u32);
        let most = if self.canaries_left > 0 { most.min(self.canaries_left) } else { most };
        let room = most.saturating_sub(self.count(Verdict::Live)).min(self.count(Verdict::Unsent));
        if self.state == RolloutState::Running { room as usize } else { 0 }
    }

    /// How many may be released now.
    pub(super) fn allowance(&self, now: Timestamp) -> usize {
        match self.plan.rate {
            Some(_) if now < self.next_release => 0,
            Some(rate) => self
                .room()
                .min(1 + (now.since(self.next_release).min(CATCH_UP).as_secs_f64() * rate) as usize),
            None => self.room(),
        }
    }

    pub(super) fn release(&mut self, errand: &mut Errand, dispatch_timeout: Duration, now: Timestamp) {
        let expire_time = self.expire_time.min(now + dispatch_timeout);
        self.change(errand, |errand| errand.expire_time = Some(expire_time));
        self.next_release = self.next_release.max(now - CATCH_UP) + self.interval();
    }

    pub(super) fn take_outcome(&mut self, errand: &mut Errand, id: &CommandId, receipt: &Command) {
        let (outcome, status) = (Outcome::of(receipt, id, &self.source.reach), &receipt.status);
        let has_had_no_turn = outcome.verdict() == Verdict::DidNotAct
            && status.attempts.is_empty()
            && (outcome.state == State::Expired || outcome.message == WITHDRAWN);
        if has_had_no_turn {
            return self.change(errand, Errand::renew);
        }
        // Someone else chose another state for the device, or took the command back.
        let was_overruled = outcome.effect == Effect::None
            && matches!(outcome.state, State::Superseded | State::Cancelled)
            && !receipt.was_never_seen();
        match outcome.verdict() {
            // A device that was in the state already has proved nothing about the command.
            Verdict::Succeeded if outcome.state == State::AlreadySatisfied => {}
            Verdict::Succeeded => self.canaries_left = self.canaries_left.saturating_sub(1),
            _ if was_overruled => {}
            _ => self.take_failure(errand, &outcome, is_unsafe(receipt)),
        }
        self.change(errand, |errand| errand.outcome = Some(outcome));
    }

    fn take_failure(&mut self, errand: &Errand, outcome: &Outcome, is_unsafe: bool) {
        self.failures += 1;
        let most = self.plan.max_failures.unwrap_or((self.total / 10).min(MOST_DEFAULT_FAILURES));
        let (device, state) = (&errand.device, outcome.state);
        let why = if state == State::Unknown && is_unsafe && !self.plan.continue_on_unknown {
            format!("{device} may or may not have acted.")
        } else if self.canaries_left > 0 {
            format!("The canary {device} ended as {state}.")
        } else if self.failures > most {
            format!("More than {most} failed. The last was {device}, which ended as {state}.")
        } else {
            return;
        };
        if self.state == RolloutState::Running {
            (self.state, self.message) = (RolloutState::Halted, format!("{why} {}", outcome.text()));
        }
    }

    /// Ends it if its time is up or every device has had its turn. True if anything changed.
    pub(super) fn settle(&mut self, now: Timestamp) -> bool {
        let begin_by = self.begin_by.take();
        let unsent = self.count(Verdict::Unsent);
        self.message = if self.state >= RolloutState::Finished {
            return begin_by.is_some();
        } else if begin_by.is_some_and(|latest| now > latest) {
            "No server took it up within its schedule's grace, so nothing was sent.".into()
        } else if unsent + self.count(Verdict::Live) == 0 {
            String::new()
        } else if now >= self.expire_time && unsent > 0 {
            format!("{} It expired before every device had its turn.", self.message).trim_start().into()
        } else {
            // The rate must not wait out a clock that was set back.
            self.next_release = self.next_release.min(now + CATCH_UP + self.interval());
            return begin_by.is_some();
        };
        self.state = RolloutState::Finished;
        true
    }

    /// False if it is so already. For a retry, the devices have been made unsent before.
    pub(super) fn steer(&mut self, steering: Steering, now: Timestamp) -> Result<bool, Refusal> {
        use RolloutState::{Cancelled, Finished, Halted, Paused, Running};
        self.state = match (steering, self.state) {
            (Steering::Pause, Running) => Paused,
            (Steering::Cancel, Running | Paused | Halted) => Cancelled,
            (Steering::Pause | Steering::Cancel, _) | (Steering::Resume | Steering::Retry, Running) => {
                return Ok(false);
            }
            (Steering::Resume, Finished) => {
                return Err(self.refuse("has finished. Retry it to reach the rest."));
            }
            (Steering::Resume | Steering::Retry, Cancelled) => {
                return Err(self.refuse("was cancelled. Start a new rollout."));
            }
            (Steering::Retry, _) if self.count(Verdict::Unsent) == 0 => return Ok(false),
            (Steering::Resume, Paused | Halted) => Running,
            (Steering::Retry, Paused | Halted | Finished) => {
                (self.expire_time, self.canaries_left) = (now + self.ttl(), self.plan.canary);
                Running
            }
        };
        if self.state == Running {
            (self.failures, self.next_release) = (0, self.next_release.max(now));
        }
        self.message.clear();
        Ok(true)
    }

    pub(super) fn refuse(&self, problem: &str) -> Refusal {
        Refusal::new(Code::FailedPrecondition, "WRONG_STATE", format!("The rollout {} {problem}", self.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_and_a_stall_ends_in_no_burst() {
        let plan = RolloutPlan { rate: Some(100.0), max_in_flight: 10_000, ..RolloutPlan::default() };
        let start = Timestamp(1_000_000_000);
        let mut rollout = Rollout::new(RunId::default(), plan, Source::default(), 10_000, start);
        let mut release_at = |millis| {
            let now = start + Duration::from_millis(millis);
            let allowance = rollout.allowance(now);
            (0..allowance).for_each(|_| rollout.release(&mut Errand::default(), SPARE_TIME, now));
            allowance
        };
        assert_eq!((0..2000).step_by(7).map(&mut release_at).sum::<usize>(), 200);
        assert_eq!((release_at(60_000), release_at(60_001)), (6, 0));
    }
}
