//! `actonce worker check --broker` passes the example device, and names the rule that a flawed one breaks.

use std::env;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{example, relay::Relay, rig::Device};
use crate::{harness::*, worker_check::rules};

#[test]
fn the_example_device_keeps_every_rule() {
    // The check must be able to kill the device, so it launches this very test to be that.
    if env::var_os("ACTONCE_CHECK_ACTIONS").is_some() {
        return example::main().unwrap();
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mosquitto = Mosquitto::start_with(super::BROKER).await;
        let mut check =
            actonce(&["worker", "check", "--json", "--device", "door-1", "--broker", &mosquitto.url()]);
        check.arg("--").arg(env::current_exe().unwrap());
        check.args(["--exact", "native::check::the_example_device_keeps_every_rule"]);
        let output = run(check).await.exits(0);
        assert_eq!((rules(&output, "kept").len(), rules(&output, "skipped")), (25, vec![]), "{output:#?}");
    });
}

#[tokio::test]
async fn a_flawed_device_fails_by_the_rule_that_it_breaks() {
    type Flaw = fn(&mut Value);
    fn set(message: &mut Value, field: &str, old: Option<&str>, new: Value) {
        if let Some(value) = message.get_mut(field).filter(|value| old.is_none_or(|old| *value == old)) {
            *value = new;
        }
    }
    let rows: [(&str, &str, Flaw); 7] = [
        ("deadline", "had long passed", |it| set(it, "start_before", None, json!(u64::MAX))),
        ("fingerprint", "REJECTED", |it| set(it, "fingerprint", None, json!("0"))),
        ("stale-fence", "lower fence", |it| set(it, "lane", None, it["id"].clone())),
        ("acknowledge", "after its ack", |it| set(it, "op", Some("ack"), json!("ignored"))),
        ("overflow", "NOT_SENT", |it| set(it, "status", Some("unknown"), json!("not_sent"))),
        ("other-journal", "NOT_SENT", |it| set(it, "status", Some("unknown"), json!("not_sent"))),
        ("hello", "version", |it| set(it, "version", None, json!(2))),
    ];
    let checks = rows.map(async |(rule, detail, flaw)| {
        let mosquitto = Mosquitto::start_with(super::BROKER).await;
        let relay = Relay::start(mosquitto.url()).await;
        relay.filter(move |message| {
            flaw(message);
            true
        });
        let device = Device::start(mosquitto.url());
        let mut check = actonce(&["worker", "check", "--json", "--device", "door-1", "--actions", "actions"]);
        check
            .args(["--broker", &mosquitto.url(), "--only", "query", "--only", rule])
            .current_dir(&device.folder);
        let output = run(check).await.exits(1).says(detail);
        assert_eq!(output.json()["broken"], json!([rule]), "{output:#?}");
    });
    join_all(checks).await;
}
