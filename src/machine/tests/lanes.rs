//! Order within a lane, and how a lane passes between workers.

use super::script::*;

#[test]
fn a_lane_goes_one_at_a_time_by_priority_and_then_arrival() {
    let mut rig = Rig::with("act");
    for (command, priority) in [("z", 0), ("y", 5), ("x", 0), ("w", 5)] {
        rig.send(Spec { priority, ..rig.spec(command, "act") });
    }
    let order = ["a", "y", "w", "z", "x"];
    for (place, command) in order.iter().enumerate() {
        assert_eq!(rig.deliveries(), order[..=place]);
        rig.succeed(command);
    }
}

#[test]
fn a_reconciling_command_keeps_its_lane_and_no_other() {
    let mut rig = Rig::with("act");
    rig.advance(ACK);
    rig.submit("b", "act");
    rig.submit("stop", "stop");
    assert_eq!((rig.state("a"), rig.deliveries()), (State::Reconciling, vec!["a", "stop"]));
    let waiting = rig.feed(Input::Look(id("b"))).unwrap().command.unwrap().status;
    assert_eq!((&*waiting.cause.reason, waiting.related), (reason::WAITING_IN_LANE, Some(id("a"))));
}

#[test]
fn presses_do_not_pile_up_where_the_type_rejects_when_busy() {
    let mut rig = Rig::with("act");
    rig.submit("b", "act");
    rig.submit("first", "press");
    for ahead in ["a", "b", "first"] {
        assert_eq!(rig.offer(rig.spec("second", "press"), Expiration::Default), Err("DEVICE_BUSY".into()));
        rig.succeed(ahead);
    }
    assert_eq!(rig.submit("second", "press"), Disposition::New);
}

#[test]
fn a_command_waits_for_its_start_time_and_holds_nobody_up() {
    let mut rig = Rig::new();
    rig.send(Spec { start_time: Some(rig.later(HOUR)), ..rig.spec("later", "act") });
    rig.submit("now", "act");
    rig.succeed("now");
    rig.advance(HOUR - 1);
    assert_eq!(rig.reason("later"), reason::WAITING_FOR_START);
    rig.advance(1);
    assert_eq!(rig.deliveries(), ["now", "later"]);
}

#[test]
fn an_older_streams_word_changes_nothing() {
    let mut rig = Rig::new();
    let (old, new) = (rig.witness(), rig.attach("worker", "journal"));
    rig.feed(Input::Update(old, DeviceUpdate { released: true, ..presence(Presence::Offline) })).unwrap();
    rig.submit("a", "act");
    assert_eq!(rig.attempts_sent().map(|(stream, ..)| stream).collect::<Vec<_>>(), [new.stream]);
}

#[test]
fn a_lost_worker_puts_no_claimed_job_back() {
    let mut rig = Rig::with("act");
    rig.outlets.clear();
    rig.attach("other", "its own");
    assert_eq!(rig.state("a"), State::Dispatched);
    rig.advance(HOUR);
    assert_eq!((rig.state("a"), rig.deliveries()), (State::Unknown, vec!["a"]));
}

#[test]
fn a_lane_moves_to_another_journal_only_after_the_execution_deadline() {
    for (first, next) in [("once", "b"), ("read", "a")] {
        let mut rig = Rig::new();
        rig.offer(rig.spec("a", first), ttl(HOUR)).unwrap();
        rig.offer(rig.spec("b", "act"), ttl(HOUR)).unwrap();
        rig.outlets.clear();
        rig.attach("other", "its own");
        rig.advance(ACK + EXECUTION - 1);
        assert_eq!(rig.reason("b"), reason::WAITING_FOR_JOURNAL);
        rig.advance(1);
        assert_eq!(rig.deliveries(), ["a", next]);
    }
}

#[test]
fn a_late_acceptance_keeps_the_lane_with_its_journal_for_longer() {
    let mut rig = Rig::with("flash");
    rig.offer(rig.spec("b", "act"), ttl(HOUR)).unwrap();
    rig.now = rig.later(2 * ACK);
    rig.report("a", ReportStatus::Accepted);
    rig.outlets.clear();
    rig.attach("other", "its own");
    rig.advance(EXECUTION - 1);
    assert_eq!((rig.state("a"), rig.state("b")), (State::Unknown, State::Created));
    rig.advance(1);
    assert_eq!(rig.state("b"), State::Dispatched);
}

#[test]
fn a_draining_worker_gets_no_delivery() {
    let mut rig = Rig::new();
    rig.outlets.values_mut().for_each(|outlet| outlet.draining = true);
    rig.submit("a", "act");
    assert_eq!(rig.state("a"), State::Created);
    let other = rig.attach("other", "its own");
    assert_eq!(rig.status("a").worker(), Some(&other.worker));
}
