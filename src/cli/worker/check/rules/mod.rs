//! The rules, in the order in which they are checked. Each test is a short play.

mod crashes;
mod link;
mod once;
mod order;
mod proof;

use super::trial::Test;

pub struct Rule {
    pub name: &'static str,
    pub duty: &'static str,
    /// No other rule can be checked unless this one is kept.
    pub is_basic: bool,
    pub test: Test,
}

macro_rules! rule {
    ($name:literal, $test:path, $duty:literal) => {
        Rule { name: $name, duty: $duty, is_basic: false, test: |trial| Box::pin($test(trial)) }
    };
}

impl Rule {
    const fn basic(self) -> Self {
        Self { is_basic: true, ..self }
    }
}

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule!("hello", link::hello, "It says hello and names a device.").basic(),
    rule!("act", once::act, "It carries out a new command and reports success.").basic(),
    rule!("duplicate", once::duplicate, "A copy of a finished command gets the stored outcome."),
    rule!("duplicate-running", once::duplicate_running, "A copy of a running command does not run."),
    rule!("fingerprint", once::fingerprint, "A known ID with another payload is rejected."),
    rule!("query", proof::query, "A query gets the stored outcome, and runs nothing."),
    rule!("query-running", proof::query_running, "A running command is never called not sent."),
    rule!("bar", proof::bar, "An attempt that a query has overtaken never runs."),
    rule!("retry", proof::retry, "The attempt after a barred one does run."),
    rule!("cancel", proof::cancel, "A cancel bars what has not begun, and denies nothing that has."),
    rule!("other-journal", proof::other_journal, "It neither runs nor vouches for another journal's attempt."),
    rule!("forgotten", proof::forgotten, "Where a record may be gone, the answer is unknown."),
    rule!("stale-fence", order::stale_fence, "An attempt older than one begun in its lane does not run."),
    rule!("lanes", order::lanes, "A lane runs one action at a time, and has its own fence."),
    rule!("deadline", order::deadline, "Nothing begins after its deadline."),
    rule!("clock", order::clock, "Deadlines do not depend on the wall clock."),
    rule!("late-start", order::late_start, "A deadline that passes during a wait still holds."),
    rule!("replay", link::replay, "An outcome is sent again until it is acknowledged."),
    rule!("reconnect", link::reconnect, "An action outlives its connection, and so does the journal."),
    rule!("heartbeat", link::heartbeat, "It sends heartbeats, and leaves a stream that has gone silent."),
    rule!("restart", crashes::restart, "Outcomes, bars and fences outlive kill -9."),
    rule!("crash", crashes::crash, "An action cut short by kill -9 is unknown, and does not run again."),
    rule!("repeatable", crashes::repeatable, "A repeatable action that was cut short runs again."),
    rule!("rewound", link::rewound, "A rewound journal takes a new ID and keeps its records."),
    rule!("wipe", crashes::wipe, "A wiped journal takes a new ID and vouches for nothing older."),
    rule!("drain", crashes::drain, "On SIGTERM it finishes what is running, and exits."),
];
