//! Turns the broker's messages into replies, presence, state and new devices.

use std::{
    cell::LazyCell,
    collections::HashSet,
    sync::{Arc, Mutex},
};

use minijinja::Value;

use super::{
    broker::{Listener, Message, Subscriptions},
    gateway::{Shared, lock},
    routes::Route,
    rules::Notice,
};
use crate::{adapters::config::received, model::Presence, worker::Devices};

/// The retained commands that the log names.
const MOST_WARNINGS: usize = 100;

type Event = [(&'static str, Value)];

pub(super) struct Hearing {
    shared: Arc<Shared>,
    devices: Devices,
    warned: Mutex<HashSet<String>>,
}

impl Listener for Hearing {
    fn subscriptions(&self) -> Subscriptions {
        let mut subscriptions = lock(&self.shared.roster).routes.subscriptions();
        subscriptions.lasting.extend_from_slice(&self.shared.filters);
        subscriptions
    }

    fn connected(&self) {
        let _ = self.shared.informed.set(());
    }

    fn message(&self, message: Message) {
        let (event, mut is_known) = (LazyCell::new(|| event(&message)), false);
        for (filter, (_, notice)) in self.shared.filters.iter().zip(&self.shared.config.dialect.notices) {
            if rumqttc_v5::matches(&message.topic, filter) {
                self.notice(notice, &message, &event);
                is_known = true;
            }
        }
        let routes = lock(&self.shared.roster).routes.find(&message.topic);
        if message.retained && !is_known && routes.is_empty() {
            self.warn_of_retained_command(&message.topic);
        }
        routes.into_iter().for_each(|route| self.status(route, &message, &event));
    }

    fn lost(&self) {
        lock(&self.shared.roster).forget_presence(&self.devices);
    }
}

impl Hearing {
    pub fn new(shared: Arc<Shared>, devices: Devices) -> Self {
        Self { shared, devices, warned: Mutex::default() }
    }

    fn notice(&self, notice: &Notice, message: &Message, event: &Event) {
        let Shared { roster, replies, broker, takes_all_discovered, .. } = &*self.shared;
        let scope = lock(roster).common_scope();
        match notice {
            Notice::Reply(_) if message.retained => {}
            Notice::Reply(reply) => {
                let answer = scope.with(event.into());
                let request = reply.to.as_ref().and_then(|to| to.find_text(&answer)?.parse().ok());
                if let Some((request, outcome)) = request.zip(reply.judge(&answer)) {
                    replies.answer(request, outcome);
                }
            }
            Notice::Bridge { online, vars } => {
                let news = scope.with(event.into());
                let online = online.as_ref().and_then(|it| it.find(&news)?.as_bool());
                lock(roster).note_bridge(online, vars.evaluate(&news), &self.devices);
            }
            Notice::Discovery(discovery) => {
                // An empty message clears a retained one.
                let found =
                    if message.payload.is_empty() { Vec::new() } else { discovery.find(&scope, event) };
                let changed =
                    lock(roster).announce(&message.topic, found, *takes_all_discovered, &self.devices);
                if !changed.is_empty() {
                    broker.resubscribe();
                }
                changed
                    .iter()
                    .for_each(|device| self.devices.update(device).presence(Presence::Unknown).send());
            }
        }
    }

    fn status(&self, (place, rule): Route, message: &Message, event: &Event) {
        let Shared { config, roster, watches, .. } = &*self.shared;
        let (device, scope) = lock(roster).at(place);
        let answer = scope.with(event.into());
        let mut status = config.dialect.listen[rule].1.apply(&answer);
        if status.is_empty() {
            return;
        }
        status.presence = status.presence.map(|presence| lock(roster).note_presence(place, presence));
        let update = self.devices.update(&device);
        if !status.state.is_empty() {
            status.cached |= message.retained || config.is_optimistic(&answer);
            if !status.cached {
                watches.show(&device, &status.state, message.heard);
            }
        }
        status.send(update);
    }

    fn warn_of_retained_command(&self, topic: &str) {
        let mut warned = lock(&self.warned);
        if warned.len() < MOST_WARNINGS
            && lock(&self.shared.roster).routes.is_commanded(topic)
            && warned.insert(topic.into())
        {
            tracing::warn!(
                topic,
                "Another client left a retained command, which the device will run each time it connects. \
                 Clear it with `mosquitto_pub -r -n -t TOPIC`."
            );
        }
    }
}

fn event(message: &Message) -> Vec<(&'static str, Value)> {
    let mut event = received(&message.payload);
    event.push(("levels", message.topic.split('/').map(Value::from).collect::<Vec<_>>().into()));
    event.extend(
        message.correlation.iter().map(|data| ("correlation", String::from_utf8_lossy(data).as_ref().into())),
    );
    event
}
