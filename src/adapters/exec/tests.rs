//! Real programs under the real worker.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};

use super::{Exec, Program};
use crate::{
    model::DeviceId,
    wire::{pb::instruction::Instruction, time::duration_to_wire},
    worker::tests::rig::*,
};

fn shell(folder: &Path, script: &str) -> Program {
    Program::new("sh", vec!["-c".into(), format!("cd \"$0\"; {script}").into(), folder.into()]).unwrap()
}

async fn start(script: &str, probe: Option<&str>) -> (Rig, Peer) {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let exec =
        Exec { program: shell(folder.path(), script), probe: probe.map(|probe| shell(folder.path(), probe)) };
    let mut rig = Rig::start_in(folder, exec);
    let peer = rig.attach().await;
    (rig, peer)
}

/// A program whose child holds a named pipe open, so that the pipe's end shows that both are gone.
const LINGERS: &str = "(echo; exec sleep 600) > alive & wait";

async fn started(rig: &Rig, peer: &Peer, delivery: pb::Delivery) -> pipe::Receiver {
    mkfifoat(CWD, rig.path("alive"), Mode::RWXU).unwrap();
    let mut alive = pipe::OpenOptions::new().open_receiver(rig.path("alive")).unwrap();
    let keeps_it_open = pipe::OpenOptions::new().open_sender(rig.path("alive")).unwrap();
    peer.tell([Deliver(delivery)]);
    timeout(PATIENCE, alive.read_u8()).await.unwrap().unwrap();
    drop(keeps_it_open);
    alive
}

