//! A worker's report on an attempt of a live command.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use super::{Machine, Signal, Tracked, deadline::execution_deadline, outlet::Conduct};
use crate::model::{
    Actor, Attempt, Cause, Completion, Effect, Evidence, Fate, Fence, Report, ReportStatus, Retry, Secrets,
    State, Timestamp, Witness, reason,
};

/// A report, weighed against the command's type.
pub(super) struct Finding {
    /// Which of the command's attempts it is about.
    pub attempt: usize,
    pub fate: Fate,
    pub effect: Effect,
    pub cause: Cause,
    pub result: Option<Arc<Value>>,
    pub actor: Actor,
    pub now: Timestamp,
}

impl Machine<'_, '_> {
    pub(super) fn report(&mut self, witness: &Witness, report: &Report) {
        let now = self.world.now;
        let is_within = self.is_within(&witness.reach);
        let tracked = self.bring(&report.command_id);
        let was_in_flight = tracked.as_ref().is_some_and(|it| it.command.status.state.is_in_flight());
        let signal = match tracked {
            // What was dispatched to it, it may report on even after a change of labels.
            Some(tracked)
                if !(tracked.was_sent_to(witness)
                    || (is_within && witness.reach.admits_type(&tracked.command.spec.type_name))) =>
            {
                Some(Signal::Invalid("outside_limits"))
            }
            Some(tracked) => tracked.hear(witness, report, now),
            None => Some(Signal::Invalid("unknown_command")),
        };
        if signal.is_none() && report.duplicate && report.status != ReportStatus::Unknown {
            self.decision.signals.push(Signal::Duplicate("journal"));
        }
        self.decision.signals.extend(signal);

        // A replay, or an answer about an old command, says nothing of how the device is now.
        if !was_in_flight || signal.is_some() {
            return;
        }
        let conduct = match report.status {
            ReportStatus::Accepted | ReportStatus::Executing => return,
            ReportStatus::Unknown | ReportStatus::NotSent => Conduct::Silent,
            ReportStatus::Succeeded
            | ReportStatus::Failed
            | ReportStatus::Rejected
            | ReportStatus::Aborted => Conduct::Answers,
        };
        if let Some(outlet) = self.world.outlets.get_mut(&witness.stream) {
            outlet.judge(self.device, conduct);
        }
    }
}

