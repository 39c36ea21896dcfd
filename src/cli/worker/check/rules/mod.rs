//! The rules, in the order in which they are checked. Each test is a short play.

mod crashes;
mod firmware;
mod link;
mod once;
mod order;
mod proof;

use super::trial::Test;

pub struct Rule {
    pub name: &'static str,
    pub duty: &'static str,
    pub scope: Scope,
    pub test: Test,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// For all, and no other rule can be checked unless this one is kept.
    Basic,
    All,
    Workers,
    Devices,
}

macro_rules! rule {
    ($name:literal, $scope:ident, $test:path, $duty:literal) => {
        Rule { name: $name, duty: $duty, scope: Scope::$scope, test: |trial| Box::pin($test(trial)) }
    };
}

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule!("hello", Basic, link::hello, "It says hello and names a device."),
    rule!("act", Basic, once::act, "It carries out a new command and reports success."),
    rule!("duplicate", All, once::duplicate, "A copy of a finished command gets the stored outcome."),
    rule!("duplicate-running", All, once::duplicate_running, "A copy of a running command does not run."),
    rule!("fingerprint", All, once::fingerprint, "A known ID with another payload is rejected."),
    rule!("query", All, proof::query, "A query gets the stored outcome, and runs nothing."),
    rule!("query-running", All, proof::query_running, "A running command is never called not sent."),
    rule!("bar", All, proof::bar, "An attempt that a query has overtaken never runs."),
    rule!("retry", All, proof::retry, "The attempt after a barred one does run."),
    rule!("cancel", All, proof::cancel, "A cancel bars what has not begun, and denies nothing that has."),
    rule!("other-journal", All, proof::other_journal, "It neither runs nor vouches for another journal's attempt."),
    rule!("forgotten", Workers, proof::forgotten, "Where a record may be gone, the answer is unknown."),
    rule!("stale-fence", All, order::stale_fence, "An attempt older than one begun in its lane does not run."),
    rule!("lanes", All, order::lanes, "A lane runs one action at a time, and has its own fence."),
    rule!("deadline", All, order::deadline, "Nothing begins after its deadline."),
    rule!("clock", Workers, order::clock, "Deadlines do not depend on the wall clock."),
    rule!("late-start", All, order::late_start, "A deadline that passes during a wait still holds."),
    rule!("replay", All, link::replay, "An outcome is sent again until it is acknowledged."),
    rule!("reconnect", All, link::reconnect, "An action outlives its connection, and so does the journal."),
    rule!("heartbeat", Workers, link::heartbeat, "It sends heartbeats, and leaves a stream that has gone silent."),
    rule!("acknowledge", Devices, firmware::acknowledge, "An acknowledged outcome is not sent again."),
    rule!("full", Devices, firmware::full, "It refuses commands rather than drop an unacknowledged outcome."),
    rule!("overflow", Devices, firmware::overflow, "A forgotten command is unknown, and does not run again."),
    rule!("boot", Devices, firmware::boot, "A deadline from before a restart has passed."),
    rule!("restart", All, crashes::restart, "Outcomes, bars and fences outlive kill -9."),
    rule!("crash", All, crashes::crash, "An action cut short by kill -9 is unknown, and does not run again."),
    rule!("repeatable", All, crashes::repeatable, "A repeatable action that was cut short runs again."),
    rule!("rewound", Workers, link::rewound, "A rewound journal takes a new ID and keeps its records."),
    rule!("wipe", All, crashes::wipe, "A wiped journal takes a new ID and vouches for nothing older."),
    rule!("drain", Workers, crashes::drain, "On SIGTERM it finishes what is running, and exits."),
];
