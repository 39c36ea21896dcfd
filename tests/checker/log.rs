//! The rules about the audit log and the stream.

use actonce::model::{Effect, Evidence, State};

use super::{Checker, Line, Rule};

/// The table of transitions, written out again so that the product is not its own judge.
fn is_defined(line: &Line) -> bool {
    use State::*;
    let ends_an_attempt =
        matches!(line.to, Succeeded | Failed | Rejected | Expired | Cancelled | Superseded | Unknown);
    match line.from {
        None => line.to == Created,
        Some(from) if from == line.to => true,
        Some(from) if line.evidence == Evidence::Operator => {
            from.is_done() && matches!(line.to, Succeeded | Failed)
        }
        Some(Created) => {
            matches!(line.to, Dispatched | Expired | Cancelled | Superseded | AlreadySatisfied | Unknown)
        }
        Some(Dispatched) => ends_an_attempt || matches!(line.to, Accepted | Executing | Reconciling),
        Some(Accepted) => ends_an_attempt || matches!(line.to, Executing | Reconciling),
        Some(Executing) => ends_an_attempt || line.to == Reconciling,
        Some(Reconciling) => ends_an_attempt || matches!(line.to, Dispatched | Accepted | Executing),
        Some(Unknown) => matches!(line.to, Succeeded | Failed | Rejected | Expired | Cancelled),
        Some(Succeeded | Failed | Rejected | Expired | Cancelled | Superseded | AlreadySatisfied) => false,
    }
}

impl Checker<'_> {
    pub(super) fn transitions(&mut self) {
        for (id, trail) in self.trails.clone() {
            let mut state = None;
            for (step, line) in (1..).zip(&trail) {
                let means_none =
                    matches!(line.to, State::Expired | State::Rejected | State::AlreadySatisfied);
                if (line.step, line.from) != (step, state)
                    || !is_defined(line)
                    || (means_none && line.effect != Effect::None)
                {
                    self.report(Rule::DefinedTransitions, id, format!("has as its step {step}: {line:?}"));
                    break;
                }
                state = Some(line.to);
            }
            if !self.history.stored.contains_key(id) {
                self.report(Rule::NothingLost, id, "is in the audit log, and is not stored");
            }
        }
        for (id, receipt) in &self.history.stored {
            let last = self.trail(&receipt.command).last().map(|line| (line.step, line.to));
            if last != Some((receipt.step, receipt.state)) {
                self.report(
                    Rule::DefinedTransitions,
                    id,
                    format!("is {receipt:?}, and its log ends in {last:?}"),
                );
            }
        }
    }

    pub(super) fn streams(&mut self) {
        let audit = &self.history.audit;
        for (index, stream) in self.history.streams.iter().enumerate() {
            let same = stream.lines.iter().zip(audit).take_while(|(shown, logged)| shown == logged).count();
            let (shown, logged) = (stream.lines.get(same), audit.get(same));
            let is_sound = match stream.was_refused {
                true => !self.history.rewinds.is_empty(),
                false => shown.is_none() && logged.is_none(),
            };
            if !is_sound {
                let detail =
                    format!("has {shown:?} where the log has {logged:?} (refused: {})", stream.was_refused);
                self.report(Rule::StreamIsLog, &format!("stream {index}"), detail);
            }
        }
    }

    pub(super) fn settled(&mut self) {
        for (id, receipt) in self.history.stored.iter().filter(|(id, receipt)| **id == receipt.command) {
            if !receipt.state.is_done() {
                self.report(Rule::Settled, id, format!("is still {}", receipt.state));
            } else if receipt.state == State::Unknown && !self.history.unwitnessed.contains(id) {
                self.report(Rule::Settled, id, "is still unknown, though a journal can settle it");
            }
        }
    }
}
