//! Desired states among themselves: joining, versions, superseding and their order.

use std::collections::{HashMap, HashSet};

use super::{Machine, wake::is_wake};
use crate::model::{Cause, Command, CommandId, Number, Shelf, SideEffect, State, Terms, Timestamp, reason};

/// Orders desired states as an online device would have got them.
fn age(command: &Command) -> (Timestamp, Number) {
    (command.spec.start_time.map_or(command.terms.create_time, |_| command.due_from()), command.number)
}

pub(super) fn is_older(a: &Command, b: &Command) -> bool {
    // Creation times come from different replicas, so arrival decides unless one had to wait for its start.
    if a.spec.start_time.is_none() && b.spec.start_time.is_none() {
        a.number < b.number
    } else {
        age(a) < age(b)
    }
}

pub(super) fn overlap(a: &Command, b: &Command) -> bool {
    let (a, b) = (&a.spec.params, &b.spec.params);
    (a.is_empty() && b.is_empty()) || a.keys().any(|key| b.contains_key(key))
}

fn replaces(newer: &Command, older: &Command) -> bool {
    older.spec.params.keys().all(|key| newer.spec.params.contains_key(key)) && is_older(older, newer)
}

impl Machine<'_, '_> {
    /// The newest live command of the lane, if it asks for the very same state.
    pub(super) fn live_twin(&self, terms: &Terms) -> Option<CommandId> {
        if terms.policy.side_effect != SideEffect::DesiredState {
            return None;
        }
        let (lane, now) = (&terms.policy.lane, self.world.now);
        let is_live = |command: &&Command| !command.status.state.is_done();
        let just_made = self.intake.newest.get(lane).and_then(|id| self.view.commands.get(id));
        let newest = (just_made.map(|tracked| &tracked.command).filter(is_live))
            .or_else(|| self.view.in_lane(lane).filter(is_live).max_by_key(|command| command.number))?;
        let is_twin = newest.terms.fingerprint == terms.fingerprint
            && newest.is_due(now)
            && !newest.status.cancel_requested
            && (newest.terms.expire_time > now || !newest.status.is_waiting())
            && self.view.live_backlog().all(|rest| rest.lane != *lane || rest.newest <= newest.number)
            // One in another lane, or one whose start time has come since, would have the last word.
            && !self.live_desired_states().any(|other| is_older(newest, other) && overlap(newest, other));
        is_twin.then(|| newest.id().clone())
    }

    /// Whether the newest command of a backlog has ended, so that the view cannot tell which is newest now.
    pub(super) fn has_lost_newest(&self) -> bool {
        let has_ended =
            |number| self.view.commands().any(|it| it.number == number && it.status.state.is_done());
        self.view.live_backlog().any(|rest| has_ended(rest.newest))
            && self.live_desired_states().next().is_some()
    }

    /// A higher version may have come while a command waited for its start time.
    pub(super) fn check_started_versions(&mut self) {
        let started: Vec<_> = (self.view.commands.values())
            .filter(|it| {
                it.job.is_some_and(|job| job.shelf == Shelf::Scheduled) && it.command.is_due(self.world.now)
            })
            .map(|it| it.command.id().clone())
            .collect();
        for id in started {
            self.check_version(&id);
        }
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
            .filter(move |it| it.is_desired_state() && !it.status.state.is_done() && it.is_due(now))
    }

    /// Each waiting desired state that a newer one replaces, with that one.
    fn replacements(&self) -> Vec<(CommandId, CommandId)> {
        let mut live: Vec<&Command> = self.live_desired_states().collect();
        if live.len() < 2 {
            return Vec::new();
        }
        live.sort_unstable_by_key(|command| std::cmp::Reverse(command.number));
        // By type and key, so that a long queue of unrelated states is not compared pair by pair.
        let mut setters: HashMap<_, Vec<&Command>> = HashMap::new();
        for newer in
            live.iter().filter(|it| !it.status.cancel_requested && it.terms.expire_time > self.world.now)
        {
            for key in newer.spec.params.keys().map(Some).chain([None]) {
                setters.entry((&newer.spec.type_name, key)).or_default().push(newer);
            }
        }
        let mut replaced = HashSet::new();
        // A payload is opaque, so there is no telling what covers it.
        (live.iter().filter(|older| older.status.is_waiting() && older.spec.payload.is_empty()))
            .filter_map(|older| {
                let keys = older.spec.params.keys().map(Some).chain([None]);
                let fewest = keys
                    .filter_map(|key| setters.get(&(&older.spec.type_name, key)))
                    .min_by_key(|it| it.len())?;
                let newer =
                    fewest.iter().find(|newer| replaces(newer, older) && !replaced.contains(newer.id()))?;
                replaced.insert(older.id());
                Some((older.id().clone(), newer.id().clone()))
            })
            .collect()
    }

    pub(super) fn supersede(&mut self) {
        for (older, newer) in self.replacements() {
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
        // The others are waiting for the wake.
        (command.is_desired_state() && !is_wake(command.id()))
            .then(|| others.find(|other| is_older(other, command) && overlap(other, command)))?
    }
}
