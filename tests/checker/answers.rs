//! The rules about what callers were told.

use actonce::model::{Effect, Evidence, SideEffect, State};

use super::{Answer, Call, Checker, Receipt, Rule, group};

impl Checker<'_> {
    pub(super) fn answers(&mut self) {
        for (id, calls) in group(&self.history.calls, |call| Some(call.id.as_str())) {
            let stored = self.history.stored.get(id);
            if stored.is_some() && calls.iter().all(|call| matches!(call.answer, Answer::NotStored)) {
                self.report(Rule::RefusedIsAbsent, id, "was refused as not stored, and exists");
            }
            if self.was_erased(id) {
                continue;
            }
            if calls.iter().filter(|call| matches!(call.answer, Answer::New(_))).count() > 1 {
                self.report(Rule::NothingLost, id, "was told twice that it is new");
            }
            for (call, told) in calls.iter().filter_map(|call| Some((call, receipt(call)?))) {
                if stored.is_none_or(|stored| stored.command != told.command) {
                    self.report(Rule::NothingLost, id, format!("was told {told:?}, and leads to {stored:?}"));
                } else if !self.overlaps_a_rewind(call.asked, call.answered) {
                    let line = self.trail(&told.command).get(told.step as usize - 1);
                    if line.is_none_or(|line| line.to != told.state) {
                        self.report(Rule::NothingLost, id, format!("was told {told:?}, and logged {line:?}"));
                    }
                }
            }
        }
    }

    pub(super) fn effects(&mut self) {
        let history = self.history;
        let unerased = history.calls.iter().filter(|call| !self.overlaps_a_rewind(call.asked, call.answered));
        let receipts: Vec<_> = unerased.filter_map(receipt).chain(history.stored.values()).collect();
        for told in receipts {
            self.effect(&told.command, told.state, told.effect);
        }
        for line in &history.audit {
            self.effect(&line.command, line.to, line.effect);
        }
    }

    fn effect(&mut self, id: &str, state: State, effect: Effect) {
        // Most lines claim nothing, and a long run has millions.
        if !state.is_done() && effect != Effect::Confirmed {
            return;
        }
        let rests_on = |evidence| self.trail(id).iter().any(|line| line.evidence == evidence);
        let mut actions = self.actions.get(id).into_iter().flatten();
        let was_shown = self.history.state_was_shown.contains(id);
        let is_false = match effect {
            _ if state == State::AlreadySatisfied && !was_shown => true,
            // A rewind forgets whole commands, and lets a query be asked again as if for the first time.
            Effect::None if state.is_done() => actions.any(|action| {
                let may_be_forgotten = self.was_erased(id) || action.side_effect == SideEffect::None;
                !(may_be_forgotten && self.claim_may_be_erased(action))
            }),
            Effect::Confirmed => {
                actions.next().is_none() && !(was_shown && rests_on(Evidence::ObservedState))
            }
            Effect::None | Effect::Possible => false,
        };
        let is_reported = || self.violations.iter().any(|it| it.rule == Rule::TrueEffect && it.subject == id);
        if is_false && !is_reported() {
            let detail = format!("is {state} with effect {effect}, and did this: {:?}", self.actions.get(id));
            self.report(Rule::TrueEffect, id, detail);
        }
    }
}

fn receipt(call: &Call) -> Option<&Receipt> {
    match &call.answer {
        Answer::New(receipt) | Answer::Known(receipt) => Some(receipt),
        Answer::NotStored | Answer::InDoubt => None,
    }
}
