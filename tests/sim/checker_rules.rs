//! The checker passes a sound history, and fails each way of spoiling it.

use actonce::model::{Effect, Evidence, SideEffect, State, Timestamp};

use crate::checker::{Action, Answer, Call, History, Line, Receipt, Rewind, Rule, Stream, check};

/// The commands `a` and `b` each acted once, in turn.
fn sound() -> History {
    let mut history = History::default();
    for (id, time) in [("a", 100), ("b", 200)] {
        let steps = [
            (None, State::Created, Effect::None),
            (Some(State::Created), State::Dispatched, Effect::Possible),
            (Some(State::Dispatched), State::Succeeded, Effect::Confirmed),
        ];
        history.audit.extend((1..).zip(steps).map(|(step, (from, to, effect))| Line {
            command: id.into(),
            step,
            from,
            to,
            effect,
            evidence: Evidence::Server,
            reason: String::new(),
        }));
        let receipt =
            Receipt { command: id.into(), step: 3, state: State::Succeeded, effect: Effect::Confirmed };
        let (asked, answered) = (Timestamp(time), Timestamp(time + 30));
        history.calls.push(Call { id: id.into(), asked, answered, answer: Answer::New(receipt.clone()) });
        history.stored.insert(id.into(), receipt);
        history.arrivals.insert(id.into(), time);
        history.actions.push(Action {
            command: id.into(),
            device: "door".into(),
            lane: "main".into(),
            side_effect: SideEffect::Action,
            purpose: Some(id.into()),
            journal: "one".into(),
            claimed_after: asked,
            began: Timestamp(time + 10),
            ended: Timestamp(time + 20),
            start_before: Timestamp(time + 50),
            lane_until: Timestamp(time + 500),
        });
    }
    history.streams.push(Stream { lines: history.audit.clone(), was_refused: false });
    history
}

fn end_b_as(history: &mut History, state: State, effect: Effect) {
    (history.audit[5].to, history.audit[5].effect) = (state, effect);
    history.streams.clear();
    history.calls.pop();
    history.stored.insert("b".into(), Receipt { command: "b".into(), step: 3, state, effect });
}

fn repeat_b(history: &mut History, journal: &str) {
    let (began, ended) = (Timestamp(230), Timestamp(240));
    history.actions.push(Action { began, ended, journal: journal.into(), ..history.actions[1].clone() });
}

fn erase_b(history: &mut History) {
    history.rewinds.push(Rewind { fork: Timestamp(150), time: Timestamp(225), erased: ["b".into()].into() });
}

#[test]
fn each_way_of_spoiling_a_history_breaks_its_rule() {
    type Spoil = fn(&mut History);
    let cases: &[(&[Rule], Spoil)] = &[
        (&[], |_| {}),
        (&[Rule::AtMostOnce, Rule::ClaimedFirst], |it| repeat_b(it, "two")),
        (&[Rule::AtMostOnce], |it| (erase_b(it), repeat_b(it, "one")).0),
        (&[], |it| (erase_b(it), repeat_b(it, "two")).0),
        (&[Rule::AtMostOnce], |it| it.actions[1].purpose = Some("a".into())),
        (&[Rule::InTime], |it| it.actions[0].start_before = Timestamp(109)),
        (&[Rule::TrueEffect], |it| drop(it.actions.pop())),
        (&[Rule::TrueEffect], |it| end_b_as(it, State::Expired, Effect::None)),
        (&[Rule::NothingLost, Rule::NothingLost], |it| drop(it.stored.remove("a"))),
        (&[Rule::NothingLost], |it| it.calls.push(it.calls[0].clone())),
        (&[Rule::RefusedIsAbsent], |it| it.calls[0].answer = Answer::NotStored),
        (&[], |it| it.calls[0].answer = Answer::InDoubt),
        (&[Rule::NothingLost], |it| {
            it.calls[0].answer = Answer::Known(Receipt { step: 2, ..it.stored["a"].clone() });
        }),
        (&[Rule::LaneOrder], |it| it.actions[0].ended = Timestamp(215)),
        (&[Rule::LaneOrder], |it| _ = it.arrivals.insert("a".into(), 300)),
        (&[Rule::StreamIsLog], |it| drop(it.streams[0].lines.remove(1))),
        (&[Rule::StreamIsLog], |it| drop(it.streams[0].lines.pop())),
        (&[Rule::StreamIsLog], |it| it.streams[0].was_refused = true),
        (&[Rule::DefinedTransitions, Rule::Settled], |it| end_b_as(it, State::Created, Effect::Possible)),
        (&[Rule::DefinedTransitions], |it| end_b_as(it, State::Expired, Effect::Possible)),
        (&[Rule::Settled], |it| end_b_as(it, State::Executing, Effect::Possible)),
        (&[Rule::Settled], |it| end_b_as(it, State::Unknown, Effect::Possible)),
        (&[], |it| (end_b_as(it, State::Unknown, Effect::Possible), it.unwitnessed.insert("b".into())).0),
    ];
    for (row, (expected, spoil)) in cases.iter().enumerate() {
        let mut history = sound();
        spoil(&mut history);
        let violations = check(&history).violations;
        let broken: Vec<_> = violations.iter().map(|violation| violation.rule).collect();
        assert_eq!(broken, *expected, "row {row}: {violations:#?}");
    }
}

#[test]
fn unknowns_are_counted() {
    let mut history = sound();
    end_b_as(&mut history, State::Unknown, Effect::Possible);
    let verdict = check(&history);
    assert_eq!((verdict.commands, verdict.ever_unknown, verdict.stayed_unknown), (2, 1, 1));
}
