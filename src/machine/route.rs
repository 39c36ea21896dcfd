//! Which streams could take a command now, or else what it is waiting for.

use super::{Machine, job::tied_journal};
use crate::model::{
    Cause, Command, CommandId, Pause, Presence, Scope, Serving, Standing, StreamId, Timestamp, reason,
};

#[derive(Clone)]
pub(super) enum Obstacle {
    Start(Timestamp),
    /// `None` when the command in front is not in the view.
    Behind(Option<CommandId>),
    Held(CommandId),
    Paused(Pause),
    NoWorker,
    OtherJournal(CommandId),
    Offline,
    Asleep,
    PresenceUnknown,
    RequiredState,
    Capacity,
}

impl Obstacle {
    pub fn cause(&self) -> Cause {
        let (reason, message) = match self {
            Self::Start(time) => (reason::WAITING_FOR_START, format!("Waiting for its start time, {time}.")),
            Self::Behind(Some(id)) => (reason::WAITING_IN_LANE, format!("Waiting behind {id}.")),
            Self::Behind(None) => (reason::WAITING_IN_LANE, String::new()),
            Self::Held(id) => {
                (reason::HELD, format!("Waiting until {id}, which is unknown, is settled or ruled on."))
            }
            Self::Paused(Pause { scope, note, actor, .. }) => {
                let note = if note.is_empty() { String::new() } else { format!(": {note}") };
                (reason::PAUSED, format!("Waiting because {actor} paused {scope}{note}."))
            }
            Self::NoWorker => (reason::WAITING_FOR_WORKER, String::new()),
            Self::OtherJournal(_) => (reason::WAITING_FOR_JOURNAL, String::new()),
            Self::Offline => (reason::DEVICE_OFFLINE, String::new()),
            Self::Asleep => (reason::DEVICE_ASLEEP, String::new()),
            Self::PresenceUnknown => (reason::PRESENCE_UNKNOWN, String::new()),
            Self::RequiredState => (reason::WAITING_FOR_STATE, String::new()),
            Self::Capacity => (reason::WAITING_FOR_CAPACITY, String::new()),
        };
        Cause::server(reason).saying(message)
    }

    pub fn related(self) -> Option<CommandId> {
        if let Self::Behind(Some(id)) | Self::Held(id) | Self::OtherJournal(id) = self {
            Some(id)
        } else {
            None
        }
    }
}

impl Machine<'_, '_> {
    /// The servings whose streams are attached, here or on another replica.
    pub(super) fn servings(&self) -> impl Iterator<Item = &Serving> {
        let all = self.view.device.iter().flat_map(|device| &device.servings);
        all.filter(|serving| {
            self.world.outlets.contains_key(&serving.stream)
                || self.world.roster.is_some_and(|roster| roster.is_attached(serving))
        })
    }

    pub(super) fn standing(&self) -> Standing {
        Standing::of(self.servings())
    }

    pub(super) fn pause_on(&self, command: &Command, serving: Option<&Serving>) -> Option<&Pause> {
        self.world.settings.pauses.iter().find(|pause| match &pause.scope {
            Scope::Fleet => true,
            Scope::Type(name) => *name == command.spec.type_name,
            Scope::Device(id) => id == self.device,
            Scope::Worker(id) => serving.is_some_and(|serving| serving.worker == *id),
        })
    }

    /// The streams that may take the head of a lane.
    pub(super) fn route(&self, command: &Command) -> Result<Vec<StreamId>, Obstacle> {
        let mut servings: Vec<&Serving> = self.servings().collect();
        // Only a stream's own replica dispatches to it, and that one knows its token's limits.
        servings.retain(|serving| {
            let reach = self.world.outlets.get(&serving.stream).map(|outlet| &outlet.witness.reach);
            reach.is_none_or(|reach| self.is_within(reach) && reach.admits_type(&command.spec.type_name))
        });
        let paused = self.pause_on(command, servings.first().copied());
        servings.retain(|serving| self.pause_on(command, Some(serving)).is_none());
        if servings.is_empty() {
            return Err(paused.cloned().map_or(Obstacle::NoWorker, Obstacle::Paused));
        }
        for earlier in self.view.in_lane(&command.policy().lane) {
            if let Some((journal, _)) = tied_journal(earlier, self.world.now) {
                servings.retain(|serving| serving.journal == *journal);
                if servings.is_empty() {
                    return Err(Obstacle::OtherJournal(earlier.id().clone()));
                }
            }
        }
        let wake = self.view.device.as_ref().and_then(|device| device.wake.as_ref());
        if wake != Some(&command.spec.type_name) {
            let overall = self.standing().presence;
            let needs_online = command.policy().require_online || wake.is_some();
            let best = Standing::of(servings.iter().copied());
            match best.presence {
                _ if best.asleep => return Err(Obstacle::Asleep),
                Presence::Offline => return Err(Obstacle::Offline),
                Presence::Unknown if overall == Presence::Offline => return Err(Obstacle::Offline),
                Presence::Unknown if needs_online => return Err(Obstacle::PresenceUnknown),
                Presence::Unknown | Presence::Online => {}
            }
            servings.retain(|serving| serving.presence == best.presence && !serving.asleep);
        }
        let requires = &command.terms.requires;
        if !requires.is_empty() && !self.freshly_shows(requires, command) {
            return Err(Obstacle::RequiredState);
        }
        Ok(servings.iter().map(|serving| serving.stream).collect())
    }
}
