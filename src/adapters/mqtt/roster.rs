//! The devices that the gateway serves, and what it has heard of their presence.

use std::{collections::HashMap, sync::Arc};

use super::{broker::is_topic, routes::Routes, rules::Rules};
use crate::{
    adapters::config::{Config, Fields, Place, Profile, Scope, Template},
    model::{DeviceId, Presence},
    worker::Devices,
};

/// Whoever can publish to the broker can announce devices.
const MOST_DEVICES: usize = 1_000_000;

pub(super) struct Roster {
    config: Arc<Config<Rules>>,
    /// `worker`, and the variables that the bridge has set.
    common: Arc<Fields>,
    members: Vec<Member>,
    places: HashMap<DeviceId, u32>,
    /// The listed devices whose name is not their ID.
    aliases: HashMap<Arc<str>, Vec<u32>>,
    /// By topic, the devices that it last announced.
    announced: HashMap<Box<str>, Box<[u32]>>,
    bridge_is_down: bool,
    pub routes: Routes,
}

struct Member {
    profile: Arc<Profile>,
    presence: Presence,
    listed: bool,
    served: bool,
}

impl Roster {
    pub fn new(config: Arc<Config<Rules>>, worker: &str) -> Self {
        Self {
            config,
            common: Arc::new([("worker".into(), worker.into())].into()),
            members: Vec::new(),
            places: HashMap::new(),
            aliases: HashMap::new(),
            announced: HashMap::new(),
            bridge_is_down: false,
            routes: Routes::default(),
        }
    }

    pub fn common_scope(&self) -> Scope {
        Scope::new(&self.config.vars, &self.common, None)
    }

    pub fn scope(&self, device: &DeviceId) -> Option<Scope> {
        let place = *self.places.get(device)?;
        self.members[place as usize].served.then(|| self.at(place).1)
    }

    pub fn at(&self, place: u32) -> (DeviceId, Scope) {
        let profile = &self.members[place as usize].profile;
        (profile.id.clone(), Scope::new(&self.config.vars, &self.common, Some(profile)))
    }

    pub fn served(&self) -> impl Iterator<Item = &DeviceId> {
        self.members.iter().filter(|member| member.served).map(|member| &member.profile.id)
    }

    pub fn list(&mut self, profile: Profile) -> Result<(), String> {
        let alias = (*profile.name != *profile.id).then(|| profile.name.clone());
        let place = self.enrol(profile, true);
        alias.into_iter().for_each(|name| self.aliases.entry(name).or_default().push(place));
        self.route(place)
    }

    fn enrol(&mut self, profile: Profile, listed: bool) -> u32 {
        let place = self.members.len() as u32;
        self.places.insert(profile.id.clone(), place);
        self.members.push(Member {
            profile: Arc::new(profile),
            presence: Presence::Unknown,
            listed,
            served: false,
        });
        place
    }

    fn topics(&self, place: u32) -> Result<Vec<String>, String> {
        let (id, scope) = self.at(place);
        let scope = scope.alone();
        let render = |(topic, _): &(Template, _)| match topic.render(&scope, Place::Topic) {
            Ok(topic) if !is_topic(&topic) => {
                Err(format!("{topic:.200?} is empty, too long, or has a wildcard or a control character"))
            }
            rendered => rendered,
        };
        let topics: Result<_, _> = self.config.dialect.listen.iter().map(render).collect();
        topics.map_err(|problem| {
            format!(
                "The device {:?} has no usable topic: {problem}. Check its name and variables.",
                id.as_str()
            )
        })
    }

    fn route(&mut self, place: u32) -> Result<(), String> {
        for (rule, topic) in self.topics(place)?.into_iter().enumerate() {
            self.routes.add(topic, (place, rule));
        }
        let scope = self.at(place).1.alone();
        for (index, command) in self.config.commands.values().enumerate() {
            // A topic that depends on params cannot be known in advance.
            if let Ok(topic) = command.address.topic.render(&scope, Place::Topic)
                && is_topic(&topic)
            {
                self.routes.add_commanded(index, &topic);
            }
        }
        self.members[place as usize].served = true;
        Ok(())
    }

