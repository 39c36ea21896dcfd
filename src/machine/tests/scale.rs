//! Long queues and many unknowns stay out of the view.

use super::script::*;

fn many(rig: &Rig, count: usize, type_name: &str) -> Vec<Input> {
    (0..count).map(|number| submission(rig.spec(&number.to_string(), type_name), ttl(HOUR))).collect()
}

#[test]
fn a_queue_longer_than_the_view_goes_out_in_order() {
    let mut rig = Rig::new();
    rig.batch(&many(&rig, 100, "act"));
    let order: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    order.iter().for_each(|command| rig.succeed(command));
    assert_eq!(rig.deliveries(), order);
}

#[test]
fn a_full_queue_refuses_more_stays_out_of_the_view_and_expires() {
    let mut rig = Rig::unserved(Views::Cached);
    assert!(rig.batch(&many(&rig, limits::WAITING_PER_DEVICE, "act")).iter().all(Result::is_ok));
    assert_eq!(rig.offer(rig.spec("more", "act"), ttl(HOUR)), Err("DEVICE_QUEUE_FULL".into()));
    assert_eq!(rig.store.count(Shelf::Active), 0);
    rig.advance(HOUR);
    assert!(rig.store.all().all(|it| it.status.state == State::Expired));
}

#[test]
fn a_batch_of_desired_states_leaves_the_newest_for_each_key() {
    let mut rig = Rig::unserved(Views::Cached);
    let wish = |number: usize| rig.wish(&number.to_string(), json!({(number % 5000).to_string(): number}));
    let inputs: Vec<_> = (0..10_000).map(|number| submission(wish(number), ttl(HOUR))).collect();
    rig.batch(&inputs);
    for number in 0..10_000 {
        let state = if number < 5000 { State::Superseded } else { State::Created };
        assert_eq!(rig.state(&number.to_string()), state);
    }
}

#[test]
fn old_unknowns_leave_the_view_and_are_still_asked_about() {
    let mut rig = Rig::new();
    rig.batch(&many(&rig, 100, "once"));
    (0..100).for_each(|number| rig.report(&number.to_string(), ReportStatus::Unknown));
    rig.advance(HOUR);
    assert_eq!((rig.store.count(Shelf::Active), rig.store.count(Shelf::Dormant)), (32, 68));
    rig.sent.clear();
    rig.advance(HOUR);
    assert_eq!(rig.queries(), 100);
    rig.succeed("0");
    assert_eq!(rig.state("0"), State::Succeeded);
    rig.outlets.clear();
    assert!(rig.feed(Input::Remove).is_ok(), "an unknown is not a live command");
}
