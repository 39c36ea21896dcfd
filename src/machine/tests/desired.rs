//! The guard on desired states, their order, and confirmation by what the device shows.

use super::script::*;

#[test]
fn a_a_sends_once_and_a_b_a_sends_three_times() {
    for (levels, deliveries) in [(&[1, 1][..], 1), (&[1, 2, 1], 3)] {
        let mut rig = Rig::new();
        for (number, level) in levels.iter().enumerate() {
            rig.want(&number.to_string(), json!({"level": level}));
            rig.show(json!({"level": level}));
        }
        assert_eq!(rig.deliveries().len(), deliveries);
        assert!(
            rig.store.all().all(|it| matches!(it.status.state, State::Succeeded | State::AlreadySatisfied))
        );
    }
}

#[test]
fn a_desired_state_joins_its_twin_only_if_nothing_comes_after_it() {
    for (between, disposition) in [
        (None, Disposition::SameIntent),
        (Some("set"), Disposition::New),
        (Some("act"), Disposition::New),
        (Some("scene"), Disposition::New),
    ] {
        let mut rig = Rig::new();
        rig.want("a", json!({"level": 1}));
        if let Some(type_name) = between {
            rig.send(Spec { params: object(json!({"level": 2})), ..rig.spec("b", type_name) });
        }
        assert_eq!(rig.want("c", json!({"level": 1})), disposition, "{between:?}");
    }
}

#[test]
fn a_desired_state_does_not_join_a_twin_that_a_started_one_will_undo() {
    let mut rig = Rig::new();
    rig.send(Spec { start_time: Some(rig.later(1000)), ..rig.wish("timer", json!({"level": 2})) });
    rig.want("a", json!({"level": 1}));
    rig.advance(2000);
    assert_eq!(rig.want("b", json!({"level": 1})), Disposition::New);
    assert_eq!(rig.state("timer"), State::Superseded);
}

#[test]
fn a_desired_state_joins_its_twin_again_once_all_that_came_after_it_are_cancelled() {
    let mut rig = Rig::unserved(Views::Cached);
    rig.submit("front", "act");
    rig.submit("hidden", "act");
    rig.want("a", json!({"level": 1}));
    rig.submit("after", "act");
    rig.feed(cancellation("after")).unwrap();
    assert_eq!(rig.want("b", json!({"level": 1})), Disposition::SameIntent);
}

#[test]
fn only_fresh_certain_state_skips_a_command() {
    type Setup = fn(&mut Rig);
    let rows: [(&str, Setup, State); 7] = [
        ("fresh", |_| {}, State::AlreadySatisfied),
        ("old", |rig| rig.advance(60_001), State::Dispatched),
        (
            "cached",
            |rig| rig.update(DeviceUpdate { cached: true, ..rig.reading(json!({"fade": 2})) }),
            State::Dispatched,
        ),
        ("another fade", |rig| rig.show(json!({"fade": 3})), State::Dispatched),
        ("presence unknown", |rig| rig.update(presence(Presence::Unknown)), State::Dispatched),
        (
            "read before an action",
            |rig| {
                rig.submit("toggle", "once");
                rig.succeed("toggle");
            },
            State::Dispatched,
        ),
        (
            "an action in doubt",
            |rig| {
                rig.submit("toggle", "once");
                rig.report("toggle", ReportStatus::Unknown);
                rig.show(json!({"level": 1, "fade": 2}));
            },
            State::Dispatched,
        ),
    ];
    for (name, setup, state) in rows {
        let mut rig = Rig::new();
        rig.show(json!({"level": 1, "fade": 2}));
        setup(&mut rig);
        rig.want("a", json!({"level": 1, "fade": 2}));
        assert_eq!(rig.state("a"), state, "{name}");
    }
}

