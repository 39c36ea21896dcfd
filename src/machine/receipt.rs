//! A command as callers see it.

use super::{Machine, route::Obstacle};
use crate::model::{Cause, Command, CommandId, Lane, State, TypeName};

/// What the waiting commands of a lane were found to wait for, so that a long queue is explained once.
#[derive(Default)]
pub(super) struct Explained(Vec<(Lane, TypeName, Cause, Option<CommandId>)>);

impl Machine<'_, '_> {
    /// One that waits says what for. That is worked out when asked, so it costs no write and is never stale.
    pub(super) fn receipt(&self, command: &Command, explained: &mut Explained) -> Command {
        let mut receipt = command.clone();
        if command.status.state != State::Created {
            return receipt;
        }
        let (lane, type_name) = (&command.policy().lane, &command.spec.type_name);
        let is_plain = command.spec.start_time.is_none();
        let known = explained.0.iter().find(|it| is_plain && it.0 == *lane && it.1 == *type_name);
        let (cause, related) = match known.filter(|it| it.3.as_ref() != Some(command.id())) {
            Some((_, _, cause, related)) => (cause.clone(), related.clone()),
            None => {
                let obstacle = self.obstacle(command);
                let is_shared = is_plain && !matches!(obstacle, Obstacle::Capacity);
                let (cause, related) = (obstacle.cause(), obstacle.related());
                if is_shared {
                    explained.0.push((lane.clone(), type_name.clone(), cause.clone(), related.clone()));
                }
                (cause, related)
            }
        };
        receipt.status.cause = cause;
        receipt.status.related = related.or(receipt.status.related);
        receipt
    }
}
