//! The console over plain HTTP, and the tests in `tests/browser`, which drive it in Chromium.

use reqwest::Method;
use serde_json::json;

use crate::harness::*;

async fn get(holder: &Holder, path: &str) -> Answer {
    Answer::to(holder.request(Method::GET, path)).await
}

async fn post(holder: &Holder, path: &str, form: &str) -> Answer {
    Answer::to(holder.request(Method::POST, path).body(form.to_owned())).await
}

async fn until_shown(holder: &Holder, path: &str, text: &str) {
    until(&format!("{path} to show {text}"), async || get(holder, path).await.text.contains(text)).await;
}

/// Chromium's tests need a network namespace.
#[cfg(target_os = "linux")]
fn in_chromium(file: &str) {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut node = program(format!("{root}/scripts/offline"), &["node", "--test-reporter=spec", file]);
    let ran = node.current_dir(root).env("ACTONCE_BINARY", env!("CARGO_BIN_EXE_actonce")).output().unwrap();
    let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ran.status.success(), "{stdout}\n{stderr}\nscripts/test installs what is missing.");
}

#[cfg(target_os = "linux")]
#[test]
fn the_browser_module_acts_once_for_a_press_in_chromium() {
    in_chromium("tests/browser/module.test.js");
}

#[cfg(target_os = "linux")]
#[test]
fn an_operator_can_use_the_console_in_chromium() {
    in_chromium("tests/browser/console.test.js");
}

#[tokio::test]
async fn the_overview_counts_each_command_once_across_replicas() {
    let (database, first) = start(CATALOG).await;
    let second = Server::start(&database.url()).await;
    let _worker = ExecWorker::start(&first, "w1", &["door-1"]).await;
    for (server, id) in [(&first, "a"), (&second, "b"), (&second, "a"), (&second, "c")] {
        server.submit(spec(id, "door-1", "door.unlock")).await.unwrap();
        server.wait_for(id, pb::State::Succeeded).await;
    }
    second.submit(spec("waits", "lamp-1", "meter.read")).await.unwrap();
    let viewer = Holder::nobody(&first);
    for (path, window) in [("/", "10 min"), ("/?window=12+h", "12 h")] {
        until_shown(&viewer, path, &format!("· 4 in {window}")).await;
        until_shown(&viewer, path, ">3 succeeded<").await;
    }
    until_shown(&viewer, "/", "Waiting</span><b>1</b>").await;
}

#[tokio::test]
async fn a_flood_of_waiting_commands_does_not_hide_the_latest_outcome() {
    let (_database, server) = start(CATALOG).await;
    server.submit(spec("the-latest", "door-1", "door.unlock")).await.unwrap();
    let viewer = Holder::nobody(&server);
    post(&viewer, "/cancel", "id=the-latest").await;
    let commands = (0..1000).map(|number| spec(&format!("waits-{number}"), "door-1", "door.unlock"));
    let request = pb::SubmitCommandsRequest { commands: commands.collect(), wait: None };
    server.commands().submit_commands(request).await.unwrap();
    assert_eq!(get(&viewer, "/").await.text.matches("?id=the-latest").count(), 1);
}

#[tokio::test]
async fn paging_through_devices_by_presence_and_label_lists_each_once() {
    let label = |number: u32| format!("devices.d{number:03}.labels.even = '{}'\n", number.is_multiple_of(2));
    let (_database, server) = start(&(0..400).map(label).collect::<String>()).await;
    let served: Vec<_> = (0..400).step_by(3).map(|number| format!("d{number:03}")).collect();
    let _worker =
        ScriptedWorker::attach(&server, "w1", &Vec::from_iter(served.iter().map(String::as_str))).await;
    let viewer = Holder::nobody(&server);
    until_shown(&viewer, "/devices", "<b>134</b>").await;

    let (mut listed, first) = (Vec::<String>::new(), "/devices?presence=unknown&label=even%3Dtrue");
    loop {
        let page =
            get(&viewer, &format!("{first}&after={}", listed.last().map_or("", String::as_str))).await.text;
        listed.extend(page.split("device?id=").skip(1).map(|rest| rest[..4].to_owned()));
        if !page.contains("Next page") || listed.is_empty() {
            break;
        }
    }
    let wanted = (0..400).filter(|number| number % 2 == 0 && number % 3 != 0);
    assert_eq!(listed, Vec::from_iter(wanted.map(|number| format!("d{number:03}"))));
}

#[tokio::test]
async fn the_export_has_every_match_and_no_formula() {
    let (_database, server) = start(CATALOG).await;
    for batch in 0..2 {
        let commands = (0..600).map(|number| spec(&format!("={batch}+{number},\""), "door-1", "door.unlock"));
        let request = pb::SubmitCommandsRequest { commands: commands.collect(), wait: None };
        server.commands().submit_commands(request).await.unwrap();
    }
    server.submit(spec("other", "lamp-1", "meter.read")).await.unwrap();
    let text = get(&Holder::nobody(&server), "/commands.csv?device=door-1").await.text;
    let ids: Vec<_> =
        csv::Reader::from_reader(text.as_bytes()).records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert_eq!((ids.len(), ids[0].as_str(), ids[1199].as_str()), (1200, "'=1+599,\"", "'=0+0,\""));
}

#[tokio::test]
async fn a_ruling_on_evidence_that_has_changed_is_refused_and_the_rest_are_recorded() {
    let (_database, server) = start(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.end_with("exit 1");
    let mut form = "ruling=acted&note=seen".to_owned();
    for (id, steps_behind) in [("fresh", 0), ("stale", 1)] {
        server.submit(spec(id, "door-1", "door.unlock")).await.unwrap();
        form +=
            &format!("&command={}:{id}", server.wait_for(id, pb::State::Unknown).await.step - steps_behind);
    }
    let answer = post(&Holder::nobody(&server), "/rule", &form).await;
    assert!(
        answer.status == 409 && answer.text.starts_with("1 of 2 rulings are recorded. stale is"),
        "{answer:?}"
    );
    assert_eq!(server.get("fresh").await.unwrap().state(), pb::State::Succeeded);
    assert_eq!(server.get("stale").await.unwrap().state(), pb::State::Unknown);
}

#[tokio::test]
async fn a_type_shows_what_each_revision_changed() {
    let kind = |timeout| format!("types.t = {{ side_effect = 'action', ack_timeout = '{timeout}' }}");
    let (_database, server) = start(&kind("6s")).await;
    for timeout in ["7s", "7s", "8s"] {
        server.apply(&kind(timeout)).await;
    }
    let page = get(&Holder::nobody(&server), "/type?name=t").await.text;
    let changes: Vec<_> = page.split("<code>ack_timeout: ").skip(1).map(|rest| &rest[..11]).collect();
    assert_eq!(changes, ["7s -&gt; 8s", "6s -&gt; 7s"]);
}

#[tokio::test]
async fn a_remote_controls_token_reaches_its_device_alone_and_cannot_sign_in() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let remote = admin.holding(&post(&admin, "/remote-token?device=door-1", "").await.text);
    remote.submit("a", "door-1", "door.unlock").await.ok();
    assert_ne!(remote.submit("b", "lamp-1", "meter.read").await.status, 200);
    assert_eq!(remote.call("FleetService/Pause", json!({ "scope": { "fleet": true } })).await.status, 403);
    assert_eq!(post(&remote, "/login", &format!("token={}", remote.secret())).await.status, 403);
}
