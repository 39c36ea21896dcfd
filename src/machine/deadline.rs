//! Deadlines, and what follows an attempt that was not answered.

use super::{Machine, Tracked, outlet::Conduct, receipt::Explained};
use crate::model::{
    Actor, Attempt, Cause, Command, CommandId, Effect, Fate, Question, Retry, SideEffect, State, Timestamp,
    reason,
};

/// The worker does not begin the attempt after this.
pub(super) fn start_before(command: &Command, attempt: &Attempt) -> Timestamp {
    (attempt.time + command.policy().ack_timeout).min(command.terms.expire_time)
}

/// Counts from the latest attempt's acceptance. Progress does not move it.
pub(super) fn execution_deadline(command: &Command) -> Option<Timestamp> {
    Some(command.status.attempts.last()?.accept_time? + command.policy().execution_timeout)
}

/// The next deadline of the attempt that is out, and its reason.
pub(super) fn attempt_deadline(command: &Command) -> Option<(Timestamp, &'static str)> {
    let (attempt, policy) = (command.status.attempts.last()?, command.policy());
    let Some(execution) = execution_deadline(command) else {
        return Some((attempt.time + policy.ack_timeout, reason::ACK_TIMEOUT));
    };
    if attempt.fate == Fate::HandedOff {
        return Some((execution, reason::NOT_CONFIRMED));
    }
    match attempt.heard_time.zip(policy.heartbeat_timeout).map(|(heard, timeout)| heard + timeout) {
        Some(heartbeat) if heartbeat < execution => Some((heartbeat, reason::HEARTBEAT_TIMEOUT)),
        _ => Some((execution, reason::EXECUTION_TIMEOUT)),
    }
}

impl Machine<'_, '_> {
    pub(super) fn deadline(&mut self, id: &CommandId) {
        let (now, server) = (self.world.now, self.world.server.clone());
        let Some(tracked) = self.bring(id) else { return };
        let status = &mut tracked.command.status;
        if status.state.is_out() {
            if let Some((_, reason)) = attempt_deadline(&tracked.command).filter(|(due, _)| *due <= now) {
                tracked.unanswered(Cause::server(reason), &server, now);
                let worker = tracked.command.status.worker().cloned();
                for outlet in
                    self.world.outlets.values_mut().filter(|it| Some(&it.witness.worker) == worker.as_ref())
                {
                    outlet.judge(self.device, Conduct::Silent);
                }
            }
        } else if let Some(question) = status.question.as_mut().filter(|question| question.until <= now) {
            if status.state == State::Reconciling {
                let cause = status.cause.clone();
                tracked.give_up(cause, &server, now);
            } else {
                *question = Question { asked: None, until: Timestamp::NEVER, ..*question };
                tracked.changed = true;
            }
        }
    }

    /// Ends the waiting commands whose time has run out.
    pub(super) fn expire_overdue(&mut self) {
        let mut explained = Explained::default();
        let overdue: Vec<_> = (self.view.commands())
            .filter(|it| it.status.is_waiting() && it.terms.expire_time <= self.world.now)
            .map(|it| (it.id().clone(), self.obstacle(it, &mut explained).cause()))
            .collect();
        for (id, waited_for) in overdue {
            self.expire(&id, &waited_for);
            self.forget_unsent_wake(&id);
        }
    }

    fn expire(&mut self, id: &CommandId, waited_for: &Cause) {
        let Some(tracked) = self.view.commands.get_mut(id) else { return };
        let (now, server) = (self.world.now, &self.world.server);
        if tracked.command.status.proven_effect() == Effect::None {
            let message =
                format!("It expired. {}", waited_for.text().replacen("Waiting", "It was waiting", 1));
            tracked.enter(
                State::Expired,
                Cause::server(reason::DISPATCH_TIMEOUT).saying(message),
                server,
                now,
            );
        } else if tracked.command.status.attempts.is_empty() {
            tracked.give_up(Cause::server(reason::DATABASE_REWOUND), server, now);
        } else {
            tracked.give_up(tracked.command.status.cause.clone(), server, now);
        }
    }

    pub(super) fn notice_rewind(&mut self) {
        let epoch = self.world.epoch;
        for id in
            self.view.ids_where(|command| command.status.epoch != epoch && !command.status.state.is_done())
        {
            self.notice_rewind_of(&id);
        }
    }

    /// A command that was live in another history may have gone out there.
    pub(super) fn notice_rewind_of(&mut self, id: &CommandId) {
        let Some(tracked) = self.view.commands.get_mut(id) else { return };
        let (policy, status) = (&tracked.command.terms.policy, &mut tracked.command.status);
        if status.epoch == self.world.epoch || status.state.is_done() {
            return;
        }
        status.epoch = self.world.epoch;
        tracked.changed = true;
        let cause = Cause::server(reason::DATABASE_REWOUND);
        if policy.retry != Retry::Safe {
            status.rewound = true;
            tracked.give_up(cause, &self.world.server, self.world.now);
        } else if policy.side_effect != SideEffect::None {
            status.rewound = true;
            status.effect = status.proven_effect();
            tracked.note(cause, &self.world.server, self.world.now, false);
        }
    }
}

impl Tracked {
    /// The attempt may have reached the device. Only the type decides whether another may follow.
    pub(super) fn unanswered(&mut self, cause: Cause, actor: &Actor, now: Timestamp) {
        let (policy, status) = (self.command.policy(), &self.command.status);
        if status.retry_time.is_some() {
            return;
        }
        let worker_may_know = status.attempts.last().is_some_and(|attempt| attempt.fate.is_open());
        match policy.retry {
            Retry::Safe if self.may_retry(now) => self.back_off(cause, actor, now),
            Retry::QueryFirst if worker_may_know && status.state.is_out() => {
                let until = now + policy.ack_timeout;
                self.enter(State::Reconciling, cause, actor, now);
                self.command.status.question = Some(Question { until, ..Question::default() });
            }
            Retry::Safe | Retry::QueryFirst | Retry::Never => self.give_up(cause, actor, now),
        }
    }

    pub(super) fn may_retry(&self, now: Timestamp) -> bool {
        let (policy, status) = (self.command.policy(), &self.command.status);
        let attempts = status.attempts.len() as u32;
        attempts < policy.max_attempts
            && now + policy.backoff(attempts) < self.command.terms.expire_time
            && !status.cancel_requested
    }

    pub(super) fn back_off(&mut self, cause: Cause, actor: &Actor, now: Timestamp) {
        let retry_time = now + self.command.policy().backoff(self.command.status.attempts.len() as u32);
        if self.command.status.state == State::Reconciling {
            let status = &mut self.command.status;
            (status.effect, status.question, status.cause) = (status.proven_effect(), None, cause.clone());
            self.note(cause, actor, now, false);
        } else {
            self.enter(State::Reconciling, cause, actor, now);
        }
        self.command.status.retry_time = Some(retry_time);
    }

    /// Ends as unknown. Nothing sends it again, but the server goes on asking.
    pub(super) fn give_up(&mut self, cause: Cause, actor: &Actor, now: Timestamp) {
        self.enter(State::Unknown, cause, actor, now);
        self.command.status.question = Some(Question { until: Timestamp::NEVER, ..Question::default() });
    }
}
