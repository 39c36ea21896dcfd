//! Holds, pauses, rulings, and a database that was rewound.

use super::script::*;

#[test]
fn a_hold_stops_the_lane_until_the_unknown_is_settled_or_ruled_on() {
    for release in [None, Some(Ruling::Acted), Some(Ruling::DidNotAct), Some(Ruling::Dismissed)] {
        let mut rig = Rig::with("charge");
        rig.submit("brief", "act");
        rig.offer(rig.spec("b", "act"), ttl(2 * HOUR)).unwrap();
        rig.advance(HOUR);
        assert_eq!((rig.state("brief"), &*rig.reason("b")), (State::Expired, reason::HELD));
        match release {
            Some(release) => drop(rig.feed(Input::Resolve(ruling("a", release))).unwrap()),
            None => rig.succeed("a"),
        }
        assert_eq!((rig.deliveries(), rig.status("a").needs_review), (vec!["a", "b"], false));
    }
}

#[test]
fn a_pause_stops_dispatch_within_its_scope_until_it_is_lifted() {
    for (scope, reason) in [
        (Scope::Fleet, reason::PAUSED),
        (Scope::Worker(WorkerId::trusted("worker")), reason::PAUSED),
        (Scope::Type(TypeName::trusted("act")), reason::PAUSED),
        (Scope::Device(DeviceId::trusted("device")), reason::PAUSED),
        (Scope::Worker(WorkerId::trusted("other")), reason::DISPATCHED),
        (Scope::Type(TypeName::trusted("set")), reason::DISPATCHED),
        (Scope::Device(DeviceId::trusted("other")), reason::DISPATCHED),
    ] {
        let mut rig = Rig::new();
        rig.settings.pauses.push(Pause {
            scope,
            note: String::new(),
            actor: Actor::default(),
            time: rig.now,
        });
        rig.submit("a", "act");
        assert_eq!(rig.reason("a"), reason);
        rig.settings.pauses.clear();
        rig.feed(Input::Poke).unwrap();
        assert_eq!(rig.deliveries(), ["a"]);
    }
}

#[test]
fn evidence_against_a_ruling_asks_for_review_and_leaves_it_standing() {
    for (ruled, status, state, needs_review) in [
        (Ruling::Acted, ReportStatus::NotSent, State::Succeeded, true),
        (Ruling::Acted, ReportStatus::Succeeded, State::Succeeded, false),
        (Ruling::DidNotAct, ReportStatus::Succeeded, State::Failed, true),
        (Ruling::DidNotAct, ReportStatus::NotSent, State::Failed, false),
    ] {
        let mut rig = Rig::with("once");
        rig.advance(ACK);
        rig.feed(Input::Resolve(ruling("a", ruled))).unwrap();
        rig.report("a", status);
        assert_eq!((rig.state("a"), rig.status("a").needs_review), (state, needs_review), "{ruled} {status}");
        assert!(rig.last_line("a").late);
    }
}

#[test]
fn a_ruling_on_a_step_that_has_passed_is_refused() {
    let mut rig = Rig::with("once");
    rig.advance(ACK);
    let request =
        ResolveRequest { expected_step: Some(rig.status("a").step), ..ruling("a", Ruling::DidNotAct) };
    rig.succeed("a");
    assert_eq!(rig.feed(Input::Resolve(request)).unwrap_err().reason, "STEP_CHANGED");
}

/// The waiting command `a` is older than the epoch.
fn rewound(type_name: &str) -> Rig {
    let mut rig = Rig::unserved(Views::Cached);
    rig.submit("a", type_name);
    rig.epoch = Epoch(2);
    rig.attach("worker", "journal");
    rig
}

#[test]
fn after_a_rewind_only_safe_commands_are_sent() {
    for (type_name, state) in [
        ("act", State::Unknown),
        ("charge", State::Unknown),
        ("set", State::Dispatched),
        ("read", State::Dispatched),
    ] {
        assert_eq!(rewound(type_name).outcome("a"), (state, Effect::Possible), "{type_name}");
    }
}

#[test]
fn a_rewind_reaches_commands_that_are_not_in_the_view() {
    let mut rig = Rig::unserved(Views::Cached);
    for number in 0..100 {
        rig.submit(&number.to_string(), "act");
    }
    rig.epoch = Epoch(2);
    rig.attach("worker", "journal");
    assert!(rig.deliveries().is_empty() && rig.store.all().all(|it| it.status.state == State::Unknown));
}

#[test]
fn after_a_rewind_a_journal_can_prove_only_that_a_command_acted() {
    for (status, state) in [
        (ReportStatus::Succeeded, State::Succeeded),
        (ReportStatus::NotSent, State::Unknown),
        (ReportStatus::Rejected, State::Unknown),
    ] {
        let mut rig = rewound("act");
        assert_eq!(rig.queries(), 1);
        rig.tell(Report { fence: Fence(0), ..rig.word("a", status) });
        assert_eq!(rig.state("a"), state);
    }
}

#[test]
fn fences_rise_and_are_never_behind_the_clock() {
    let mut rig = Rig::with("act");
    rig.submit("b", "stop");
    let fences: Vec<_> = rig.attempts_sent().map(|(_, attempt, _)| attempt.fence.0 as i64).collect();
    assert_eq!(fences, [rig.now.0, rig.now.0 + 1]);
}
