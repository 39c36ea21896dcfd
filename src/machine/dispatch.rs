//! Claims the head of each free lane for a worker on this replica.

use std::collections::BTreeSet;

use super::{Machine, Rank, deadline::start_before, question::attempt_ref, route::Obstacle};
use crate::model::{
    Attempt, Cause, CommandId, Evidence, Fate, Fence, Instruction, Lane, Shelf, SideEffect, State, StreamId,
    reason,
};

impl Machine<'_, '_> {
    pub(super) fn dispatch(&mut self) {
        // A command that ends here, or a new wake command, can free or fill another lane.
        while self.heads().iter().any(|id| self.advance(id)) {}
    }

    /// The commands whose turn it is, in the order in which they get a worker's slots.
    fn heads(&mut self) -> Vec<CommandId> {
        let waiting = self.view.commands().filter(|command| command.status.is_waiting());
        let unread = self.view.backlog.iter().filter(|backlog| backlog.shelf == Shelf::Waiting);
        let lanes: BTreeSet<&Lane> =
            waiting.map(|it| &it.policy().lane).chain(unread.map(|it| &it.lane)).collect();
        let mut heads = Vec::new();
        for lane in lanes {
            match self.head_of(lane) {
                Ok(head) => heads.extend(head),
                Err(Obstacle::Behind(None)) if self.is_served_here() => {
                    self.decision.reload = true;
                    return Vec::new();
                }
                Err(_) => {}
            }
        }
        heads.sort_unstable_by_key(|head| Rank::of(head));
        heads.into_iter().map(|head| head.id().clone()).collect()
    }

    /// True if a command ended or was created.
    fn advance(&mut self, id: &CommandId) -> bool {
        let Some(head) = self.view.commands.get(id).map(|tracked| &tracked.command) else { return false };
        if self.pause_on(head, None).is_none() && self.is_satisfied(head) {
            if let Some(tracked) = self.view.commands.get_mut(id) {
                let cause = Cause::new(reason::ALREADY_SATISFIED, Evidence::ObservedState);
                tracked.enter(State::AlreadySatisfied, cause, &self.world.server, self.world.now);
            }
            return true;
        }
        match self.route(head) {
            Ok(streams) => {
                if let Some(stream) = self.claim_capacity(streams) {
                    self.send(id, stream);
                }
                false
            }
            Err(obstacle) => self.work_on(&obstacle, id),
        }
    }

    pub(super) fn is_served_here(&self) -> bool {
        self.local_streams().next().is_some()
    }

    pub(super) fn local_streams(&self) -> impl Iterator<Item = StreamId> {
        self.servings().map(|serving| serving.stream).filter(|stream| self.world.outlets.contains_key(stream))
    }

    /// Takes a slot at the least busy worker that has one. Those that have none put the device in line.
    fn claim_capacity(&mut self, mut streams: Vec<StreamId>) -> Option<StreamId> {
        let (outlets, now) = (&mut *self.world.outlets, self.world.now);
        streams.sort_by_key(|stream| outlets.get(stream).map(|outlet| outlet.load()));
        streams
            .into_iter()
            .find(|stream| outlets.get_mut(stream).is_some_and(|it| it.claim(self.device, now)))
    }

    fn send(&mut self, id: &CommandId, stream: StreamId) {
        let (Some(tracked), Some(outlet)) =
            (self.view.commands.get_mut(id), self.world.outlets.get_mut(&stream))
        else {
            return;
        };
        let now = self.world.now;
        // Tied to the clock, so that fences go on rising after a restore has erased the last ones.
        let fence = Fence((self.world.fence.0 + 1).max(now.0.unsigned_abs()));
        self.world.fence = fence;

        let attempt = Attempt::new(fence, outlet.witness.worker.clone(), outlet.witness.journal.clone(), now);
        let deliver = Instruction::Deliver {
            start_before: start_before(&tracked.command, &attempt),
            attempt: attempt_ref(&tracked.command, fence, &attempt.journal),
        };
        self.decision.instructions.push((stream, deliver));
        let status = &mut tracked.command.status;
        let reason = if status.attempts.is_empty() { reason::DISPATCHED } else { reason::RETRY };
        status.attempts.push(attempt);
        status.progress = None;
        tracked.enter(State::Dispatched, Cause::server(reason), &self.world.server, now);

        let side_effect = tracked.command.policy().side_effect;
        if side_effect != SideEffect::None {
            if let Some(fences) = outlet.fences(self.device) {
                fences.given = fence;
            }
            self.begin_action(fence, side_effect == SideEffect::DesiredState);
        }
    }

    /// Tells each local worker of this device how many of its slots the device holds.
    pub(super) fn count_attempts_out(&mut self) {
        for serving in self.view.device.iter().flat_map(|device| &device.servings) {
            if let Some(outlet) = self.world.outlets.get_mut(&serving.stream) {
                let out = self.view.commands().filter(|command| command.status.state.is_out());
                let attempts = out.filter_map(|command| command.status.attempts.last());
                let count =
                    attempts.filter(|it| it.worker == serving.worker && it.fate <= Fate::Begun).count();
                outlet.recount(self.device, count);
            }
        }
    }
}
