//! Deals with what devices publish.

use std::{collections::HashMap, mem};

use super::{Chore, Greeting, Known, Report, Shared, Status, Up, read};
use crate::{
    adapters::mqtt::broker::{Listener, Message, Subscriptions},
    model::{DeviceId, Presence, json::Object},
};

/// Further devices are ignored.
const DEVICES: usize = 1_000_000;

impl Listener for Shared {
    fn subscriptions(&self) -> Subscriptions {
        Subscriptions { lasting: self.filters.clone(), ..Subscriptions::default() }
    }

    fn connected(&self) {
        // A broker that restarted may have lost the retained statuses.
        let known = self.known();
        let strangers = self.named.iter().filter(|device| !known.contains_key(*device));
        known.keys().chain(strangers).for_each(|device| self.later(device, Chore::Ping));
    }

    fn message(&self, message: Message) {
        let Some((device, up)) = read(&message) else { return };
        match up {
            // A live one is followed by a hello. A retained one is only a reason to ask.
            Ok(Up::Status { online: true }) if message.retained => self.later(&device, Chore::Ping),
            Ok(Up::Status { online: true }) => {}
            Ok(Up::Status { online: false }) => {
                if let Some(known) = entry(&mut self.known(), &device) {
                    known.presence = Some(Presence::Offline);
                    self.devices.update(&device).presence(Presence::Offline).send();
                }
            }
            Ok(Up::Hello(greeting, state)) => self.hello(&device, greeting, state),
            Ok(Up::Report(report)) => self.report(device, *report),
            Err(cause) => {
                if entry(&mut self.known(), &device)
                    .is_some_and(|known| !mem::replace(&mut known.warned, true))
                {
                    tracing::warn!(
                        device_id = device.as_str(),
                        cause,
                        "A device's message was ignored. Test its firmware with `actonce worker check`."
                    );
                }
            }
        }
    }

    fn lost(&self) {
        for (device, known) in self.known().iter_mut().filter(|(_, known)| known.presence.is_some()) {
            self.lose_sight(device, known);
        }
    }
}

fn entry<'a>(all: &'a mut HashMap<DeviceId, Known>, device: &DeviceId) -> Option<&'a mut Known> {
    (all.len() < DEVICES || all.contains_key(device)).then(|| all.entry(device.clone()).or_default())
}

impl Shared {
    pub(super) fn lose_sight(&self, device: &DeviceId, known: &mut Known) {
        known.presence = Some(Presence::Unknown);
        self.devices.update(device).presence(Presence::Unknown).send();
    }

    fn hello(&self, device: &DeviceId, greeting: Greeting, state: Object) {
        let (earlier, doubts) = match entry(&mut self.known(), device) {
            Some(known) => {
                known.presence = Some(Presence::Online);
                (known.greeting.replace(greeting.clone()), mem::take(&mut known.doubts))
            }
            None => return,
        };
        if earlier.is_some_and(|earlier| earlier.journal != greeting.journal) {
            tracing::warn!(
                device_id = device.as_str(),
                "The device has a new journal, so it cannot vouch for the past."
            );
        }
        // The state may have been read before an unanswered command arrived.
        let update = self.devices.update(device).presence(Presence::Online);
        update.state(state).cached(!doubts.is_empty()).send();
        self.greetings.tell(device, greeting);
        doubts.into_iter().for_each(|attempt| self.later(device, Chore::AskAgain(attempt.into())));
    }

    fn report(&self, device: DeviceId, report: Report) {
        if report.status == Status::Unknown {
            // It tells our journal nothing new, so there is no save to wait for.
            self.later(&device, Chore::Acknowledge(report.id.clone(), report.fence));
        }
        let unasked = self.reports.tell(&(device.clone(), report.id.clone(), report.fence), report);
        if let Some(report) = unasked.filter(Report::is_final) {
            self.later(&device, Chore::Settle(report.into()));
        }
    }
}
