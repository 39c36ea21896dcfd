//! Each state against each input.

use strum::VariantArray;

use super::script::*;

/// A rig whose command `a` is in this state.
fn reach(state: State) -> Rig {
    let mut rig = Rig::new();
    match state {
        State::Created | State::Expired | State::Cancelled | State::Superseded => {
            rig.update(presence(Presence::Offline));
            rig.want("a", json!({"on": true}));
        }
        State::AlreadySatisfied => {
            rig.show(json!({"on": true}));
            rig.want("a", json!({"on": true}));
        }
        _ => rig = Rig::with("act"),
    }
    match state {
        State::Created | State::Dispatched | State::AlreadySatisfied => {}
        State::Accepted => rig.report("a", ReportStatus::Accepted),
        State::Executing => rig.report("a", ReportStatus::Executing),
        State::Reconciling => rig.advance(ACK),
        State::Succeeded => rig.succeed("a"),
        State::Failed => rig.report("a", ReportStatus::Failed),
        State::Rejected => rig.report("a", ReportStatus::Rejected),
        State::Expired => rig.advance(EXPIRY),
        State::Cancelled => drop(rig.feed(cancellation("a"))),
        State::Superseded => drop(rig.want("b", json!({"on": false}))),
        State::Unknown => rig.advance(2 * ACK),
    }
    assert_eq!(rig.state("a"), state);
    rig
}

fn apply(rig: &mut Rig, input: &str) {
    let spec = Spec::clone(&rig.store.commands["a"].command.spec);
    let input = match input {
        "copy" => submission(spec, Expiration::Default),
        "look" => Input::Look(id("a")),
        "poke" => Input::Poke,
        "early" => Input::Deadline(id("a")),
        "due" => {
            rig.now = rig.store.commands["a"].job.map_or(rig.now, |job| job.due);
            Input::Deadline(id("a"))
        }
        "online" => Input::Update(rig.witness(), presence(Presence::Online)),
        "relabel" => Input::Relabel(LabelChange { set: Labels::new(), remove: Vec::new(), register: false }),
        "remove" => Input::Remove,
        "cancel" => cancellation("a"),
        "handed_off" => Input::Report(rig.witness(), rig.hand_off("a")),
        word => match word.parse() {
            Ok(status) => Input::Report(rig.witness(), rig.word("a", status)),
            Err(_) => Input::Resolve(ruling("a", word.parse().unwrap())),
        },
    };
    let _ = rig.feed(input);
}

/// An input that a row leaves out must not move the state.
fn moves(state: State) -> Vec<(&'static str, State)> {
    use State::*;
    let ruled = [("acted", Succeeded), ("did_not_act", Failed)];
    let ended = [("succeeded", Succeeded), ("failed", Failed), ("aborted", Failed), ("rejected", Rejected)];
    let running = [("executing", Executing), ("handed_off", Executing)];
    let doubted = [("not_sent", Reconciling), ("unknown", Reconciling), ("due", Reconciling)];
    match state {
        Created => vec![("online", Dispatched), ("due", Expired), ("cancel", Cancelled)],
        Dispatched => [&[("accepted", Accepted)][..], &running, &ended, &doubted].concat(),
        Accepted | Executing => [&running[..], &ended, &doubted].concat(),
        Reconciling => {
            [&[("accepted", Accepted), ("unknown", Unknown), ("due", Unknown)][..], &running, &ended].concat()
        }
        Unknown => [&[("not_sent", Expired)][..], &ended, &ruled].concat(),
        Succeeded | Failed | Rejected | Expired | Cancelled | Superseded | AlreadySatisfied => ruled.to_vec(),
    }
}

#[test]
fn each_state_meets_each_input_as_the_table_says() {
    let others =
        ["copy", "look", "poke", "early", "due", "online", "relabel", "remove", "cancel", "handed_off"];
    let inputs: Vec<&str> = (others.into_iter())
        .chain(ReportStatus::VARIANTS.iter().map(Into::into))
        .chain(Ruling::VARIANTS.iter().map(Into::into))
        .collect();
    for &state in State::VARIANTS {
        for input in &inputs {
            let mut rig = reach(state);
            apply(&mut rig, input);
            let expected =
                moves(state).into_iter().find(|(name, _)| name == input).map_or(state, |(_, to)| to);
            assert_eq!(rig.state("a"), expected, "{state} on {input}");
        }
    }
}

#[test]
fn a_cancel_is_answered_by_how_far_the_command_has_got() {
    for &state in State::VARIANTS {
        let cancellation = match state {
            State::Created | State::Cancelled => Cancellation::Done,
            state if state.is_in_flight() => Cancellation::Requested,
            _ => Cancellation::TooLate,
        };
        let verdict = reach(state).feed(super::script::cancellation("a")).unwrap().verdict;
        assert_eq!(
            verdict,
            Verdict::Cancelled { cancellation, duplicate: state == State::Cancelled },
            "{state}"
        );
    }
}
