//! Desired state: joining, superseding, the guard, and confirmation by what the device shows.

use super::Machine;
use crate::model::{
    Actor, Attempt, Cause, Command, CommandId, Completion, Effect, Evidence, Fate, Fence, LastAction, Number,
    Presence, Reading, SideEffect, State, Terms, Timestamp,
    json::{self, Object},
    reason,
};

/// Orders desired states as an online device would have got them.
fn age(command: &Command) -> (Timestamp, Number) {
    (command.spec.start_time.map_or(command.terms.create_time, |_| command.due_from()), command.number)
}

fn is_older(a: &Command, b: &Command) -> bool {
    // Creation times come from different replicas, so arrival decides unless one had to wait for its start.
    if a.spec.start_time.is_none() && b.spec.start_time.is_none() {
        a.number < b.number
    } else {
        age(a) < age(b)
    }
}

fn is_due(command: &Command, now: Timestamp) -> bool {
    command.spec.start_time.is_none_or(|start| start <= now)
}

fn overlap(a: &Command, b: &Command) -> bool {
    let (a, b) = (&a.spec.params, &b.spec.params);
    (a.is_empty() && b.is_empty()) || a.keys().any(|key| b.contains_key(key))
}

fn replaces(newer: &Command, older: &Command) -> bool {
    // A payload is opaque, so there is no telling what it covers.
    newer.spec.type_name == older.spec.type_name
        && older.spec.payload.is_empty()
        && older.spec.params.keys().all(|key| newer.spec.params.contains_key(key))
        && is_older(older, newer)
}

impl Machine<'_, '_> {
    /// The newest live command of the lane, if it asks for the very same state.
    pub(super) fn live_twin(&self, terms: &Terms) -> Option<CommandId> {
        if terms.policy.side_effect != SideEffect::DesiredState {
            return None;
        }
        let lane = &terms.policy.lane;
        let live = self.view.in_lane(lane).filter(|command| !command.status.state.is_done());
        let newest = live.max_by_key(|command| command.number)?;
        let is_newest =
            self.view.backlog.iter().all(|rest| rest.lane != *lane || rest.newest <= newest.number);
        let will_run = !newest.status.cancel_requested
            && (newest.terms.expire_time > self.world.now || !newest.status.is_waiting());
        (is_newest && will_run && newest.terms.fingerprint == terms.fingerprint).then(|| newest.id().clone())
    }

    /// Ends a waiting command whose version is stale, and otherwise remembers its version.
    pub(super) fn check_version(&mut self, id: &CommandId) {
        let (Some(tracked), Some(device)) = (self.view.commands.get_mut(id), &mut self.view.device) else {
            return;
        };
        let spec = &tracked.command.spec;
        if spec.version == 0
            || !tracked.command.is_desired_state()
            || tracked.command.status.state != State::Created
        {
            return;
        }
        let highest = device.memory.versions.get(&spec.type_name).copied();
        if let Some(highest) = highest.filter(|highest| spec.version < *highest) {
            let message = format!("Version {highest} had already been seen, and this is {}.", spec.version);
            let cause = Cause::server(reason::STALE_VERSION).saying(message);
            tracked.enter(State::Superseded, cause, &self.world.server, self.world.now);
        } else if highest != Some(spec.version) {
            device.memory.versions.insert(spec.type_name.clone(), spec.version);
            self.decision.device_changed = true;
        }
    }

    fn live_desired_states(&self) -> impl Iterator<Item = &Command> {
        let now = self.world.now;
        self.view
            .commands()
            .filter(move |it| it.is_desired_state() && !it.status.state.is_done() && is_due(it, now))
    }

    pub(super) fn supersede(&mut self) {
        let mut live: Vec<&Command> = self.live_desired_states().collect();
        live.sort_by_key(|command| std::cmp::Reverse(command.number));
        let will_run = |it: &Command| !it.status.cancel_requested && it.terms.expire_time > self.world.now;
        let pairs: Vec<_> = (live.iter().filter(|older| older.status.is_waiting()))
            .filter_map(|older| {
                let newer = live.iter().find(|newer| replaces(newer, older) && will_run(newer))?;
                Some((older.id().clone(), newer.id().clone()))
            })
            .collect();
        for (older, newer) in pairs {
            if let Some(tracked) = self.view.commands.get_mut(&older) {
                let cause =
                    Cause::server(reason::SUPERSEDED).saying(format!("{newer} asks for a newer state."));
                tracked.command.status.related = Some(newer);
                tracked.enter(State::Superseded, cause, &self.world.server, self.world.now);
            }
        }
    }

    /// An older desired state for some of the same keys, which this one must not overtake.
    pub(super) fn older_overlapping(&self, command: &Command) -> Option<&Command> {
        let mut others = self.live_desired_states();
        command
            .is_desired_state()
            .then(|| others.find(|other| is_older(other, command) && overlap(other, command)))?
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
        self.shows(wanted, |reading| reading.time >= oldest && reading.after_fence >= after)
    }

    pub(super) fn is_satisfied(&self, command: &Command) -> bool {
        let is_acting =
            |it: &Command| it.status.state.is_in_flight() && it.policy().side_effect != SideEffect::None;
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
            self.view.device.as_ref()?.memory.last_action != LastAction::InDoubt(latest)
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
        let LastAction::InDoubt(fence) = memory.last_action else { return };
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
