//! What the state that a device shows can prove: that a command acted, is not needed, or may go.

use super::{Machine, desired::overlap, job::tied_journal};
use crate::model::{
    Actor, Attempt, Cause, Command, Completion, Effect, Evidence, Fate, Fence, LastAction, Presence, Reading,
    State, StreamId, Witness,
    json::{self, Object},
    reason,
};

impl Machine<'_, '_> {
    /// The newest attempt that a reading is known to follow, given the one that its worker names.
    pub(super) fn place_reading(&mut self, witness: &Witness, named: Fence) -> Fence {
        let outlet = self.world.outlets.get_mut(&witness.stream);
        let fences = outlet.and_then(|outlet| outlet.fences(self.device).copied()).unwrap_or_default();
        let actions = self.view.commands.values().map(|it| &it.command).filter(|it| it.has_side_effects());
        let Some(memory) = self.view.device.as_mut().map(|device| &mut device.memory) else { return named };
        if memory.last_action == LastAction::Untracked {
            let in_view = actions.filter_map(|it| it.status.attempts.last()).map(|it| it.fence);
            memory.last_action = LastAction::InDoubt(in_view.fold(fences.given.max(named), Fence::max));
        }
        let (LastAction::InDoubt(last) | LastAction::Settled(last)) = memory.last_action else {
            return named;
        };
        // A worker that started after the last action cannot name it, and would never be believed. What it
        // says unasked may have been read before that action, and been long on its way.
        let is_newcomer = named == Fence(0) && fences.given < last && last <= fences.probed;
        if is_newcomer && !self.may_be_acting() { last } else { named }
    }

    /// These streams are being asked to probe the device.
    pub(super) fn expect_readings(&mut self, streams: &[StreamId]) {
        if self.may_be_acting() {
            return;
        }
        for stream in streams {
            if let Some(fences) = self.world.outlets.get_mut(stream).and_then(|it| it.fences(self.device)) {
                fences.probed = self.world.fence;
            }
        }
    }

    fn may_be_acting(&self) -> bool {
        let mut actions = self.view.commands().filter(|it| it.has_side_effects());
        actions.any(|it| it.status.state.is_out() || tied_journal(it, self.world.now).is_some())
    }

    /// Whether each key of `wanted` has a reading that agrees, is not cached and passes `trusted`.
    fn shows(&self, wanted: &Object, trusted: impl Fn(&Reading) -> bool) -> bool {
        let Some(device) = &self.view.device else { return false };
        wanted.iter().all(|(key, value)| {
            (device.memory.state.get(key))
                .is_some_and(|it| !it.cached && trusted(it) && json::shows(&it.value, value))
        })
    }

    /// Whether the device is known to be in this state now: read lately, and after its last action.
    pub(super) fn freshly_shows(&self, wanted: &Object, command: &Command) -> bool {
        let after = match self.view.device.as_ref().map(|device| device.memory.last_action) {
            Some(LastAction::None) => Fence(0),
            Some(LastAction::Settled(fence) | LastAction::InDoubt(fence)) => fence,
            Some(LastAction::Untracked) | None => return false,
        };
        let oldest = self.world.now - command.policy().state_max_age;
        !self.view.commands().any(|it| it.status.state.is_out() && it.has_side_effects())
            && self.shows(wanted, |reading| reading.time >= oldest && reading.after_fence >= after)
    }

    pub(super) fn is_satisfied(&self, command: &Command) -> bool {
        let is_acting = |it: &Command| it.status.state.is_in_flight() && it.has_side_effects();
        command.is_desired_state()
            && command.status.state == State::Created
            && !command.status.rewound
            && !command.spec.params.is_empty()
            && command.spec.payload.is_empty()
            && self.standing().presence == Presence::Online
            && !matches!(
                self.view.device.as_ref().map(|it| it.memory.last_action),
                Some(LastAction::InDoubt(_))
            )
            && !self.view.commands().any(is_acting)
            && self.freshly_shows(&command.spec.params, command)
    }

