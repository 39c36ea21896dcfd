//! The figures of a run, and the story of a violation.

use std::{collections::BTreeMap, time::Duration};

use super::{
    DISPATCH_TIMEOUT,
    checker::{Answer, Verdict, Violation},
    history::Run,
    plan::{Fault, Kind},
    witnesses::Cause,
};

pub fn print(run: &Run, verdict: &Verdict, faults: &[Fault], causes: &BTreeMap<Cause, usize>) {
    let history = &run.checked;
    let commands = history.stored.iter().filter(|(id, receipt)| **id == receipt.command);
    let answers = history.calls.iter().map(|call| match call.answer {
        Answer::New(_) => "new",
        Answer::Known(_) => "known",
        Answer::NotStored => "not stored",
        Answer::InDoubt => "in doubt",
    });
    let erased: Vec<_> = history.rewinds.iter().map(|rewind| rewind.time.since(rewind.fork)).collect();
    println!("Commands: {} {:?}", verdict.commands, tally(commands.map(|(_, receipt)| receipt.state)));
    println!("Answers: {:?}", tally(answers));
    println!("Transitions: {}", history.audit.len());
    println!("Actions: {}, of which {} were late after a freeze", history.actions.len(), run.frozen_late);
    println!("Faults: {} {:?}", faults.len(), tally(faults.iter().map(|fault| fault.kind)));
    println!("Rewinds, at most: {erased:.1?}");
    println!("Unknown: {} ever, {} stayed so {causes:?}", verdict.ever_unknown, verdict.stayed_unknown);
    println!("From a replica's death to new work on each of its workers: {:.2?}", recoveries(run, faults));
    println!("Violations: {:?}", tally(verdict.violations.iter().map(|violation| violation.rule)));
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Until a device acts on a command that was first dispatched after the death. Sorted.
fn recoveries(run: &Run, faults: &[Fault]) -> Vec<Duration> {
    let kills: Vec<_> = faults.iter().filter(|fault| fault.kind == Kind::KillReplicaAlone).collect();
    let horizon = kills.last().unwrap().until + DISPATCH_TIMEOUT;
    let early: Vec<_> = run.checked.actions.iter().filter(|action| action.began < horizon).collect();
    let mut waits = Vec::new();
    for (kill, worker) in
        kills.iter().flat_map(|kill| kill.moved.iter().map(move |it| (kill, it.to_string())))
    {
        let mut later = early.iter().filter(|action| action.began > kill.from && action.journal == worker);
        let is_new = |id| run.times.get(id).is_some_and(|it| it.dispatches.first() > Some(&kill.from));
        waits.push(later.find(|it| is_new(&it.command)).map_or(horizon, |it| it.began).since(kill.from));
    }
    waits.sort();
    waits
}

pub fn explain(violation: &Violation, run: &Run, faults: &[Fault]) {
    let (id, history) = (&violation.subject, &run.checked);
    println!("\n{violation}\n  {:?}", run.times.get(id));
    let calls: Vec<_> = history.calls.iter().filter(|call| call.id == *id).collect();
    calls.iter().for_each(|call| println!("  {call:?}"));
    history.audit.iter().filter(|line| line.command == *id).for_each(|line| println!("  {line:?}"));
    history.actions.iter().filter(|action| action.command == *id).for_each(|action| println!("  {action:?}"));
    let is_near =
        |fault: &&Fault| calls.iter().any(|it| fault.overlaps(it.asked, it.answered + DISPATCH_TIMEOUT / 2));
    faults.iter().filter(is_near).for_each(|fault| println!("  {fault:?}"));
}
