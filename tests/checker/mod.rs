//! The one checker. It holds what callers were told, what the stream showed and the audit log against
//! what devices really did. It reads plain records, so it judges simulated and real processes alike.
//!
//! Include it with `#[path = "../checker/mod.rs"] mod checker;`, fill a [`History`] once faults have
//! stopped and all is quiet, and call [`check`].

mod answers;
mod devices;
mod history;
mod log;

use std::{collections::BTreeMap, fmt};

use actonce::model::State;
pub use history::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// No unsafe command, intent, slot or routine step acted twice.
    AtMostOnce,
    /// Nothing began after its deadline.
    InTime,
    /// Every action has its own dispatch in the audit log.
    ClaimedFirst,
    /// Effect "none" never acted, and "confirmed" did.
    TrueEffect,
    /// What a caller was told is stored, and an ID is new only once.
    NothingLost,
    /// Nothing that was refused as not stored exists.
    RefusedIsAbsent,
    /// Each lane had one action at a time, in order.
    LaneOrder,
    /// The stream equals the audit log.
    StreamIsLog,
    /// Every transition is a defined one, and receipts agree with them.
    DefinedTransitions,
    /// Every command ended, and is unknown only if no witness is left.
    Settled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    /// The command's ID, where there is one.
    pub subject: String,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {} {}", self.rule, self.subject, self.detail)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub commands: usize,
    pub ever_unknown: usize,
    pub stayed_unknown: usize,
}

pub fn check(history: &History) -> Verdict {
    let mut checker = Checker {
        history,
        trails: group(&history.audit, |line| Some(line.command.as_str())),
        actions: group(&history.actions, |action| Some(action.command.as_str())),
        violations: Vec::new(),
    };
    checker.at_most_once();
    checker.in_time_and_claimed();
    checker.lanes();
    checker.effects();
    checker.answers();
    checker.transitions();
    checker.streams();
    checker.settled();

    let count = |is: fn(&[&Line]) -> bool| checker.trails.values().filter(|trail| is(trail)).count();
    Verdict {
        commands: checker.trails.len(),
        ever_unknown: count(|trail| trail.iter().any(|line| line.to == State::Unknown)),
        stayed_unknown: count(|trail| trail.last().is_some_and(|line| line.to == State::Unknown)),
        violations: checker.violations,
    }
}

struct Checker<'a> {
    history: &'a History,
    /// Both by command ID.
    trails: BTreeMap<&'a str, Vec<&'a Line>>,
    actions: BTreeMap<&'a str, Vec<&'a Action>>,
    violations: Vec<Violation>,
}

impl<'a> Checker<'a> {
    fn report(&mut self, rule: Rule, subject: &str, detail: impl Into<String>) {
        self.violations.push(Violation { rule, subject: subject.into(), detail: detail.into() });
    }

    fn trail(&self, command: &str) -> &[&'a Line] {
        self.trails.get(command).map_or(&[], Vec::as_slice)
    }

    /// A rewind took the ID's claim, so only a journal still knows of it.
    fn was_erased(&self, id: &str) -> bool {
        self.history.rewinds.iter().any(|rewind| rewind.erased.contains(id))
    }
}

fn group<'a, T, K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> Option<K>) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups: BTreeMap<K, Vec<&T>> = BTreeMap::new();
    for item in items {
        if let Some(key) = key(item) {
            groups.entry(key).or_default().push(item);
        }
    }
    groups
}
