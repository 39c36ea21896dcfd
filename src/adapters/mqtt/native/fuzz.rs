use std::time::Duration;

use tokio::time::Instant;

use super::{Up, read};
use crate::{
    adapters::mqtt::broker::Message,
    model::fuzz::{Fuzz, cases},
};

#[test]
fn a_damaged_message_is_refused_or_can_be_used() {
    let messages = [
        r#"{"op":"hello","version":1,"journal":"j","boot":"b","clock":7000,"max_bytes":512,"state":{"on":[1]}}"#,
        r#"{"op":"report","id":"a","fence":1,"status":"failed","error_code":17,"time":2,"result":{"a":[1]}}"#,
    ];
    let (mut fuzz, mut used) = (Fuzz::seeded(), 0);
    for _ in cases(2000) {
        let (sound, heard) = (*fuzz.pick(&messages), Instant::now());
        let (topic, payload) = ("actonce/d/up".into(), fuzz.bytes(sound.as_bytes()).into());
        match read(&Message { topic, payload, retained: false, correlation: None, heard }) {
            Some((_, Ok(Up::Hello(greeting, _)))) => {
                let [now, later] =
                    [0, 5].map(|left| greeting.deadline(heard, Duration::from_secs(left)).start_before);
                assert!(now <= later);
            }
            Some((_, Ok(Up::Report(report)))) => assert_eq!(report.outcome().is_some(), report.is_final()),
            _ => continue,
        }
        used += 1;
    }
    assert!(used > 0);
}