#[test]
fn only_the_wanted_state_read_after_the_send_confirms_it() {
    for (shown, cached, is_after, state) in [
        (f64::from(0.1_f32), false, true, State::Succeeded),
        (0.2, false, true, State::Executing),
        (0.1, true, true, State::Executing),
        (0.1, false, false, State::Executing),
    ] {
        let mut rig = Rig::new();
        rig.want("a", json!({"level": 0.1}));
        rig.tell(rig.hand_off("a"));
        let reading = rig.reading(json!({"level": shown}));
        let after_fence = if is_after { reading.after_fence } else { Fence(0) };
        rig.update(DeviceUpdate { cached, after_fence, ..reading });
        assert_eq!(rig.state("a"), state, "{shown} {cached} {is_after}");
    }
}

#[test]
fn state_settles_an_unknown_only_before_the_next_command() {
    for (has_next, state) in [(false, State::Succeeded), (true, State::Unknown)] {
        let mut rig = Rig::new();
        rig.offer(rig.wish("a", json!({"level": 1})), ttl(1)).unwrap();
        rig.report("a", ReportStatus::Unknown);
        if has_next {
            rig.want("b", json!({"level": 1}));
        }
        rig.show(json!({"level": 1}));
        assert_eq!(rig.state("a"), state);
    }
}

#[test]
fn a_newer_state_supersedes_only_a_waiting_one_of_its_type_whose_keys_it_covers() {
    for (type_name, params, delay, state) in [
        ("set", json!({"on": 2, "level": 2}), 0, State::Superseded),
        ("set", json!({"on": 2, "level": 2, "hue": 2}), 0, State::Superseded),
        ("set", json!({"level": 2, "hue": 2}), 0, State::Created),
        ("scene", json!({"on": 2, "level": 2}), 0, State::Created),
        ("set", json!({"on": 2, "level": 2}), 1000, State::Created),
    ] {
        let mut rig = Rig::new();
        rig.want("out", json!({"on": 0, "level": 0}));
        rig.want("old", json!({"on": 1, "level": 1}));
        rig.send(Spec {
            params: object(params),
            start_time: Some(rig.later(delay)),
            ..rig.spec("new", type_name)
        });
        assert_eq!((rig.state("out"), rig.outcome("old")), (State::Dispatched, (state, Effect::None)));
    }
}

#[test]
fn overlapping_states_never_overtake_each_other() {
    for type_name in ["set", "scene"] {
        let mut rig = Rig::with("act");
        rig.want("old", json!({"on": 1, "level": 1}));
        rig.send(Spec { params: object(json!({"level": 2})), priority: 9, ..rig.spec("new", type_name) });
        rig.succeed("a");
        assert_eq!(rig.deliveries(), ["a", "old"]);
        rig.succeed("old");
        assert_eq!(rig.deliveries(), ["a", "old", "new"]);
    }
}

#[test]
fn a_state_that_waits_for_another_lane_keeps_its_place_in_its_own() {
    let mut rig = Rig::new();
    rig.send(Spec { params: object(json!({"level": 1})), ..rig.spec("scene", "scene") });
    rig.want("state", json!({"level": 2}));
    rig.submit("action", "act");
    rig.succeed("scene");
    assert_eq!(rig.deliveries(), ["scene", "state"]);
}

#[test]
fn a_version_lower_than_one_already_seen_is_superseded() {
    for (version, state) in [(4, State::Superseded), (5, State::Dispatched), (0, State::Dispatched)] {
        let mut rig = Rig::new();
        rig.send(Spec { version: 5, ..rig.wish("a", json!({"level": 1})) });
        rig.succeed("a");
        rig.send(Spec { version, ..rig.wish("b", json!({"level": 2})) });
        assert_eq!(rig.state("b"), state);
    }
}

#[test]
fn a_version_is_checked_again_at_its_start_time_whichever_input_comes_first() {
    for input in [Input::Deadline(id("timer")), Input::Look(id("timer"))] {
        let mut rig = Rig::new();
        rig.send(Spec {
            version: 5,
            start_time: Some(rig.later(1000)),
            ..rig.wish("timer", json!({"level": 1}))
        });
        rig.send(Spec { version: 6, ..rig.wish("b", json!({"level": 2})) });
        rig.now = rig.later(1000);
        rig.feed(input).unwrap();
        assert_eq!(rig.reason("timer"), reason::STALE_VERSION);
    }
}
