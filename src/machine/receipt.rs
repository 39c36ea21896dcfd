//! A command as callers see it, and what it is waiting for.

use std::collections::BTreeMap;

use super::{Machine, route::Obstacle};
use crate::model::{Command, CommandId, Lane, State, TypeName};

/// What was found for each lane, type and revision, so that a long queue is explained once: the
/// command whose turn it is, or what holds them all back.
#[derive(Default)]
pub(super) struct Explained(BTreeMap<(Lane, TypeName, u32), Result<Option<CommandId>, Obstacle>>);

impl Machine<'_, '_> {
    /// One that waits says what for. That is worked out when asked, so it costs no write and is never stale.
    pub(super) fn receipt(&self, command: &Command, explained: &mut Explained) -> Command {
        let mut receipt = command.clone();
        if command.status.state == State::Created {
            let obstacle = self.obstacle(command, explained);
            receipt.status.cause = obstacle.cause();
            receipt.status.related = obstacle.related().or(receipt.status.related);
        }
        receipt
    }

    pub(super) fn obstacle(&self, command: &Command, explained: &mut Explained) -> Obstacle {
        if let Some(start) = command.spec.start_time.filter(|start| *start > self.world.now) {
            return Obstacle::Start(start);
        }
        let lane = &command.policy().lane;
        let kind = (lane.clone(), command.spec.type_name.clone(), command.terms.revision);
        let found =
            explained.0.entry(kind).or_insert_with(|| match (self.head_of(lane), self.route(command)) {
                (Err(held @ Obstacle::Held(_)), _) => Err(held),
                // What the route lacks holds back the whole queue, so it says more than the command in front does.
                (_, Err(obstacle)) | (Err(obstacle), Ok(_)) => Err(obstacle),
                (Ok(head), Ok(_)) => Ok(head.map(|head| head.id().clone())),
            });
        match found.clone() {
            Ok(Some(head)) if head == *command.id() => Obstacle::Capacity,
            Ok(head) => Obstacle::Behind(head),
            Err(obstacle) => obstacle,
        }
    }
}