    pub(super) fn confirm_observed(&mut self) {
        let confirmed: Vec<_> = self
            .view
            .commands()
            .filter_map(|it| Some((it.id().clone(), self.observed_attempt(it)?)))
            .collect();
        for (id, attempt) in confirmed {
            if let Some(tracked) = self.view.commands.get_mut(&id) {
                let attempt = &mut tracked.command.status.attempts[attempt];
                attempt.effect = Effect::Confirmed;
                let (cause, actor) = (
                    Cause::new(reason::STATE_OBSERVED, Evidence::ObservedState),
                    Actor::from(attempt.worker.clone()),
                );
                tracked.enter(State::Succeeded, cause, &actor, self.world.now);
            }
        }
    }

    /// The attempt after which the device showed this command's state, before any other command for it.
    fn observed_attempt(&self, command: &Command) -> Option<usize> {
        let (status, params) = (&command.status, &command.spec.params);
        if command.policy().completion != Completion::Observed || params.is_empty() {
            return None;
        }
        let latest = status.attempts.last()?.fence;
        let is_overtaken = if status.state == State::Unknown {
            status.ruling.is_some()
                || self.view.device.as_ref()?.memory.last_action != LastAction::InDoubt(latest)
        } else {
            let is_later =
                |it: &Command| it.status.attempts.last().is_some_and(|attempt| attempt.fence > latest);
            !status.state.is_in_flight()
                || self.view.commands().any(|it| is_later(it) && overlap(it, command))
        };
        let follows = |reading: &Reading, attempt: &Attempt| {
            // A higher fence may be another lane's, so then we need the worker's word that it was done with ours.
            let was_done =
                attempt.fate >= Fate::Unknown && attempt.heard_time.is_some_and(|at| at <= reading.time);
            reading.after_fence == attempt.fence || (reading.after_fence > attempt.fence && was_done)
        };
        let shown =
            |it: &Attempt| it.effect != Effect::None && self.shows(params, |reading| follows(reading, it));
        status.attempts.iter().rposition(shown).filter(|_| !is_overtaken)
    }

    pub(super) fn begin_action(&mut self, fence: Fence, is_desired_state: bool) {
        let Some(memory) = self.view.device.as_mut().map(|device| &mut device.memory) else { return };
        let tracks = is_desired_state || !memory.state.is_empty();
        let last_action = if tracks { LastAction::InDoubt(fence) } else { LastAction::Untracked };
        self.decision.device_changed |=
            std::mem::replace(&mut memory.last_action, last_action) != last_action;
    }

    pub(super) fn settle_last_action(&mut self) {
        let Some(memory) = self.view.device.as_mut().map(|device| &mut device.memory) else { return };
        let (LastAction::InDoubt(fence) | LastAction::Settled(fence)) = memory.last_action else { return };
        // An action in another lane has outlasted the last one, so a reading may date from before its end.
        let has_outlasted = self.view.commands.values().any(|it| {
            let status = &it.command.status;
            it.transitions.iter().any(|step| step.from.is_some_and(State::is_out) && !step.to.is_out())
                && it.command.has_side_effects()
                && status
                    .attempts
                    .last()
                    .is_some_and(|last| last.fence < fence && last.effect != Effect::None)
        });
        if has_outlasted && !memory.state.is_empty() {
            memory.state.values_mut().for_each(|reading| reading.after_fence = Fence(0));
            self.decision.device_changed = true;
        }
        if memory.last_action == LastAction::Settled(fence) {
            return;
        }
        let mut statuses = self.view.commands.values().map(|tracked| &tracked.command.status);
        if statuses.any(|status| {
            status.state.is_done()
                && status.effect != Effect::Possible
                && status.attempts.last().is_some_and(|attempt| attempt.fence == fence)
        }) {
            memory.last_action = LastAction::Settled(fence);
            self.decision.device_changed = true;
        }
    }
}
