//! What reports prove, and those that come late or disagree.

use std::sync::Arc;

use super::script::*;

#[test]
fn an_outcome_with_its_steps_leaves_the_same_trail_as_three_reports() {
    let trails = [false, true].map(|with_steps| {
        let mut rig = Rig::with("act");
        if !with_steps {
            rig.tell(rig.word("a", ReportStatus::Accepted));
            rig.tell(rig.word("a", ReportStatus::Executing));
        }
        rig.tell(Report { with_steps, ..rig.word("a", ReportStatus::Succeeded) });
        (rig.status("a").clone(), rig.last_line("a").clone())
    });
    assert_eq!(trails[0], trails[1]);
    assert_eq!((trails[1].0.step, trails[1].1.from), (5, Some(State::Executing)));
}

#[test]
fn a_hand_off_is_success_only_where_the_type_says_so() {
    for (type_name, state) in
        [("infrared", State::Succeeded), ("act", State::Executing), ("set", State::Executing)]
    {
        let mut rig = Rig::with(type_name);
        rig.tell(rig.hand_off("a"));
        assert_eq!(rig.outcome("a"), (state, Effect::Possible), "{type_name}");
    }
}

#[test]
fn only_the_device_confirms_the_effect_of_a_failure() {
    for (evidence, claimed, effect) in [
        (Evidence::DeviceReply, Effect::Confirmed, Effect::Confirmed),
        (Evidence::Worker, Effect::Confirmed, Effect::Possible),
        (Evidence::DeviceReply, Effect::None, Effect::None),
    ] {
        let mut rig = Rig::with("act");
        rig.tell(Report {
            cause: Cause::new("", evidence),
            effect: claimed,
            ..rig.word("a", ReportStatus::Failed)
        });
        assert_eq!(rig.outcome("a"), (State::Failed, effect));
    }
}

#[test]
fn a_late_result_settles_an_unknown_and_is_marked_late() {
    let mut rig = Rig::with("once");
    rig.advance(HOUR);
    assert!(rig.status("a").needs_review);
    rig.succeed("a");
    assert_eq!(rig.outcome("a"), (State::Succeeded, Effect::Confirmed));
    assert!(rig.status("a").late && rig.last_line("a").late && !rig.status("a").needs_review);
}

#[test]
fn late_evidence_that_settles_nothing_is_still_recorded() {
    let mut rig = Rig::with("once");
    rig.advance(HOUR);
    rig.tell(rig.hand_off("a"));
    let line = rig.last_line("a");
    assert_eq!((line.to, &*line.cause.reason, line.late), (State::Unknown, reason::HANDED_OFF, true));
}

#[test]
fn a_result_that_follows_the_confirming_state_is_kept() {
    let mut rig = Rig::new();
    rig.want("a", json!({"on": true}));
    rig.show(json!({"on": true}));
    let result = Some(Arc::new(json!({"watts": 9})));
    rig.tell(Report { result: result.clone(), ..rig.word("a", ReportStatus::Succeeded) });
    assert_eq!(rig.status("a").result, result);
}

#[test]
fn a_second_outcome_asks_for_review_and_frees_the_lane_only_once() {
    let mut rig = Rig::with("act");
    rig.submit("b", "act");
    rig.submit("c", "act");
    rig.succeed("a");
    rig.report("a", ReportStatus::Failed);
    assert_eq!((rig.state("a"), rig.deliveries()), (State::Succeeded, vec!["a", "b"]));
    assert!(rig.status("a").needs_review);
    assert_eq!(rig.last_line("a").cause.reason, reason::CONTRADICTION);
}

#[test]
fn contradicted_proof_stops_the_retry_that_it_allowed() {
    for status in [ReportStatus::Succeeded, ReportStatus::Rejected] {
        let mut rig = Rig::with("act");
        rig.report("a", ReportStatus::NotSent);
        rig.report("a", status);
        rig.advance(HOUR);
        assert_eq!((rig.outcome("a"), rig.deliveries()), ((State::Unknown, Effect::Possible), vec!["a"]));
    }
}

#[test]
fn an_undefined_transition_is_refused_and_counted() {
    let mut rig = Rig::with("once");
    rig.advance(ACK);
    rig.report("a", ReportStatus::Executing);
    assert_eq!(
        (rig.state("a"), &rig.signals[..]),
        (State::Unknown, &[Signal::Invalid("undefined_transition")][..])
    );
}

#[test]
fn a_result_beats_the_deadline_that_was_swept_before_it() {
    let mut rig = Rig::with("set");
    rig.now = rig.later(ACK);
    rig.batch(&[
        Input::Deadline(id("a")),
        Input::Report(rig.witness(), rig.word("a", ReportStatus::Succeeded)),
    ]);
    rig.advance(HOUR);
    let trail: Vec<_> = rig.store.trails["a"].iter().map(|line| line.to).collect();
    assert_eq!(trail, [State::Created, State::Dispatched, State::Succeeded]);
}

#[test]
fn a_cancel_of_a_running_command_is_a_request_and_the_real_outcome_stands() {
    for (status, outcome) in [
        (ReportStatus::Succeeded, (State::Succeeded, Effect::Confirmed)),
        (ReportStatus::Aborted, (State::Cancelled, Effect::Possible)),
        (ReportStatus::NotSent, (State::Cancelled, Effect::None)),
        (ReportStatus::Unknown, (State::Unknown, Effect::Possible)),
    ] {
        let mut rig = Rig::with("set");
        rig.report("a", ReportStatus::Executing);
        let verdict = rig.feed(cancellation("a")).unwrap().verdict;
        assert_eq!(verdict, Verdict::Cancelled { cancellation: Cancellation::Requested, duplicate: false });
        assert_eq!(
            (rig.state("a"), rig.count(|it| matches!(it, Instruction::Cancel(_)))),
            (State::Executing, 1)
        );
        rig.report("a", status);
        rig.advance(HOUR);
        assert_eq!((rig.outcome("a"), rig.deliveries()), (outcome, vec!["a"]));
    }
}
