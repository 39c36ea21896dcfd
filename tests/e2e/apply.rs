//! `actonce apply`, from the file to the policy that a command runs under.

use std::fs;

use crate::harness::*;

const FILE: &str = r#"[types."door.unlock"]
side_effect = "action"
params_schema = { properties.seconds = { type = "number", minimum = 0.5, maximum = 1e18 } }

[devices.door-1]
labels = { site = "lobby" }
"#;

async fn apply(server: &Server, text: &str, options: &[&str]) -> Output {
    let folder = scratch();
    let path = folder.path().join("catalog.toml");
    fs::write(&path, text).unwrap();
    server.cli(&[&["apply", path.to_str().unwrap()], options].concat()).await
}

async fn revision(server: &Server, id: &str) -> u32 {
    server.submit(spec(id, "door-1", "door.unlock")).await.unwrap().command.unwrap().policy_revision
}

#[tokio::test]
async fn applying_again_changes_nothing_however_the_file_was_saved() {
    let (_database, server) = start(FILE).await;
    for text in [FILE, &format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
        apply(&server, text, &[]).await.exits(0).says("Nothing to change");
    }
    assert_eq!(revision(&server, "a").await, 1);
}

#[tokio::test]
async fn a_dry_run_shows_the_change_and_only_a_real_one_reaches_new_commands() {
    let (_database, server) = start(FILE).await;
    let slower = FILE.replace("side_effect", "ack_timeout = '10s'\nside_effect");
    apply(&server, &slower, &["--dry-run"]).await.exits(0).says("ack_timeout: 5s -> 10s");
    assert_eq!(revision(&server, "before").await, 1);

    apply(&server, &slower, &[]).await.exits(0).says("1 changed");
    assert_eq!(revision(&server, "after").await, 2);
    assert_eq!(server.get("before").await.unwrap().policy_revision, 1);
}

#[tokio::test]
async fn a_file_with_one_mistake_is_refused_by_line_and_stores_nothing() {
    let (_database, server) = start("").await;
    let mistaken = format!("{FILE}wake = 'door.unlok'\n");
    apply(&server, &mistaken, &[]).await.exits(1).says("line 7: ").says("Did you mean \"door.unlock\"?");
    apply(&server, FILE, &[]).await.exits(0).says("2 added");
}
