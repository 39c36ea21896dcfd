//! Copies, intent keys and the terms that a command keeps.

use std::{sync::Arc, time::Duration};

use super::script::*;

fn keyed(rig: &Rig, command: &str, type_name: &str) -> Spec {
    Spec { intent_key: Some(IntentKey::trusted("order")), ..rig.spec(command, type_name) }
}

#[test]
fn a_copy_gets_the_receipt_and_adds_nothing_even_once_it_would_be_refused() {
    let mut rig = Rig::new();
    let expiry = Expiration::At(rig.later(1000));
    rig.offer(rig.spec("a", "act"), expiry).unwrap();
    rig.succeed("a");
    let trails = rig.store.trails.clone();
    rig.advance(HOUR);
    rig.settings.catalog.types.clear();
    assert_eq!(rig.offer(rig.spec("a", "act"), expiry), Ok(Disposition::Duplicate));
    assert_eq!((rig.deliveries(), &rig.store.trails), (vec!["a"], &trails));
    assert_eq!(rig.signals, [Signal::Duplicate("command_id")]);
}

#[test]
fn an_id_or_a_key_with_another_command_is_refused() {
    for (command, reason) in [("a", "ID_REUSED"), ("joined", "ID_REUSED"), ("b", "INTENT_KEY_REUSED")] {
        let mut rig = Rig::new();
        rig.send(keyed(&rig, "a", "act"));
        rig.send(keyed(&rig, "joined", "act"));
        assert_eq!(rig.offer(keyed(&rig, command, "stop"), Expiration::Default), Err(reason.into()));
        assert_eq!(rig.deliveries(), ["a"]);
    }
}

#[test]
fn copies_and_joins_are_recognised_within_one_batch() {
    use Disposition::*;
    let mut rig = Rig::new();
    let inputs =
        ["a", "a", "b", "b"].map(|command| submission(keyed(&rig, command, "act"), Expiration::Default));
    let answers = rig.batch(&inputs).into_iter().map(Result::unwrap);
    let got: Vec<_> = answers.map(|it| (it.verdict, it.command.unwrap().id().clone())).collect();
    assert_eq!(got, [New, Duplicate, SameIntent, Duplicate].map(|it| (Verdict::Submitted(it), id("a"))));
    assert_eq!(rig.deliveries(), ["a"]);
}

#[test]
fn an_intent_key_is_free_again_only_after_an_end_with_no_effect() {
    for (status, second) in [
        (ReportStatus::Accepted, Disposition::SameIntent),
        (ReportStatus::Succeeded, Disposition::SameIntent),
        (ReportStatus::Failed, Disposition::SameIntent),
        (ReportStatus::Unknown, Disposition::SameIntent),
        (ReportStatus::Rejected, Disposition::New),
        (ReportStatus::NotSent, Disposition::New),
    ] {
        let mut rig = Rig::new();
        rig.send(keyed(&rig, "a", "once"));
        rig.report("a", status);
        assert_eq!(rig.send(keyed(&rig, "b", "once")), second, "{status}");
        assert_eq!(rig.send(keyed(&rig, "c", "once")), Disposition::SameIntent, "{status}");
    }
}

#[test]
fn an_id_that_was_cancelled_unseen_never_runs() {
    let mut rig = Rig::new();
    let verdict = rig.at("").feed(cancellation("a")).unwrap().verdict;
    assert_eq!(verdict, Verdict::Cancelled { cancellation: Cancellation::NeverSeen, duplicate: false });
    assert_eq!(rig.at("device").submit("a", "act"), Disposition::Duplicate);
    assert_eq!((rig.outcome("a"), rig.sent.len()), ((State::Cancelled, Effect::None), 0));
}

/// A cancel goes to a device if a restore takes its command after the lookup.
#[test]
fn an_id_that_is_closed_in_the_same_batch_is_not_called_another_commands() {
    let mut rig = Rig::new();
    let answers = rig.batch(&[cancellation("a"), submission(rig.spec("a", "act"), Expiration::Default)]);
    assert_eq!(answers[1].as_ref().unwrap().verdict, Verdict::Submitted(Disposition::Duplicate));
    assert_eq!((rig.outcome("a"), rig.sent.len()), ((State::Cancelled, Effect::None), 0));
}

#[test]
fn a_refused_submission_stores_nothing_and_fails_no_neighbour() {
    let mut rig = Rig::new();
    let answers = rig.batch(&[
        submission(rig.spec("typo", "akt"), Expiration::Default),
        submission(rig.spec("stale", "act"), Expiration::At(rig.now)),
        submission(rig.spec("good", "act"), Expiration::Default),
    ]);
    let reasons: Vec<_> =
        answers.iter().map(|it| it.as_ref().err().map(|refusal| &*refusal.reason)).collect();
    assert_eq!(reasons, [Some("UNKNOWN_TYPE"), Some("ALREADY_EXPIRED"), None]);
    assert_eq!((rig.store.commands.len(), rig.deliveries()), (1, vec!["good"]));
}

#[test]
fn a_command_runs_to_its_end_under_the_policy_that_it_was_created_with() {
    let mut rig = Rig::with("once");
    rig.submit("old", "once");
    let kind = Arc::make_mut(rig.settings.catalog.types.get_mut("once").unwrap());
    (kind.revision, kind.policy.ack_timeout) = (2, Duration::from_secs(60));
    rig.submit("new", "once");
    rig.advance(4 * ACK);
    assert_eq!((rig.state("old"), rig.state("new")), (State::Unknown, State::Dispatched));
    let revisions: Vec<_> = rig.attempts_sent().map(|(_, attempt, _)| attempt.terms.revision).collect();
    assert_eq!(revisions, [1, 1, 2]);
}
