//! Finds the devices that a topic speaks of, and the few filters that cover all such topics.

use std::collections::{BTreeMap, BTreeSet};

use super::broker::Subscriptions;

/// Up to this many new topics have their retained messages fetched one by one.
const FETCHED_SINGLY: usize = 256;

/// A device's place in the roster, and the rule for one of its topics.
pub(super) type Route = (u32, usize);

#[derive(Default)]
pub(super) struct Routes {
    topics: BTreeSet<(Box<str>, Route)>,
    listened: Cover,
    commanded: Cover,
    /// Topics whose retained messages may have passed before their device was known.
    unheard: Vec<String>,
}

impl Routes {
    pub fn add(&mut self, topic: String, route: Route) {
        self.listened.widen(route.1, &topic);
        if self.unheard.len() <= FETCHED_SINGLY {
            self.unheard.push(topic.clone());
        }
        self.topics.insert((topic.into(), route));
    }

    pub fn remove(&mut self, topic: String, route: Route) {
        self.topics.remove(&(topic.into(), route));
    }

    /// Notes a topic that commands go to, so as to look for retained ones there.
    pub fn add_commanded(&mut self, command: usize, topic: &str) {
        self.commanded.widen(command, topic);
    }

    pub fn is_commanded(&self, topic: &str) -> bool {
        self.commanded.filters().any(|filter| rumqttc_v5::matches(topic, &filter))
    }

    pub fn find(&self, topic: &str) -> Vec<Route> {
        let from = self.topics.range((topic.into(), (0, 0))..);
        from.take_while(|(known, _)| **known == *topic).map(|(_, route)| *route).collect()
    }

    pub fn subscriptions(&mut self) -> Subscriptions {
        let (lasting, mut retained_only): (Vec<_>, _) =
            (self.listened.filters().collect(), std::mem::take(&mut self.unheard));
        if retained_only.len() > FETCHED_SINGLY {
            retained_only.clone_from(&lasting);
        }
        retained_only.extend(self.commanded.filters());
        Subscriptions { lasting, retained_only }
    }
}

/// For each rule and depth, the narrowest filter that matches every topic so far.
#[derive(Default)]
struct Cover(BTreeMap<(usize, usize), Vec<String>>);

impl Cover {
    fn widen(&mut self, rule: usize, topic: &str) {
        let levels = || topic.split('/');
        let filter =
            self.0.entry((rule, levels().count())).or_insert_with(|| levels().map(Into::into).collect());
        for (kept, level) in filter.iter_mut().zip(levels()) {
            if kept != level && kept != "+" {
                *kept = "+".into();
            }
        }
    }

    fn filters(&self) -> impl Iterator<Item = String> {
        self.0.values().map(|levels| levels.join("/"))
    }
}
