//! Whose turn it is in a lane.

use super::{Machine, Rank, desired::is_older, job::holds_lane, route::Obstacle};
use crate::model::{Command, Lane, Shelf, State};

impl Machine<'_, '_> {
    /// The command whose turn it is in this lane, or what keeps every command there waiting.
    pub(super) fn head_of<'s>(&'s self, lane: &'s Lane) -> Result<Option<&'s Command>, Obstacle> {
        let now = self.world.now;
        let (mut current, mut queue) = (None, Vec::new());
        for command in self.view.in_lane(lane) {
            if holds_lane(command) {
                return Err(Obstacle::Held(command.id().clone()));
            } else if command.status.state.is_in_flight() {
                current = Some(command);
            } else if command.status.state == State::Created && command.is_due(now) {
                queue.push(command);
            }
        }
        if let Some(current) = current {
            let may_retry = current.status.retry_time.is_some_and(|time| time <= now);
            return if may_retry { Ok(Some(current)) } else { Err(behind(current)) };
        }

        queue.sort_unstable_by_key(|command| Rank::of(command));
        let unread = self.view.backlog.iter().filter(|it| it.lane == *lane && it.shelf == Shelf::Waiting);
        let first_unread = unread.map(|backlog| backlog.first).min();
        // A command that waits for another lane keeps its place. Only older ones may pass it, since
        // the other lane may be waiting for them.
        let mut stalled: Option<(&Command, &Command)> = None;
        let mut has_front = false;
        for command in queue {
            has_front |=
                !command.is_desired_state() && first_unread.is_some_and(|first| Rank::of(command) < first);
            match stalled {
                None if first_unread.is_some_and(|first| first < Rank::of(command)) => break,
                Some((stalled, _)) if !is_older(command, stalled) => continue,
                None | Some(_) => {}
            }
            match self.older_overlapping(command) {
                None => return Ok(Some(command)),
                Some(older) if older.policy().lane != *lane => stalled = Some((command, older)),
                Some(_) => {}
            }
        }
        match (stalled, first_unread) {
            // Reading again helps only if the front of the queue is missing.
            (Some((_, older)), unread) if unread.is_none() || has_front => Err(behind(older)),
            (Some(_), _) | (None, Some(_)) => Err(Obstacle::Behind(None)),
            (None, None) => Ok(None),
        }
    }
}

fn behind(command: &Command) -> Obstacle {
    Obstacle::Behind(Some(command.id().clone()))
}