impl Tracked {
    /// Our own workers mask what they can. Others may not, and after a restart ours no longer have the params.
    fn without_secrets<'r>(&self, report: &'r Report) -> Cow<'r, Report> {
        let sensitive = &self.command.terms.sensitive_params;
        if sensitive.is_empty() {
            return Cow::Borrowed(report);
        }
        // The retention has taken the params, so nothing tells which of the worker's words are secret.
        if self.command.abridged {
            let cause =
                Cause { device_time: report.cause.device_time, ..Cause::new("", report.cause.evidence) };
            return Cow::Owned(Report { cause, result: None, ..report.clone() });
        }
        let (secrets, mut report) = (Secrets::new(&self.command.spec.params, sensitive), report.clone());
        report.cause.reason = secrets.text(report.cause.reason.into_owned()).into();
        report.cause.message = secrets.text(report.cause.message);
        report.cause.error_code = secrets.text(report.cause.error_code);
        report.result = report.result.map(|result| Arc::new(secrets.value(Arc::unwrap_or_clone(result))));
        Cow::Owned(report)
    }

    fn was_sent_to(&self, witness: &Witness) -> bool {
        self.command.status.attempts.iter().any(|attempt| attempt.journal == witness.journal)
    }

    fn hear(&mut self, witness: &Witness, report: &Report, now: Timestamp) -> Option<Signal> {
        let report = &*self.without_secrets(report);
        let mut finding = self.weigh(witness, report, now);
        finding.attempt = match self.attempt_of(witness, report, &finding) {
            Ok(attempt) => attempt,
            // The journal knows nothing of a command that a rewind left unknown.
            Err(_) if report.fence == Fence(0) => return None,
            Err(problem) => return Some(Signal::Invalid(problem)),
        };
        let status = &mut self.command.status;
        let is_latest = finding.attempt + 1 == status.attempts.len();
        let attempt = &mut status.attempts[finding.attempt];
        if finding.fate == Fate::Begun {
            let is_current = is_latest && status.state.is_in_flight() && attempt.fate <= Fate::Begun;
            return if is_current {
                self.progress(report, finding)
            } else if attempt.fate == Fate::Silent && status.state.is_done() {
                Some(Signal::Invalid("undefined_transition"))
            } else {
                Some(Signal::Duplicate("report"))
            };
        }
        if attempt.fate.is_final() && finding.fate.is_final() && attempt.fate != finding.fate {
            return self.contradict(finding);
        }
        if finding.fate == Fate::Unknown
            && attempt.fate == Fate::Unknown
            && status.question.is_some_and(|question| question.asked.is_some())
        {
            // The journal has answered our question, and it has no proof.
            if is_latest && status.state == State::Reconciling {
                self.give_up(self.command.status.cause.clone(), &finding.actor, now);
            }
            return None;
        }
        if finding.fate < attempt.fate || (finding.fate == attempt.fate && finding.effect <= attempt.effect) {
            let denies_no_effect = finding.fate == Fate::HandedOff && attempt.fate == Fate::NotSent;
            return if denies_no_effect {
                self.contradict(finding)
            } else {
                Some(Signal::Duplicate("report"))
            };
        }
        if attempt.fate == Fate::HandedOff && finding.fate == Fate::NotSent {
            return self.contradict(finding);
        }
        attempt.fate = finding.fate;
        attempt.effect = finding.effect;
        attempt.heard_time = Some(now);
        self.changed = true;
        if self.command.status.state.is_done() {
            self.take_late(finding);
        } else if is_latest || finding.fate == Fate::Succeeded || self.is_asking_in_vain() {
            self.conclude(finding);
        } else {
            self.command.status.effect = self.command.status.proven_effect();
        }
        None
    }

    /// It waits for answers, and every attempt is already proven not to have acted.
    fn is_asking_in_vain(&self) -> bool {
        let status = &self.command.status;
        status.state == State::Reconciling
            && status.retry_time.is_none()
            && status.proven_effect() == Effect::None
    }

    fn weigh(&self, witness: &Witness, report: &Report, now: Timestamp) -> Finding {
        let from_device = report.cause.evidence == Evidence::DeviceReply;
        let ceiling = if from_device { Effect::Confirmed } else { Effect::Possible };
        let hand_off_is_enough = self.command.policy().completion == Completion::HandedOff;
        let (fate, effect, reason) = match report.status {
            ReportStatus::Accepted => (Fate::Begun, Effect::Possible, reason::ACCEPTED),
            ReportStatus::Executing => (Fate::Begun, Effect::Possible, reason::EXECUTING),
            ReportStatus::Succeeded if from_device => (Fate::Succeeded, ceiling, reason::SUCCEEDED),
            ReportStatus::Succeeded if hand_off_is_enough => (Fate::Succeeded, ceiling, reason::HANDED_OFF),
            ReportStatus::Succeeded => (Fate::HandedOff, ceiling, reason::HANDED_OFF),
            ReportStatus::Failed => (Fate::Failed, report.effect.min(ceiling), reason::FAILED),
            ReportStatus::Aborted => (Fate::Aborted, report.effect.min(ceiling), reason::ABORTED),
            ReportStatus::Rejected => (Fate::Rejected, Effect::None, reason::REJECTED),
            ReportStatus::NotSent => (Fate::NotSent, Effect::None, reason::NOT_SENT),
            ReportStatus::Unknown => (Fate::Unknown, Effect::Possible, reason::WORKER_UNSURE),
        };
        let mut cause = report.cause.clone();
        if cause.reason.is_empty() {
            cause.reason = reason.into();
        }
        let actor = Actor::from(witness.worker.clone());
        Finding { attempt: 0, fate, effect, cause, result: report.result.clone(), actor, now }
    }

    /// A worker speaks only of what was dispatched to it, and only that journal can say "not sent".
    fn attempt_of(
        &mut self,
        witness: &Witness,
        report: &Report,
        finding: &Finding,
    ) -> Result<usize, &'static str> {
        let status = &mut self.command.status;
        if let Some(index) = status.attempts.iter().position(|attempt| attempt.fence == report.fence) {
            let attempt = &status.attempts[index];
            let may_speak = attempt.journal == witness.journal
                || (attempt.worker == witness.worker && finding.fate != Fate::NotSent);
            return if may_speak { Ok(index) } else { Err("wrong_journal") };
        }
        // Of an attempt that a rewind erased, a journal can prove only that it acted.
        if !(status.rewound
            && status.state.is_done()
            && finding.fate.is_final()
            && finding.effect != Effect::None)
        {
            return Err("unknown_attempt");
        }
        status.attempts.push(Attempt::new(
            report.fence,
            witness.worker.clone(),
            witness.journal.clone(),
            finding.now,
        ));
        Ok(status.attempts.len() - 1)
    }

    fn progress(&mut self, report: &Report, finding: Finding) -> Option<Signal> {
        let now = finding.now;
        if execution_deadline(&self.command).is_some_and(|deadline| deadline <= now) {
            return Some(Signal::Duplicate("report"));
        }
        let has_heartbeat = self.command.policy().heartbeat_timeout.is_some();
        let status = &mut self.command.status;
        let state = if report.status == ReportStatus::Accepted { State::Accepted } else { State::Executing };
        let progress = report.progress.or(status.progress);
        let advances = status.state.leads_to(state);
        if !(advances || has_heartbeat || progress != status.progress) {
            return Some(Signal::Duplicate("report"));
        }
        let attempt = &mut status.attempts[finding.attempt];
        attempt.fate = Fate::Begun;
        attempt.accept_time.get_or_insert(now);
        attempt.heard_time = Some(now);
        status.progress = progress;
        status.cause.device_time = finding.cause.device_time.or(status.cause.device_time);
        self.changed = true;
        if advances {
            self.enter(state, finding.cause, &finding.actor, now);
        }
        None
    }

    /// Acts on the worker's last word on a live command.
    fn conclude(&mut self, finding: Finding) {
        let status = &self.command.status;
        let (no_effect, cancelled) = (status.proven_effect() == Effect::None, status.cancel_requested);
        let (actor, now) = (&finding.actor.clone(), finding.now);
        let state = match finding.fate {
            Fate::Succeeded => State::Succeeded,
            Fate::Aborted | Fate::NotSent if cancelled => State::Cancelled,
            Fate::Failed | Fate::Aborted => State::Failed,
            Fate::Rejected if no_effect => State::Rejected,
            Fate::NotSent if self.command.policy().retry != Retry::Never && self.may_retry(now) => {
                return self.back_off(finding.cause, actor, now);
            }
            Fate::NotSent if no_effect => State::Expired,
            Fate::Rejected | Fate::NotSent if status.proven_effect() == Effect::Confirmed => {
                let cause = Cause::new(reason::EARLIER_ATTEMPT_FAILED, Evidence::DeviceReply);
                return self.enter(State::Failed, cause, actor, now);
            }
            Fate::Rejected | Fate::NotSent => {
                let cause = Cause { reason: reason::EARLIER_ATTEMPT_UNKNOWN.into(), ..finding.cause };
                return self.give_up(cause, actor, now);
            }
            Fate::HandedOff => return self.await_confirmation(finding),
            Fate::Unknown | Fate::Begun | Fate::Silent => return self.unanswered(finding.cause, actor, now),
        };
        self.end(state, finding);
    }

    /// The worker has done its part, and the type asks for the device's word.
    fn await_confirmation(&mut self, finding: Finding) {
        self.command.status.attempts[finding.attempt].accept_time.get_or_insert(finding.now);
        if execution_deadline(&self.command).is_some_and(|deadline| deadline <= finding.now) {
            return;
        }
        self.reported_result = finding.result;
        if self.command.status.state == State::Executing {
            self.command.status.cause = finding.cause.clone();
            self.note(finding.cause, &finding.actor, finding.now, false);
        } else {
            self.enter(State::Executing, finding.cause, &finding.actor, finding.now);
        }
    }

    pub(super) fn end(&mut self, state: State, finding: Finding) {
        self.command.status.result.clone_from(&finding.result);
        self.reported_result = finding.result;
        self.enter(state, finding.cause, &finding.actor, finding.now);
    }
}
