//! `actonce dev`, as a newcomer meets it.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::json;

use crate::harness::*;

const CATALOG_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/catalog.toml");
const UNLOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/unlock.sh");
const SEND: &[&str] = &["send", "door-1", "door.unlock", "--id", "order-8841"];

fn dev(folder: &Path, options: &[&str]) -> Command {
    let mut command = actonce(&["dev"]);
    command.args(options).arg("--data-dir").arg(folder);
    command
}

/// The process ID of the folder's PostgreSQL, unless it has shut down.
fn postgres_in(folder: &Path) -> Option<Pid> {
    let status = fs::read_to_string(folder.join("actonce-postgres/data/postmaster.pid")).ok()?;
    Pid::from_raw(status.lines().next()?.parse().ok()?)
}

/// The shell that would stop `postgres` if `dev` were killed.
async fn watcher_of(dev: &Server, postgres: Pid) -> Pid {
    let children = run(program("pgrep", &["-P", &dev.id().to_string()])).await.stdout;
    let others: Vec<_> = children
        .lines()
        .filter_map(|id| Pid::from_raw(id.parse().ok()?))
        .filter(|id| *id != postgres)
        .collect();
    assert_eq!(others.len(), 1, "{children}");
    others[0]
}

async fn walk_through(dev: Command, folder: &Path) {
    let mut dev = Server::start_with(dev).await;
    dev.cli(&["apply", CATALOG_FILE]).await.exits(0).says("door.unlock");
    let home = scratch();
    let mut worker =
        dev.command(&["worker", "exec", "--id", "w1", "--journal", "w1.journal", "--device", "door-1"]);
    worker.args(["--", UNLOCK]).current_dir(&home);
    let _worker = Process::spawn(worker);

    dev.cli(SEND).await.exits(0).says("unlocked");
    dev.cli(SEND).await.exits(0).says("duplicate").says("unlocked");
    dev.cli(&["get", "order-8841"]).await.says("created").says("dispatched").says("succeeded").says("w1");

    dev.terminate().await.exits(0);
    assert_eq!(postgres_in(folder), None);
    dev.restart().await;
    dev.cli(SEND).await.exits(0).says("duplicate");
    assert_eq!(
        fs::read_to_string(home.path().join("unlocks.log")).unwrap(),
        "door-1 unlocked by order-8841\n"
    );
}

#[tokio::test]
async fn the_walkthrough_works_in_a_private_folder_with_a_long_odd_path() {
    let home = scratch();
    fs::set_permissions(&home, PermissionsExt::from_mode(0o700)).unwrap();
    let folder = home.path().join("it's a \"long\", $odd path ".repeat(6));
    walk_through(dev(&folder, &[]), &folder).await;
}

