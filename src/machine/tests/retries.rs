//! Deadlines, retries, the wall of unknown, and fenced proof.

use super::script::*;

#[test]
fn each_deadline_has_its_own_time_and_reason() {
    type Setup = fn(&mut Rig);
    let rows: [(&str, Setup, u64, &str); 4] = [
        ("once", |_| {}, ACK, reason::ACK_TIMEOUT),
        ("once", |rig| rig.report("a", ReportStatus::Accepted), EXECUTION, reason::EXECUTION_TIMEOUT),
        ("flash", |rig| rig.report("a", ReportStatus::Executing), 10_000, reason::HEARTBEAT_TIMEOUT),
        ("act", |rig| rig.tell(rig.hand_off("a")), EXECUTION, reason::NOT_CONFIRMED),
    ];
    for (type_name, setup, millis, reason) in rows {
        let mut rig = Rig::with(type_name);
        setup(&mut rig);
        rig.advance(millis - 1);
        assert!(rig.state("a").is_out(), "{reason}");
        rig.advance(1);
        assert_eq!((rig.outcome("a"), &*rig.reason("a")), ((State::Unknown, Effect::Possible), reason));
    }
}

#[test]
fn a_command_that_no_worker_takes_expires_with_no_effect() {
    let mut rig = Rig::unserved(Views::Cached);
    rig.submit("a", "act");
    rig.advance(EXPIRY - 1);
    assert_eq!(rig.reason("a"), reason::WAITING_FOR_WORKER);
    rig.advance(1);
    assert_eq!(
        (rig.outcome("a"), &*rig.reason("a")),
        ((State::Expired, Effect::None), reason::DISPATCH_TIMEOUT)
    );
}

#[test]
fn heartbeats_do_not_extend_the_execution_deadline() {
    let mut rig = Rig::with("flash");
    for _ in 0..6 {
        rig.report("a", ReportStatus::Executing);
        assert_eq!(rig.state("a"), State::Executing);
        rig.advance(EXECUTION / 6);
    }
    assert_eq!(rig.reason("a"), reason::EXECUTION_TIMEOUT);
}

#[test]
fn a_delivery_must_start_before_the_earlier_of_its_ack_deadline_and_its_expiry() {
    for (lifetime, allowed) in [(HOUR, ACK), (700, 700)] {
        let mut rig = Rig::new();
        rig.offer(rig.spec("a", "act"), ttl(lifetime)).unwrap();
        assert_eq!(rig.attempts_sent().next().unwrap().2, rig.later(allowed));
    }
}

#[test]
fn an_overdue_command_is_not_sent_while_its_sweep_is_late() {
    let mut rig = Rig::unserved(Views::Cached);
    rig.submit("a", "act");
    rig.now = rig.later(EXPIRY);
    rig.attach("worker", "journal");
    assert_eq!((rig.state("a"), rig.sent.len()), (State::Expired, 0));
}

#[test]
fn the_type_decides_what_follows_silence_doubt_and_proof() {
    for (type_name, status, state, deliveries) in [
        ("set", None, State::Dispatched, 2),
        ("set", Some(ReportStatus::Unknown), State::Dispatched, 2),
        ("set", Some(ReportStatus::NotSent), State::Dispatched, 2),
        ("act", None, State::Reconciling, 1),
        ("act", Some(ReportStatus::Unknown), State::Reconciling, 1),
        ("act", Some(ReportStatus::NotSent), State::Dispatched, 2),
        ("once", None, State::Unknown, 1),
        ("once", Some(ReportStatus::Unknown), State::Unknown, 1),
        ("once", Some(ReportStatus::NotSent), State::Expired, 1),
    ] {
        let mut rig = Rig::with(type_name);
        match status {
            Some(status) => rig.report("a", status),
            None => rig.advance(ACK),
        }
        rig.advance(BACKOFF - 1);
        assert_eq!(rig.deliveries().len(), 1, "{type_name} {status:?}");
        rig.advance(1);
        assert_eq!((rig.state("a"), rig.deliveries().len()), (state, deliveries), "{type_name} {status:?}");
    }
}

#[test]
fn retries_end_at_max_attempts_or_expiry_and_the_lane_moves_on() {
    for (lifetime, expected) in [(HOUR, &["a", "a", "a", "b"][..]), (ACK + 300, &["a", "a", "b"])] {
        let mut rig = Rig::new();
        rig.offer(rig.spec("a", "read"), ttl(lifetime)).unwrap();
        rig.submit("b", "once");
        rig.advance(HOUR);
        assert_eq!((rig.state("a"), &rig.deliveries()[..]), (State::Unknown, expected));
    }
}

#[test]
fn a_query_leads_to_another_attempt_only_with_proof() {
    for (answer, state, deliveries) in [
        (ReportStatus::NotSent, State::Dispatched, 2),
        (ReportStatus::Executing, State::Executing, 1),
        (ReportStatus::Succeeded, State::Succeeded, 1),
        (ReportStatus::Unknown, State::Unknown, 1),
    ] {
        let mut rig = Rig::with("act");
        rig.advance(ACK);
        assert_eq!(rig.queries(), 1);
        rig.report("a", answer);
        rig.advance(BACKOFF);
        assert_eq!((rig.state("a"), rig.deliveries().len()), (state, deliveries), "{answer}");
    }
}

