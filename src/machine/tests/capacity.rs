//! A worker's slots and start interval, and whose turn it is.

use super::script::*;

/// Devices named `0`, `1` and so on, on one worker.
fn fleet(devices: usize, capacity: u32, interval: u64) -> Rig {
    let mut rig = Rig::unserved(Views::Cached);
    rig.connect("worker", "journal", capacity, interval);
    for device in 0..devices {
        rig.at(&device.to_string()).update(presence(Presence::Online));
    }
    rig
}

#[test]
fn devices_take_turns_at_a_full_worker() {
    let mut rig = fleet(3, 1, 0);
    for command in ["0a", "0b", "0c", "1a", "1b", "2a"] {
        rig.at(&command[..1]).submit(command, "act");
    }
    let order = ["0a", "1a", "2a", "0b", "1b", "0c"];
    for (place, command) in order.iter().enumerate() {
        assert_eq!(rig.deliveries(), order[..=place]);
        rig.at(&command[..1]).succeed(command);
    }
}

#[test]
fn a_devices_lanes_get_its_turns_by_priority_and_then_arrival() {
    let mut rig = fleet(1, 1, 0);
    for (command, type_name) in [("a", "act"), ("stop", "stop"), ("b", "act")] {
        rig.submit(command, type_name);
    }
    rig.succeed("a");
    assert_eq!(rig.deliveries(), ["a", "stop"]);
}

#[test]
fn waiting_for_a_slot_costs_no_deadline_but_the_expiry() {
    let mut rig = fleet(3, 1, 0);
    rig.at("0").submit("a", "act");
    rig.report("a", ReportStatus::Executing);
    let brief = rig.at("1").spec("brief", "act");
    rig.offer(brief, ttl(ACK)).unwrap();
    rig.at("2").submit("patient", "act");
    rig.advance(4 * ACK);
    assert_eq!(rig.reason("patient"), reason::WAITING_FOR_CAPACITY);
    rig.at("0").succeed("a");
    assert_eq!(
        (rig.outcome("brief"), rig.deliveries()),
        ((State::Expired, Effect::None), vec!["a", "patient"])
    );
    assert_eq!(rig.attempts_sent().last().unwrap().2, rig.later(ACK));
}

#[test]
fn deliveries_are_a_start_interval_apart() {
    let mut rig = fleet(3, 100, 200);
    for device in ["0", "1", "2"] {
        rig.at(device).submit(device, "act");
    }
    for (millis, deliveries) in [(199, 1), (1, 2), (199, 2), (1, 3)] {
        rig.advance(millis);
        assert_eq!(rig.deliveries(), ["0", "1", "2"][..deliveries]);
    }
}

#[test]
fn silent_devices_never_take_the_slots_of_one_that_answers() {
    let mut rig = fleet(21, 8, 0);
    rig.at("20").submit("first", "once");
    rig.succeed("first");
    for number in 0..200 {
        let spec = rig.at(&(number % 20).to_string()).spec(&number.to_string(), "once");
        rig.offer(spec, ttl(HOUR)).unwrap();
    }
    for round in 0..10 {
        let command = format!("healthy {round}");
        rig.at("20").submit(&command, "once");
        assert_eq!(rig.state(&command), State::Dispatched);
        rig.succeed(&command);
        rig.advance(ACK);
    }
    assert_eq!(rig.store.all().filter(|it| it.status.state.is_out()).count(), 4);
}

#[test]
fn an_answer_about_an_old_unknown_does_not_make_a_device_silent() {
    let mut rig = fleet(2, 2, 0);
    for device in ["0", "1"] {
        rig.at(device).submit(device, "once");
    }
    rig.advance(ACK);
    rig.at("0").submit("answered", "once");
    rig.succeed("answered");
    rig.report("0", ReportStatus::Unknown);
    rig.at("1").submit("stuck", "once");
    rig.at("0").submit("next", "once");
    assert_eq!(rig.state("next"), State::Dispatched);
}
