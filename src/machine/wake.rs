//! Gets a device ready for the command that waits for it: a probe, and one wake.

use super::{Machine, route::Obstacle};
use crate::model::{CommandId, Expiration, Instruction, Lane, Spec, Submission};

pub(super) fn is_wake(id: &CommandId) -> bool {
    id.strip_prefix(CommandId::RESERVED_PREFIX).is_some_and(|rest| rest.starts_with("wake/"))
}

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
        let has_probed = self.decision.instructions.iter().any(|(_, it)| matches!(it, Instruction::Probe(_)));
        if probe && !has_probed {
            self.expect_readings(&streams);
            let probes = streams.into_iter().map(|stream| (stream, Instruction::Probe(self.device.clone())));
            self.decision.instructions.extend(probes);
        }
        wake && self.wake(waiting).is_some()
    }

    /// A wake that expired without an attempt has done nothing for the commands that still wait.
    pub(super) fn forget_unsent_wake(&mut self, expired: &CommandId) {
        if is_wake(expired)
            && self.view.commands.get(expired).is_some_and(|it| it.command.status.attempts.is_empty())
            && let Some(device) = &mut self.view.device
        {
            self.decision.device_changed |= device.memory.woken_until.take().is_some();
        }
    }

    fn wake(&mut self, waiting: &CommandId) -> Option<()> {
        let (device, waiting) = (self.view.device.as_ref()?, &self.view.commands.get(waiting)?.command);
        let (now, expire_time) = (self.world.now, waiting.terms.expire_time);
        let is_waking = || self.view.commands().any(|it| is_wake(it.id()) && !it.status.state.is_done());
        if device.memory.woken_until.is_some_and(|until| waiting.due_from() < until) || is_waking() {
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
            priority: i32::MAX,
            correlation_id: waiting.spec.correlation_id.clone(),
            trace: waiting.spec.trace.clone(),
            ..Spec::default()
        };
        let submission = Submission::new(spec, Expiration::Default, self.world.server.clone());
        let mut terms = self.terms(&submission).ok()?;
        terms.policy.lane = Lane::trusted("wake");
        let woken_until = terms.expire_time;
        // The device must not wake for a command that is gone.
        terms.expire_time = terms.expire_time.min(expire_time);
        self.create(&submission, terms, self.world.next_index);
        self.world.next_index += 1;
        self.view.device.as_mut()?.memory.woken_until = Some(woken_until);
        self.decision.device_changed = true;
        Some(())
    }
}
