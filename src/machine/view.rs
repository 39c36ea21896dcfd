//! As much of a device's state as a decision needs: never a whole queue.

use std::{cmp::Reverse, collections::BTreeMap};

use super::Tracked;
use crate::model::{Claim, Command, CommandId, Device, Lane, Number, Shelf, TypeName, json};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `None` for a device that is not registered.
    pub device: Option<Device>,
    /// Every active job, the front of each lane, and whatever the inputs named.
    pub commands: BTreeMap<CommandId, Box<Tracked>>,
    /// The jobs that are not in `commands`.
    pub backlog: Vec<Backlog>,
}

/// The order in a lane, lowest first: by priority, then arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub Reverse<i32>, pub Number);

impl Rank {
    pub fn of(command: &Command) -> Self {
        Self(Reverse(command.spec.priority), command.number)
    }
}

/// Sums up jobs that were left out of a view.
#[derive(Clone, Debug, PartialEq)]
pub struct Backlog {
    pub lane: Lane,
    pub type_name: TypeName,
    pub shelf: Shelf,
    pub count: usize,
    /// None of them goes before this.
    pub first: Rank,
    /// None of them arrived after this.
    pub newest: Number,
}

impl View {
    /// How many waiting commands of a lane are read at once, and the bytes after which that stops.
    pub const FRONT: usize = 32;
    pub const FRONT_BYTES: usize = 64 * 1024;

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.commands.values().map(|tracked| &tracked.command)
    }

    pub(super) fn ids_where(&self, wanted: impl Fn(&Command) -> bool) -> Vec<CommandId> {
        self.commands().filter(|command| wanted(command)).map(|command| command.id().clone()).collect()
    }

    pub(super) fn in_lane<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = &'a Command> {
        self.commands().filter(move |command| command.policy().lane == *lane)
    }

    /// The part of the backlog that has no outcome yet.
    pub(super) fn live_backlog(&self) -> impl Iterator<Item = &Backlog> {
        self.backlog.iter().filter(|backlog| backlog.shelf != Shelf::Dormant)
    }

    /// Takes in a stored command. False if it was here already.
    pub(super) fn admit(&mut self, claim: &Claim) -> bool {
        let command = &claim.command;
        if self.commands.contains_key(command.id()) {
            return false;
        }
        if let Some(backlog) = claim.job.and_then(|job| self.backlog_of(command, job.shelf)) {
            backlog.count -= 1;
            self.backlog.retain(|backlog| backlog.count > 0);
        }
        self.commands.insert(command.id().clone(), Tracked::stored(command.clone(), claim.job));
        true
    }

    /// Lets go of what the next decision will not need. Call it once the changes have committed.
    pub fn trim(&mut self, flowing: bool) {
        self.commands.retain(|_, tracked| tracked.job.is_some());
        if self.commands.is_empty() {
            // An emptied map keeps its node, which is as large as the rest of an idle device's view.
            self.commands = BTreeMap::new();
            self.device.iter_mut().for_each(|device| device.servings.shrink_to_fit());
            return;
        }
        let mut queued: Vec<_> = (self.commands.values())
            .filter_map(|tracked| Some((&tracked.command, tracked.job?.shelf)))
            .filter(|(_, shelf)| *shelf != Shelf::Active)
            .collect();
        queued.sort_by_key(|(command, shelf)| (&command.policy().lane, *shelf, Rank::of(command)));

        let mut surplus = Vec::new();
        for lane in queued.chunk_by(|a, b| a.0.policy().lane == b.0.policy().lane && a.1 == b.1) {
            let keep = match lane[0].1 {
                Shelf::Scheduled | Shelf::Dormant => 0,
                Shelf::Active | Shelf::Waiting if flowing => Self::FRONT,
                Shelf::Active | Shelf::Waiting => 1,
            };
            let mut bytes = 0;
            for (place, (command, shelf)) in lane.iter().enumerate() {
                if place >= keep || bytes > Self::FRONT_BYTES {
                    surplus.push((command.id().clone(), *shelf));
                }
                bytes += command.spec.body_bytes();
            }
        }
        for (id, shelf) in surplus {
            if let Some(tracked) = self.commands.remove(&id) {
                self.leave_out(&tracked.command, shelf);
            }
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let readings = self.device.iter().flat_map(|device| device.memory.state.values());
        let labels = self.device.iter().flat_map(|device| &device.labels);
        450 + labels.map(|(key, value)| 300 + key.len() + value.len()).sum::<usize>()
            + readings.map(|reading| 200 + json::size(&reading.value)).sum::<usize>()
            + self.commands().map(|command| 2000 + command.spec.body_bytes()).sum::<usize>()
    }

    fn leave_out(&mut self, command: &Command, shelf: Shelf) {
        let (first, newest) = (Rank::of(command), command.number);
        if let Some(backlog) = self.backlog_of(command, shelf) {
            backlog.count += 1;
            backlog.first = backlog.first.min(first);
            backlog.newest = backlog.newest.max(newest);
        } else {
            let (lane, type_name) = (command.policy().lane.clone(), command.spec.type_name.clone());
            self.backlog.push(Backlog { lane, type_name, shelf, count: 1, first, newest });
        }
    }

    fn backlog_of(&mut self, command: &Command, shelf: Shelf) -> Option<&mut Backlog> {
        self.backlog.iter_mut().find(|backlog| {
            backlog.shelf == shelf
                && backlog.lane == command.policy().lane
                && backlog.type_name == command.spec.type_name
        })
    }
}
