//! A report that comes after the outcome: it settles an unknown, adds to the record, or contradicts it.

use super::{Signal, Tracked, report::Finding};
use crate::model::{Cause, Effect, Evidence, Fate, State, reason};

impl Tracked {
    /// Takes a finding that its attempt has already been updated with.
    pub(super) fn take_late(&mut self, finding: Finding) {
        let status = &self.command.status;
        let proven = status.proven_effect();
        if finding.fate == Fate::Unknown {
            return;
        }
        if status.state == State::Unknown {
            return self.settle_unknown(finding, proven);
        }
        let adds_effect = status.effect == Effect::Possible && proven != Effect::Possible;
        let adds_result = finding.result.is_some() && status.result.is_none();
        let ruled = status.cause.evidence == Evidence::Operator;
        let is_latest = finding.attempt + 1 == status.attempts.len();
        let denies_success =
            proven == Effect::None || (is_latest && matches!(finding.fate, Fate::Failed | Fate::Aborted));
        let is_only_witness = ruled || status.attempts.len() == 1;
        if (status.effect == Effect::None && finding.effect != Effect::None)
            || (status.state == State::Succeeded && is_only_witness && denies_success)
        {
            self.contradict(finding);
        } else if ruled || adds_effect || adds_result {
            let status = &mut self.command.status;
            if adds_effect && !ruled {
                status.effect = proven;
            }
            if adds_result {
                status.result.clone_from(&finding.result);
            }
            self.note_late(finding);
        }
    }

    fn note_late(&mut self, finding: Finding) {
        self.reported_result = finding.result;
        self.note(finding.cause, &finding.actor, finding.now, true);
    }

    fn settle_unknown(&mut self, finding: Finding, proven: Effect) {
        let status = &self.command.status;
        let is_latest = finding.attempt + 1 == status.attempts.len();
        let was_rejected = status.attempts.last().is_some_and(|latest| latest.fate == Fate::Rejected);
        let state = match finding.fate {
            Fate::Succeeded => State::Succeeded,
            Fate::Aborted if is_latest && status.cancel_requested => State::Cancelled,
            Fate::Failed | Fate::Aborted if is_latest || finding.effect == Effect::Confirmed => State::Failed,
            _ if proven != Effect::None => return self.note_late(finding),
            _ if was_rejected => State::Rejected,
            _ if status.cancel_requested => State::Cancelled,
            _ => State::Expired,
        };
        self.end(state, finding);
    }

    /// Records a report that cannot be true beside what was recorded, and asks for review.
    pub(super) fn contradict(&mut self, finding: Finding) -> Option<Signal> {
        let status = &mut self.command.status;
        let attempt = &mut status.attempts[finding.attempt];
        if attempt.disputes.contains(&finding.fate) {
            return Some(Signal::Duplicate("report"));
        }
        attempt.disputes.push(finding.fate);
        // A witness that disagrees with itself proves nothing.
        attempt.effect = attempt.effect.max(Effect::Possible);
        let message = format!(
            "The worker now reports attempt {} as {} ({}). {}",
            finding.attempt + 1,
            finding.fate,
            finding.cause.reason,
            finding.cause.message
        );
        let cause = Cause {
            reason: reason::CONTRADICTION.into(),
            message: message.trim_end().into(),
            ..finding.cause
        };
        self.reported_result = finding.result;
        if status.state.is_done() {
            status.needs_review = true;
            self.note(cause, &finding.actor, finding.now, true);
        } else {
            // The proof that allowed another attempt is in doubt, so nothing more goes out.
            self.give_up(cause, &finding.actor, finding.now);
        }
        None
    }
}
