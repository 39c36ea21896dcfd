use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::*;
use crate::{
    adapters::mqtt::broker::Message,
    model::{Effect, Timestamp},
    worker::{Cause, Setback},
};

fn hear(end: &str, payload: impl ToString, retained: bool) -> Option<Result<Up, String>> {
    let (topic, payload) = (format!("actonce/d/{end}"), payload.to_string().into());
    read(&Message { topic, payload, retained, correlation: None, heard: Instant::now() }).map(|(_, up)| up)
}

#[test]
fn a_deadline_falls_no_later_on_a_slow_clock_however_old_the_hello() {
    let hello = json!({"op": "hello", "version": 1, "journal": "j", "boot": "b", "clock": 7000});
    let Some(Ok(Up::Hello(greeting, _))) = hear("up", hello, false) else { panic!() };
    for (age, left, start_before) in
        [(0, 0, 7000), (0, 5000, 11_900), (1000, 0, 7980), (95_000, 5000, 105_000)]
    {
        let deadline =
            greeting.deadline(greeting.heard + Duration::from_millis(age), Duration::from_millis(left));
        assert!((start_before - 1..=start_before).contains(&deadline.start_before), "{age} {left}");
    }
}

#[test]
fn a_bad_message_is_named_and_one_from_a_later_version_is_passed_over() {
    let report = json!({"op": "report", "id": "a", "fence": 1, "status": "succeeded"});
    for (end, payload, retained, cause) in [
        ("up", report.to_string(), true, "retained"),
        ("up", report.to_string().replace("succeeded", "done"), false, "done"),
        ("up", report.to_string().replace("\"a\"", "\"\""), false, "command_id"),
        ("up", report.to_string().replace('1', "1.5e3"), false, "u64"),
        ("up", json!({"op": "hello", "version": 2}).to_string(), false, "version"),
        ("up", json!({"op": "hello", "version": 1, "journal": "j", "boot": "b"}).to_string(), false, "clock"),
        ("status", "ON".into(), false, "online or offline"),
    ] {
        let Some(Err(said)) = hear(end, &payload, retained) else { panic!("{payload}") };
        assert!(said.contains(cause), "{said}");
    }
    assert!(hear("up", json!({"op": "telemetry"}), false).is_none());
    assert!(hear("status", "", true).is_none());
}

#[test]
fn an_outcome_is_not_lost_for_an_odd_detail() {
    let report = json!({
        "op": "report", "id": "a", "fence": 1, "status": "failed",
        "error_code": 17, "reason": "JAMMED", "message": null, "effect": "some", "time": 2, "progress": "half",
    });
    let Some(Ok(Up::Report(report))) = hear("up", report, false) else { panic!() };
    let cause = Cause::new("JAMMED", "").error_code("17").replied().device_time(Timestamp(2000));
    assert_eq!(report.outcome(), Some(Err(Setback::Failed { cause, effect: Effect::Possible })));
}

#[test]
fn a_device_id_cannot_leave_its_level_of_the_topic() {
    for id in ["a/b", "+", "#"] {
        assert!(Gateway::check(&[id.parse().unwrap()]).is_err(), "{id}");
    }
}