    fn unroute(&mut self, place: u32) {
        for (rule, topic) in self.topics(place).into_iter().flatten().enumerate() {
            self.routes.remove(topic, (place, rule));
        }
        let member = &mut self.members[place as usize];
        (member.served, member.presence) = (false, Presence::Unknown);
    }

    /// Takes all the devices that a topic now announces. Gives those whose topics are new or changed, and
    /// releases those that it announced before and no longer does.
    pub fn announce(
        &mut self,
        topic: &str,
        found: Vec<Profile>,
        take_all: bool,
        devices: &Devices,
    ) -> Vec<DeviceId> {
        let (mut places, mut changed) = (Vec::new(), Vec::new());
        for profile in found {
            let mut own = self.aliases.get(&profile.name).cloned().unwrap_or_default();
            match self.places.get(&profile.id) {
                Some(place) if self.members[*place as usize].profile.name == profile.name => own.push(*place),
                None if own.is_empty() && take_all && self.members.len() < MOST_DEVICES => {
                    own.push(self.enrol(profile.clone(), false));
                    if self.members.len() == MOST_DEVICES {
                        tracing::error!(
                            "A gateway serves at most {MOST_DEVICES} devices, so discovery stops here."
                        );
                    }
                }
                Some(_) | None => {}
            }
            changed
                .extend(own.iter().filter_map(|place| self.describe(*place, &profile.discovered, devices)));
            places.extend(own);
        }
        places.sort_unstable();
        for place in self.announced.remove(topic).unwrap_or_default() {
            if places.binary_search(&place).is_err() && !self.members[place as usize].listed {
                self.unroute(place);
                devices.release(&self.at(place).0);
            }
        }
        if !places.is_empty() {
            self.announced.insert(topic.into(), places.into());
        }
        changed
    }

    /// `None` if nothing changed, or if the device cannot be served.
    fn describe(&mut self, place: u32, discovered: &Fields, devices: &Devices) -> Option<DeviceId> {
        let member = &self.members[place as usize];
        if member.served && member.profile.discovered == *discovered {
            return None;
        }
        let id = member.profile.id.clone();
        self.unroute(place);
        Arc::make_mut(&mut self.members[place as usize].profile).discovered.clone_from(discovered);
        if let Err(problem) = self.route(place) {
            tracing::warn!("{problem}");
            devices.release(&id);
            return None;
        }
        Some(id)
    }

    /// Gives the presence to report. Behind a bridge that is down, nothing is known.
    pub fn note_presence(&mut self, place: u32, presence: Presence) -> Presence {
        self.members[place as usize].presence = presence;
        if self.bridge_is_down { Presence::Unknown } else { presence }
    }

    pub fn note_bridge(&mut self, online: Option<bool>, vars: Fields, devices: &Devices) {
        let kept = self.common.iter().filter(|(name, _)| vars.iter().all(|(new, _)| new != name));
        self.common = Arc::new(kept.chain(&vars).cloned().collect());
        if let Some(online) = online.filter(|online| *online == self.bridge_is_down) {
            self.bridge_is_down = !online;
            for member in self.members.iter().filter(|it| it.presence != Presence::Unknown) {
                devices
                    .update(&member.profile.id)
                    .presence(if online { member.presence } else { Presence::Unknown })
                    .send();
            }
        }
    }

    pub fn forget_presence(&mut self, devices: &Devices) {
        for member in &mut self.members {
            if std::mem::replace(&mut member.presence, Presence::Unknown) != Presence::Unknown {
                devices.update(&member.profile.id).presence(Presence::Unknown).asleep(false).send();
            }
        }
    }
}
