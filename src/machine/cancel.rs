//! A cancellation: outright while nothing is out, and otherwise a request to the worker.

use std::sync::Arc;

use super::{CancelRequest, Machine, Tracked, Verdict};
use crate::model::{
    Cancellation, Cause, Command, CommandId, Effect, Fingerprint, Number, Policy, Question, SideEffect, Spec,
    State, Status, Terms, Timestamp, reason,
};

impl Machine<'_, '_> {
    pub(super) fn cancel(&mut self, request: &CancelRequest, index: usize) -> (Verdict, Option<CommandId>) {
        let (now, id) = (self.world.now, Some(request.id.clone()));
        let cause = |reason| Cause::server(reason).saying(request.note.clone());
        let Some(tracked) = self.bring(&request.id) else {
            if self.world.named.ids.contains_key(&request.id) {
                return (Verdict::Elsewhere, None);
            }
            let mut unseen = Tracked::created(self.unseen(&request.id, index), &request.actor);
            unseen.enter(State::Cancelled, cause(reason::NEVER_SEEN), &request.actor, now);
            self.view.commands.insert(request.id.clone(), unseen);
            return (Verdict::Cancelled { cancellation: Cancellation::NeverSeen, duplicate: false }, id);
        };

        let status = &mut tracked.command.status;
        let duplicate = status.cancel_requested;
        if !duplicate && !status.state.is_done() {
            status.cancel_requested = true;
            if status.state == State::Created || (status.is_waiting() && status.effect == Effect::None) {
                tracked.enter(State::Cancelled, cause(reason::CANCELLED), &request.actor, now);
            } else {
                let until = match status.question {
                    Some(question) => question.until,
                    None if status.state.is_out() => Timestamp::NEVER,
                    None => now + tracked.command.terms.policy.ack_timeout,
                };
                status.retry_time = None;
                status.question = Some(Question { until, ..Question::default() });
                tracked.note(cause(reason::CANCEL_REQUESTED), &request.actor, now, false);
            }
        }

        let status = &tracked.command.status;
        let cancellation = match (status.state, status.effect) {
            _ if tracked.command.was_never_seen() => Cancellation::NeverSeen,
            (State::Cancelled, Effect::None) => Cancellation::Done,
            (state, _) if state == State::Cancelled || !state.is_done() => Cancellation::Requested,
            _ => Cancellation::TooLate,
        };
        (Verdict::Cancelled { cancellation, duplicate }, id)
    }

    pub(super) fn withdraw(&mut self, request: &CancelRequest, index: usize) -> (Verdict, Option<CommandId>) {
        match self.bring(&request.id).map(|tracked| tracked.command.status.state) {
            Some(State::Created) | None => self.cancel(request, index),
            Some(_) => (Verdict::Taken, Some(request.id.clone())),
        }
    }

    /// Stands in for a command that never came, so that it cannot come later.
    fn unseen(&self, id: &CommandId, index: usize) -> Command {
        let now = self.world.now;
        let catalog = &self.world.settings.catalog;
        let mut policy = Policy::defaults(SideEffect::None);
        // It could have been of any type.
        policy.dedup_retention = catalog
            .types
            .values()
            .map(|kind| kind.policy.dedup_retention)
            .fold(policy.dedup_retention, Ord::max);
        let terms = Terms {
            fingerprint: Fingerprint::default(),
            create_time: now,
            expire_time: now,
            revision: 0,
            policy,
            sensitive_params: Vec::new(),
            requires: Default::default(),
            intent_round: 0,
        };
        let status = Status::created(Cause::server(reason::NEVER_SEEN), now, self.world.epoch);
        Command {
            number: Number::provisional(index),
            spec: Arc::new(Spec { id: id.clone(), ..Spec::default() }),
            terms: Arc::new(terms),
            status: Status { cancel_requested: true, ..status },
            abridged: false,
        }
    }
}
