//! Gets a device ready for the command that waits for it: a probe, and one wake.

use std::time::Duration;

use super::{Machine, route::Obstacle};
use crate::model::{CommandId, Expiration, Instruction, Lane, Spec, Submission};

/// A command that will be gone this soon after the last wake's command does not earn another wake.
const SAME_WAKE: Duration = Duration::from_secs(10);

impl Machine<'_, '_> {
    /// Does what can be done about an obstacle. True if that created a command.
    pub(super) fn work_on(&mut self, obstacle: &Obstacle, waiting: &CommandId) -> bool {
        let streams: Vec<_> = self.local_streams().collect();
        if streams.is_empty() {
            return false;
        }
        let can_wake = self.view.device.as_ref().is_some_and(|device| device.wake.is_some());
        let (wake, probe) = match obstacle {
            Obstacle::Asleep | Obstacle::Offline => (can_wake, can_wake),
            Obstacle::PresenceUnknown | Obstacle::RequiredState => (false, true),
            Obstacle::Start(_)
            | Obstacle::Behind(_)
            | Obstacle::Held(_)
            | Obstacle::Paused(_)
            | Obstacle::NoWorker
            | Obstacle::OtherJournal(_)
            | Obstacle::Capacity => (false, false),
        };
        self.decision.blocked = true;
        // Another worker's word that the device is offline lapses without a commit when that worker is lost.
        self.decision.look_again |= probe || self.servings().nth(1).is_some();
        if probe {
            let probes = streams.into_iter().map(|stream| (stream, Instruction::Probe(self.device.clone())));
            self.decision.instructions.extend(probes);
        }
        wake && self.wake(waiting).is_some()
    }

    fn wake(&mut self, waiting: &CommandId) -> Option<()> {
        let (device, waiting) = (self.view.device.as_ref()?, &self.view.commands.get(waiting)?.command);
        let (now, expire_time) = (self.world.now, waiting.terms.expire_time);
        let is_covered =
            |until| now < until || (expire_time < until + SAME_WAKE && waiting.terms.create_time < until);
        if device.memory.woken_until.is_some_and(is_covered) {
            return None;
        }
        let spec = Spec {
            id: CommandId::trusted(&format!(
                "{}wake/{}-{}",
                CommandId::RESERVED_PREFIX,
                now.0,
                self.world.next_index
            )),
            device: self.device.clone(),
            type_name: device.wake.clone()?,
            correlation_id: waiting.spec.correlation_id.clone(),
            trace: waiting.spec.trace.clone(),
            ..Spec::default()
        };
        let submission = Submission::new(spec, Expiration::Default, self.world.server.clone());
        let mut terms = self.terms(&submission).ok()?;
        terms.policy.lane = Lane::trusted("wake");
        // The device must not wake for a command that is gone.
        terms.expire_time = terms.expire_time.min(expire_time);
        self.create(&submission, terms, self.world.next_index);
        self.world.next_index += 1;
        self.view.device.as_mut()?.memory.woken_until = Some(expire_time);
        self.decision.device_changed = true;
        Some(())
    }
}
