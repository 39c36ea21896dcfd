//! A model of what the database keeps, and of the views that it gives.

use std::collections::BTreeMap;

use crate::{
    machine::{Decision, Input, Named, Tracked, View},
    model::{Claim, Command, CommandId, Device, DeviceId, Fingerprint, Number, Shelf, Transition},
};

#[derive(Default)]
pub struct Store {
    pub devices: BTreeMap<DeviceId, Device>,
    pub commands: BTreeMap<CommandId, Claim>,
    pub trails: BTreeMap<CommandId, Vec<Transition>>,
    joins: BTreeMap<CommandId, (Fingerprint, CommandId)>,
    commits: i64,
}

impl Store {
    /// Every job of the device.
    pub fn whole(&self, device: &DeviceId) -> View {
        let jobs =
            self.commands.iter().filter(|(_, it)| it.job.is_some() && it.command.spec.device == *device);
        let commands =
            jobs.map(|(id, it)| (id.clone(), Tracked::stored(it.command.clone(), it.job))).collect();
        View { device: self.devices.get(device).cloned(), commands, backlog: Vec::new() }
    }

    /// The active jobs and the front of each lane, with the rest summed up.
    pub fn read(&self, device: &DeviceId) -> View {
        let mut view = self.whole(device);
        view.trim(true);
        view
    }

    pub fn named(&self, inputs: &[Input]) -> Named {
        let mut named = Named::default();
        for id in inputs.iter().filter_map(Input::command_id) {
            let joined = self.joins.get(id).map(|(fingerprint, command)| Claim {
                fingerprint: *fingerprint,
                ..self.commands[command].clone()
            });
            named
                .ids
                .extend(joined.or_else(|| self.commands.get(id).cloned()).map(|claim| (id.clone(), claim)));
        }
        for key in inputs.iter().filter_map(Input::intent_key) {
            let holders =
                self.commands.values().filter(|it| it.command.spec.intent_key.as_ref() == Some(key));
            let holder = holders
                .max_by_key(|it| (!it.command.status.ended_without_effect(), it.command.terms.intent_round));
            named.intents.extend(holder.map(|claim| (key.clone(), claim.clone())));
        }
        named
    }

    /// Stores only what is marked as changed, and checks that nothing else has.
    pub fn commit(&mut self, device: &DeviceId, view: &mut View, decision: &Decision) {
        self.commits += 1;
        if decision.device_changed {
            self.devices.remove(device);
            self.devices.extend(view.device.clone().map(|it| (device.clone(), it)));
        }
        assert_eq!(view.device.as_ref(), self.devices.get(device), "a change to the device was not marked");
        for join in &decision.joins {
            assert!(
                self.joins.insert(join.id.clone(), (join.fingerprint, join.command_id.clone())).is_none()
            );
        }
        for (id, tracked) in &mut view.commands {
            if !std::mem::take(&mut tracked.changed) {
                let stored = &self.commands[id];
                assert_eq!((&tracked.command.status, tracked.job), (&stored.command.status, stored.job));
                continue;
            }
            if let Some(index) = tracked.command.number.index() {
                assert!(
                    !self.commands.contains_key(id) && !self.joins.contains_key(id),
                    "{id} was claimed twice"
                );
                tracked.command.number = Number((self.commits << 16) + index);
            }
            let transitions = tracked.take_entry().into_iter().flat_map(|entry| entry.transitions);
            self.trails.entry(id.clone()).or_default().extend(transitions);
            let (command, job) = (tracked.command.clone(), tracked.job);
            self.commands.insert(id.clone(), Claim { fingerprint: command.terms.fingerprint, command, job });
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Command> {
        self.commands.values().map(|claim| &claim.command)
    }

    pub fn count(&self, shelf: Shelf) -> usize {
        self.commands.values().filter(|claim| claim.job.is_some_and(|job| job.shelf == shelf)).count()
    }
}