#[tokio::test]
async fn the_walkthrough_works_for_an_ordinary_user_with_no_options() {
    const NOBODY: u32 = 65534;
    let home = scratch();
    // The build folder may be out of that user's reach.
    let binary = home.path().join("actonce");
    run(program("cp", &[env!("CARGO_BIN_EXE_actonce"), binary.to_str().unwrap()])).await.exits(0);
    let mut command = program(binary, &["dev"]);
    command.env("HOME", home.path()).env_remove("XDG_DATA_HOME").current_dir(&home);
    if geteuid().is_root() {
        chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    walk_through(command, &home.path().join(".local/share/actonce/dev")).await;
}

#[tokio::test]
async fn data_survives_a_kill_whatever_became_of_postgres() {
    let folder = scratch();
    let mut dev = Server::start_with(dev(folder.path(), &["--no-demo"])).await;
    dev.apply(CATALOG).await;
    for fate in ["stopped-by-its-watcher", "left-running", "killed"] {
        dev.submit(spec(fate, "door-1", "door.unlock")).await.unwrap();
        let postgres = postgres_in(folder.path()).unwrap();
        if fate != "stopped-by-its-watcher" {
            kill_process(watcher_of(&dev, postgres).await, Signal::KILL).unwrap();
        }
        let sql = dev.wait_for_line("SQL: psql '").await;
        dev.kill();
        match fate {
            "killed" => kill_process(postgres, Signal::KILL).unwrap(),
            "left-running" => assert_eq!(postgres_in(folder.path()), Some(postgres)),
            _ => until("PostgreSQL to stop", async || postgres_in(folder.path()).is_none()).await,
        }
        dev.restart().await;
        assert_eq!(dev.get(fate).await.unwrap().state(), pb::State::Created);
        assert_ne!(postgres_in(folder.path()), Some(postgres));
        let old_socket_folder = sql.split(['=', '&']).find(|part| part.starts_with("/tmp/")).unwrap();
        assert!(!Path::new(old_socket_folder).exists(), "{fate}");
    }
}

#[tokio::test]
async fn its_postgres_is_durable_private_and_not_shared_with_a_second_dev() {
    let folder = scratch();
    let mut first = Server::start_with(dev(folder.path(), &["--no-demo"])).await;
    run(dev(folder.path(), &["--listen", "127.0.0.1:0"]))
        .await
        .exits(1)
        .says("Another `actonce dev` is using");

    let url = first.wait_for_line("SQL: psql '").await;
    let sql =
        actonce::postgres::connection::pool(url.trim_end_matches('\''), 1).unwrap().get().await.unwrap();
    for (setting, expected) in [("fsync", "on"), ("synchronous_commit", "on"), ("listen_addresses", "")] {
        assert_eq!(sql.query_one(&format!("SHOW {setting}"), &[]).await.unwrap().get::<_, &str>(0), expected);
    }

    kill_process(postgres_in(folder.path()).unwrap(), Signal::QUIT).unwrap();
    first.exit().await.exits(1).says("PostgreSQL has stopped");
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_a_database_is_made() {
    let (folder, taken) = (scratch(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for (address, advice) in [
        (&*taken.local_addr().unwrap().to_string(), "choose another with --listen"),
        ("0.0.0.0:0", "only on loopback"),
        ("7411", "Write one like"),
        ("127.0.0.1:0", "Correct ACTONCE_POSTGRES_BIN"),
    ] {
        let mut command = dev(folder.path(), &["--listen", address]);
        command.env("ACTONCE_POSTGRES_BIN", folder.path());
        run(command).await.exits(1).says(advice);
        assert!(!folder.path().join("actonce-postgres").exists());
    }
}

#[tokio::test]
async fn the_demo_devices_do_what_the_greeting_says() {
    let folder = scratch();
    let dev = Server::start_with(dev(folder.path(), &[])).await;
    let send = async |device, kind, id, params: serde_json::Value| {
        dev.cli(&["send", device, kind, &params.to_string(), "--id", id, "--json"]).await
    };
    for (id, opened) in [("a", 1), ("a", 1), ("b", 2)] {
        let receipt = send("demo-door", "door.open", id, json!({})).await.exits(0).json();
        assert_eq!(receipt["result"], json!({ "times_opened": opened }));
    }
    for (id, state) in [("c", pb::State::Succeeded), ("d", pb::State::AlreadySatisfied)] {
        send("demo-lamp", "lamp.set", id, json!({ "on": true })).await.exits(0);
        dev.wait_for(id, state).await;
    }
    send("demo-dispenser", "dispenser.pour", "e", json!({})).await.exits(0);
    send("demo-dispenser", "dispenser.pour", "f", json!({})).await.exits(3);
    dev.cli(&["list", "--review"]).await.exits(0).says("demo-dispenser");
    send("demo-tv", "box.key", "g", json!({ "key": "play" })).await.exits(0).says("pressed");
    dev.cli(&["run", "movie"]).await.exits(0);
    let rollout =
        ["rollout", "start", "lamp.set", r#"{"on": true}"#, "--label", "kind=lamp", "--wait", "80s"];
    dev.cli(&rollout).await.exits(0).says("2 succeeded");
    dev.cli(&["schedules", "trigger", "lights-out"]).await.exits(0).says("fired");
}
