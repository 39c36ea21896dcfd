//! The rules about what devices did.

use actonce::model::{SideEffect, State, Timestamp};

use super::{Action, Checker, Rule, group};

impl Checker<'_> {
    pub(super) fn at_most_once(&mut self) {
        let actions = &self.history.actions;
        let is_unsafe = |action: &Action| action.side_effect >= SideEffect::Action;
        for (id, repeats) in group(actions, |it| is_unsafe(it).then_some(it.command.as_str())) {
            let journals = group(&repeats, |action| Some(&action.journal)).len();
            // A command that a rewind took whole is guarded by each journal alone.
            if repeats.len() > if self.was_erased(id) { journals } else { 1 } {
                self.report(Rule::AtMostOnce, id, format!("acted {} times: {repeats:?}", repeats.len()));
            }
        }
        for (purpose, actions) in group(actions, |action| action.purpose.as_deref()) {
            let commands = group(&actions, |it| Some(it.command.as_str()).filter(|id| !self.was_erased(id)));
            if commands.len() > 1 {
                self.report(Rule::AtMostOnce, purpose, format!("was carried out by {:?}", commands.keys()));
            }
        }
    }

    pub(super) fn in_time_and_claimed(&mut self) {
        for (id, actions) in self.actions.clone() {
            for late in actions.iter().filter(|action| action.began > action.start_before) {
                let detail = format!("began {:?} after its deadline", late.began.since(late.start_before));
                self.report(Rule::InTime, id, detail);
            }
            let entered = self.trail(id).iter().filter(|line| line.from != Some(line.to));
            let claims = entered.filter(|line| line.to == State::Dispatched).count();
            let unerased = actions.iter().filter(|action| !self.claim_may_be_erased(action)).count();
            if unerased > claims {
                self.report(Rule::ClaimedFirst, id, format!("acted {unerased} times on {claims} dispatches"));
            }
        }
    }

    pub(super) fn lanes(&mut self) {
        for mut lane in group(&self.history.actions, |it| Some((&it.device, &it.lane))).into_values() {
            lane.sort_by_key(|action| (action.began, action.ended));
            let mut running: Vec<&Action> = Vec::new();
            let mut newest: Option<(i64, &Action)> = None;
            for action in lane {
                running.retain(|earlier| earlier.ended > action.began);
                if let Some(earlier) = running.iter().find(|earlier| self.keeps_out(earlier, action)) {
                    let detail =
                        format!("began while {} had its lane: {action:?} {earlier:?}", earlier.command);
                    self.report(Rule::LaneOrder, &action.command, detail);
                }
                running.push(action);

                let arrival = self.history.arrivals.get(&action.command);
                let Some(&arrival) = arrival.filter(|_| !self.claim_may_be_erased(action)) else { continue };
                match newest {
                    Some((later, other)) if later > arrival => {
                        let detail = format!("acted after {}, which arrived later", other.command);
                        self.report(Rule::LaneOrder, &action.command, detail);
                    }
                    _ => newest = Some((arrival, action)),
                }
            }
        }
    }

    fn keeps_out(&self, earlier: &Action, next: &Action) -> bool {
        earlier.journal == next.journal
            || (next.began < earlier.lane_until
                && !self.claim_may_be_erased(earlier)
                && !self.claim_may_be_erased(next))
    }

    /// Whether it may have been dispatched in a stretch of history that the database lost.
    pub(super) fn claim_may_be_erased(&self, action: &Action) -> bool {
        self.overlaps_a_rewind(action.claimed_after, action.began)
    }

    pub(super) fn overlaps_a_rewind(&self, from: Timestamp, until: Timestamp) -> bool {
        self.history.rewinds.iter().any(|rewind| from <= rewind.time && rewind.fork <= until)
    }
}
