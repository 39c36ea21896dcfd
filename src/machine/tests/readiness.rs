//! Presence, probes, waking, and the state that a type requires.

use super::script::*;

fn sleeping() -> Rig {
    let mut rig = Rig::new();
    rig.declare_wake();
    rig.update(asleep());
    rig
}

fn probes(rig: &Rig) -> usize {
    rig.count(|it| matches!(it, Instruction::Probe(_)))
}

#[test]
fn presence_holds_a_command_back_only_as_its_type_and_device_ask() {
    for (update, type_name, wakes, reason, probed) in [
        (presence(Presence::Offline), "act", false, reason::DEVICE_OFFLINE, false),
        (asleep(), "act", false, reason::DEVICE_ASLEEP, false),
        (presence(Presence::Unknown), "act", false, reason::DISPATCHED, false),
        (presence(Presence::Unknown), "careful", false, reason::PRESENCE_UNKNOWN, true),
        (presence(Presence::Unknown), "act", true, reason::PRESENCE_UNKNOWN, true),
        (
            DeviceUpdate { delayed: true, ..presence(Presence::Online) },
            "careful",
            false,
            reason::DISPATCHED,
            false,
        ),
    ] {
        let mut rig = Rig::new();
        if wakes {
            rig.declare_wake();
        }
        rig.update(update);
        rig.submit("a", type_name);
        assert_eq!((&*rig.reason("a"), probes(&rig) > 0), (reason, probed));
        rig.update(presence(Presence::Online));
        assert_eq!(rig.deliveries(), ["a"]);
    }
}

#[test]
fn a_lost_workers_word_that_a_device_is_offline_goes_with_it() {
    let mut rig = Rig::new();
    rig.update(presence(Presence::Offline));
    rig.connect("other", "its own", 1, 0);
    rig.update(presence(Presence::Unknown));
    rig.submit("a", "act");
    assert_eq!(rig.reason("a"), reason::DEVICE_OFFLINE);
    rig.outlets.pop_first();
    assert_eq!(rig.reason("a"), reason::DISPATCHED);
}

#[test]
fn ten_waiting_commands_cause_one_wake_and_then_go_in_order() {
    let mut rig = sleeping();
    let commands: Vec<_> = (0..10).map(|number| number.to_string()).collect();
    for command in &commands {
        rig.submit(command, "act");
        rig.advance(100);
    }
    assert_eq!(rig.deliveries(), ["wake"]);
    rig.update(presence(Presence::Online));
    commands.iter().for_each(|command| rig.succeed(command));
    assert_eq!(rig.deliveries()[1..], commands);
}

fn wakes(rig: &Rig) -> usize {
    rig.store.all().filter(|it| &*it.spec.type_name == "wake").count()
}

#[test]
fn a_device_that_never_gets_ready_is_woken_once_and_sent_nothing_else() {
    let mut rig = sleeping();
    for command in ["a", "b", "c"] {
        rig.submit(command, "act");
        rig.advance(EXPIRY / 3);
    }
    rig.advance(HOUR);
    assert_eq!(["a", "b", "c"].map(|it| rig.outcome(it)), [(State::Expired, Effect::None); 3]);
    assert!(wakes(&rig) == 1 && rig.deliveries().iter().all(|it| *it == "wake"));
}

#[test]
fn a_wake_for_a_command_that_was_withdrawn_does_not_stand_for_later_ones() {
    let mut rig = sleeping();
    rig.offer(rig.spec("a", "act"), ttl(10 * HOUR)).unwrap();
    rig.feed(cancellation("a")).unwrap();
    rig.advance(HOUR);
    rig.submit("b", "act");
    assert_eq!(wakes(&rig), 2);
}

#[test]
fn a_device_that_dozes_off_again_gets_no_second_wake_while_the_first_is_live() {
    let mut rig = sleeping();
    rig.submit("a", "act");
    rig.submit("b", "act");
    rig.update(presence(Presence::Online));
    rig.update(asleep());
    rig.succeed("a");
    assert_eq!(wakes(&rig), 1);
}

#[test]
fn a_wake_that_never_went_out_is_made_again() {
    let mut rig = sleeping();
    rig.outlets.values_mut().for_each(|outlet| outlet.draining = true);
    rig.offer(rig.spec("a", "act"), ttl(HOUR)).unwrap();
    rig.advance(EXPIRY);
    rig.outlets.values_mut().for_each(|outlet| outlet.draining = false);
    rig.advance(1);
    assert_eq!(rig.deliveries(), ["wake"]);
}

#[test]
fn a_wake_does_not_wait_for_the_desired_state_that_waits_for_it() {
    let mut rig = sleeping();
    rig.send(Spec { payload: "on".into(), ..rig.spec("a", "set") });
    assert_eq!((rig.deliveries(), probes(&rig)), (vec!["wake"], 1));
}

#[test]
fn nothing_is_sent_unless_fresh_state_shows_what_the_type_requires() {
    for (valve, cached, age, state) in [
        ("open", false, 0, State::Dispatched),
        ("shut", false, 0, State::Created),
        ("open", true, 0, State::Created),
        ("open", false, 60_001, State::Created),
    ] {
        let mut rig = Rig::new();
        rig.update(DeviceUpdate { cached, ..rig.reading(json!({"valve": valve})) });
        rig.advance(age);
        rig.submit("a", "pump");
        assert_eq!((rig.state("a"), probes(&rig) > 0), (state, state == State::Created));
        rig.show(json!({"valve": "open"}));
        assert_eq!(rig.deliveries(), ["a"]);
    }
}

#[test]
fn required_state_must_be_read_after_the_last_action() {
    for has_shown_state in [true, false] {
        let mut rig = Rig::new();
        if has_shown_state {
            rig.show(json!({"valve": "open"}));
        }
        let slow = rig.reading(json!({"valve": "open"}));
        rig.submit("a", "act");
        rig.succeed("a");
        rig.submit("b", "pump");
        rig.update(slow);
        assert_eq!(rig.reason("b"), reason::WAITING_FOR_STATE);
        rig.show(json!({"valve": "open"}));
        assert_eq!(rig.deliveries(), ["a", "b"]);
    }
}

#[test]
fn required_state_must_be_read_after_a_long_action_in_another_lane() {
    let mut rig = Rig::new();
    rig.submit("closing", "stop");
    rig.submit("a", "act");
    rig.succeed("a");
    rig.show(json!({"valve": "open"}));
    rig.submit("b", "pump");
    rig.succeed("closing");
    assert_eq!(rig.state("b"), State::Created);
    rig.show(json!({"valve": "open"}));
    assert_eq!(rig.state("b"), State::Dispatched);
}

#[test]
fn a_worker_that_started_after_the_last_action_is_believed() {
    let mut rig = Rig::with("act");
    rig.succeed("a");
    rig.show(json!({"valve": "shut"}));
    rig.attach("worker", "journal");
    rig.submit("b", "pump");
    rig.update(DeviceUpdate { after_fence: Fence(0), ..rig.reading(json!({"valve": "open"})) });
    assert_eq!(rig.state("b"), State::Dispatched);
}

#[test]
fn what_a_new_worker_says_unasked_may_date_from_before_the_last_action() {
    let mut rig = Rig::with("act");
    rig.succeed("a");
    rig.show(json!({"valve": "shut"}));
    rig.attach("worker", "journal");
    rig.update(DeviceUpdate { after_fence: Fence(0), ..rig.reading(json!({"valve": "open"})) });
    rig.submit("b", "pump");
    assert_eq!((rig.state("b"), probes(&rig)), (State::Created, 1));
}