#[test]
fn a_repeated_doubt_is_not_taken_for_the_answer_to_a_query_that_has_yet_to_go() {
    let mut rig = Rig::with("act");
    let doubt = Input::Report(rig.witness(), rig.word("a", ReportStatus::Unknown));
    rig.batch(&[doubt.clone(), doubt]);
    assert_eq!((rig.state("a"), rig.queries()), (State::Reconciling, 1));
}

#[test]
fn a_refusal_after_an_unanswered_attempt_ends_as_unknown() {
    let mut rig = Rig::with("set");
    rig.advance(ACK + BACKOFF);
    rig.report("a", ReportStatus::Rejected);
    assert_eq!(rig.outcome("a"), (State::Unknown, Effect::Possible));
    assert_eq!(rig.reason("a"), reason::EARLIER_ATTEMPT_UNKNOWN);
}

#[test]
fn an_unknown_is_asked_about_at_once_with_backoff_and_on_attach_and_never_sent_again() {
    let mut rig = Rig::with("once");
    for (millis, queries) in [(ACK, 1), (999, 1), (1, 2), (3999, 2), (1, 3)] {
        rig.advance(millis);
        assert_eq!(rig.queries(), queries);
    }
    rig.attach("worker", "journal");
    assert_eq!(rig.queries(), 4);
    rig.report("a", ReportStatus::NotSent);
    rig.advance(HOUR);
    assert_eq!(
        (rig.outcome("a"), rig.deliveries(), rig.queries()),
        ((State::Expired, Effect::None), vec!["a"], 4)
    );
}

#[test]
fn asking_ends_when_journals_may_have_forgotten() {
    let mut rig = Rig::with("once");
    rig.advance(31 * 24 * HOUR);
    assert_eq!((rig.state("a"), rig.store.commands["a"].job), (State::Unknown, None));
}

#[test]
fn proof_counts_only_from_the_attempts_own_journal_and_for_its_own_fence() {
    for (worker, journal, shift, signal) in [
        ("worker", "wiped", 0, "wrong_journal"),
        ("other", "its own", 0, "wrong_journal"),
        ("worker", "journal", 1, "unknown_attempt"),
    ] {
        let mut rig = Rig::with("act");
        rig.attach(worker, journal);
        let proof = rig.word("a", ReportStatus::NotSent);
        rig.tell(Report { fence: Fence(proof.fence.0 + shift), ..proof });
        rig.advance(2 * ACK);
        assert_eq!((rig.state("a"), rig.deliveries()), (State::Unknown, vec!["a"]));
        assert_eq!(rig.signals, [Signal::Invalid(signal)]);
    }
}

#[test]
fn proof_about_an_earlier_attempt_does_not_free_the_latest() {
    let mut rig = Rig::with("act");
    let proof = rig.word("a", ReportStatus::NotSent);
    rig.tell(proof.clone());
    rig.advance(BACKOFF + ACK);
    rig.tell(proof);
    rig.advance(HOUR);
    assert_eq!((rig.state("a"), rig.deliveries()), (State::Unknown, vec!["a", "a"]));
}

#[test]
fn a_cancel_between_attempts_is_done_once_the_earlier_one_is_proven_not_sent() {
    let mut rig = Rig::with("set");
    let proof = rig.word("a", ReportStatus::NotSent);
    rig.report("a", ReportStatus::Unknown);
    rig.advance(250);
    rig.report("a", ReportStatus::NotSent);
    rig.feed(cancellation("a")).unwrap();
    assert_eq!((rig.deliveries().len(), rig.state("a")), (2, State::Reconciling));
    rig.tell(proof);
    assert_eq!(rig.outcome("a"), (State::Cancelled, Effect::None));
}

#[test]
fn an_earlier_attempt_that_acted_and_failed_is_the_outcome_if_the_last_does_nothing() {
    let mut rig = Rig::with("set");
    let failure = Report { effect: Effect::Confirmed, ..rig.word("a", ReportStatus::Failed) };
    rig.report("a", ReportStatus::Unknown);
    rig.advance(250);
    rig.tell(failure);
    rig.report("a", ReportStatus::Rejected);
    assert_eq!((rig.outcome("a"), rig.deliveries().len()), ((State::Failed, Effect::Confirmed), 2));
}

#[test]
fn a_stream_that_attaches_after_a_newer_one_has_spoken_is_to_be_closed() {
    let mut rig = Rig::new();
    rig.streams -= 2;
    let late = rig.attach("worker", "journal");
    assert!(rig.outlets[&late.stream].outdated);
}

#[test]
fn a_stream_from_before_a_restore_cannot_outrank_those_after_it() {
    let mut rig = Rig::new();
    let lost = Witness { stream: StreamId(1000), ..Witness::clone(&rig.witness()) };
    rig.epoch.0 += 1;
    rig.feed(Input::Update(lost.into(), presence(Presence::Online))).unwrap();
    rig.attach("worker", "journal");
    rig.submit("a", "act");
    assert_eq!(rig.deliveries(), ["a"]);
}