async fn gone(mut alive: pipe::Receiver) {
    assert_eq!(timeout(PATIENCE, alive.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn the_exit_is_the_outcome() {
    for (script, status, printed, message) in [
        (r#"echo '{"open": true}'"#, Success, json!({ "open": true }), ""),
        ("echo open", Success, json!("open"), ""),
        (r"printf 'a\000\377'", Success, json!("a\\0\u{fffd}"), ""),
        ("true", Success, json!(null), ""),
        ("echo wrong pin >&2; exit 64", Rejected, json!(null), "wrong pin"),
        ("echo jammed; exit 65", Failed, json!(null), "jammed"),
        ("exit 75", NotSent, json!(null), "did not send"),
        ("exit 1", Unknown, json!(null), "exited with 1"),
        ("kill -9 $$", Unknown, json!(null), "signal 9"),
    ] {
        let (_rig, mut peer) = start(script, None).await;
        let report = peer.ask(Deliver(peer.delivery("a", 1))).await;
        assert_eq!((report.status(), result(&report)), (status, printed), "{script}");
        assert!(report.message.contains(message), "{script}: {}", report.message);
    }
}

#[tokio::test]
async fn the_program_gets_the_command_as_data() {
    let script = r#"cat; cat "$ACTONCE_PAYLOAD_FILE"; echo "$ACTONCE_PAYLOAD_FILE" > payload-path
        echo "|$ACTONCE_COMMAND_ID|$ACTONCE_DEVICE_ID|$ACTONCE_TYPE|$ACTONCE_CORRELATION_ID|$TRACEPARENT""#;
    let (rig, mut peer) = start(script, None).await;
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let delivery = pb::Delivery {
        params: wire_object(json!({ "seconds": 5 })),
        payload: "bytes".into(),
        traceparent: traceparent.into(),
        ..peer.delivery("$(a); b", 1)
    };
    let expected = format!("{{\"seconds\":5}}\nbytes|$(a); b|door|door.unlock|visit-1|{traceparent}");
    assert_eq!(result(&peer.ask(Deliver(delivery)).await), expected);
    assert!(!Path::new(fs::read_to_string(rig.path("payload-path")).unwrap().trim()).exists());
}

#[test]
fn the_token_is_kept_from_programs() {
    let command = shell(Path::new("."), "").command(&DeviceId::trusted("door"));
    assert!(command.as_std().get_envs().any(|(name, value)| name == "ACTONCE_TOKEN" && value.is_none()));
}

#[tokio::test]
async fn floods_of_output_and_unread_input_block_nothing() {
    let (_rig, mut peer) = start("yes | head -c 5000000; yes | head -c 5000000 >&2", None).await;
    let params = wire_object(json!({ "text": "x".repeat(200_000) }));
    let report = peer.ask(Deliver(pb::Delivery { params, ..peer.delivery("a", 1) })).await;
    assert_eq!(report.status(), Success);
    assert!(result(&report).get("actonce_cut").is_some());
}

#[tokio::test]
async fn a_child_that_keeps_the_pipe_open_neither_delays_the_outcome_nor_is_killed() {
    let script = "(while [ -e journal ] && [ ! -e go ]; do sleep 0.02; done; touch lived) & echo done";
    let (rig, mut peer) = start(script, None).await;
    for (command, fence) in [("a", 1), ("b", 2)] {
        assert_eq!(result(&peer.ask(Deliver(peer.delivery(command, fence))).await), "done");
    }
    fs::write(rig.path("go"), "").unwrap();
    let lived = async {
        while !rig.path("lived").exists() {
            tokio::task::yield_now().await;
        }
    };
    timeout(PATIENCE, lived).await.unwrap();
}

#[tokio::test]
async fn a_timeout_kills_the_whole_group_and_is_unknown() {
    let (rig, mut peer) = start(&format!("trap '' TERM; {LINGERS}"), None).await;
    let execution_timeout = Some(duration_to_wire(Duration::from_secs(30)));
    let alive = started(&rig, &peer, pb::Delivery { execution_timeout, ..peer.delivery("a", 1) }).await;
    tokio::time::pause();
    let report = peer.outcome().await;
    tokio::time::resume();
    assert_eq!((report.status(), report.reason.as_str()), (Unknown, "EXECUTION_TIMEOUT"));
    gone(alive).await;
}

#[tokio::test]
async fn a_cancel_sends_sigterm_and_the_exit_still_decides() {
    let (rig, mut peer) = start(&format!("trap 'exit 65' TERM; {LINGERS}"), None).await;
    let alive = started(&rig, &peer, peer.delivery("a", 1)).await;
    assert_eq!(peer.ask(Cancel(peer.attempt("a", 1))).await.status(), Failed);
    gone(alive).await;
}

#[tokio::test]
async fn programs_do_not_outlive_the_worker() {
    let (rig, peer) = start(LINGERS, None).await;
    let alive = started(&rig, &peer, peer.delivery("a", 1)).await;
    let _folder = rig.crash().await;
    gone(alive).await;
}

#[tokio::test]
async fn a_program_that_cannot_run_is_refused_at_the_start_or_not_sent_later() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("unlock.sh");
    let refusal = || Program::new(&path, Vec::new()).err().map(|error| error.to_string()).unwrap_or_default();
    assert!(refusal().contains("was not found"));
    for (text, mode, advice) in [
        ("#!/bin/sh\n", 0o644, "chmod +x"),
        ("#!/bin/sh\r\n", 0o755, "line endings"),
        ("\u{feff}#!/bin/sh\n", 0o755, "byte order mark"),
    ] {
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        assert!(refusal().contains(advice), "{advice}");
    }
    fs::write(&path, "#!/bin/sh\n").unwrap();
    let mut rig = Rig::start(Exec { program: Program::new(&path, Vec::new()).unwrap(), probe: None });
    fs::remove_file(&path).unwrap();
    let mut peer = rig.attach().await;
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), NotSent);
}

#[tokio::test]
async fn the_probe_is_read_on_request_and_after_each_command() {
    let script = r#"echo '{"presence": "online", "state": {"open": true}}' > door"#;
    let (rig, mut peer) = start(script, Some(r#"cat "$ACTONCE_DEVICE_ID""#)).await;
    rig.devices.serve(&DeviceId::trusted("door"));
    peer.update().await;
    for (printed, presence) in [
        (r#"{"presence": "offline"}"#, pb::Presence::Offline),
        (r#"{"presence": "online", "cashed": true}"#, pb::Presence::Unknown),
    ] {
        fs::write(rig.path("door"), printed).unwrap();
        peer.tell([Instruction::Probe(pb::Probe { device_id: "door".into() })]);
        while peer.update().await.presence() != presence {}
    }
    peer.ask(Deliver(peer.delivery("a", 7))).await;
    let update = loop {
        let update = peer.update().await;
        if update.state.is_some() {
            break update;
        }
    };
    assert_eq!((update.presence(), update.after_fence), (pb::Presence::Online, 7));
    assert_eq!(update.state, wire_object(json!({ "open": true })));
}
