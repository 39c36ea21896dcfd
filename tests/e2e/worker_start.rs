//! What `actonce worker` does before it has reached a server.

use crate::harness::*;

#[tokio::test]
async fn a_mistake_is_named_and_leaves_no_journal() {
    let (folder, nobody) = (scratch(), Port::reserve());
    for (arguments, advice) in [
        (&["--device", "door-1", "--", "./missing.sh"][..], "was not found"),
        (&["--device", "door-1", "--probe", "no-such-probe", "--", "true"], "no-such-probe"),
        (&["--device", "dör", "--", "true"], "printable ASCII"),
        (&["--device", "door-1", "--capacity", "0", "--", "true"], "--capacity"),
        (&["--device", "door-1", "--start-interval", "5", "--", "true"], "not a duration"),
        (&["--", "true"], "--device"),
    ] {
        let mut command = actonce(&["worker", "exec", "--id", "w1", "--journal", "journal"]);
        command.env("ACTONCE_SERVER", nobody.address.to_string()).args(arguments).current_dir(&folder);
        assert_ne!(run(command).await.says(advice).code, Some(0));
        assert!(!folder.path().join("journal").exists());
    }
}

#[tokio::test]
async fn a_misspelt_preset_is_answered_with_every_name_that_would_do() {
    let (folder, nobody) = (scratch(), Port::reserve());
    let mut command = actonce(&["worker", "mqtt", "--id", "w1", "--journal", "journal", "--preset", "nativ"]);
    command.args([
        "--server",
        &nobody.address.to_string(),
        "--broker",
        &format!("mqtt://{}", nobody.address),
    ]);
    command.current_dir(&folder);
    run(command).await.exits(1).says("Did you mean \"native\"?").says("zigbee2mqtt-confirmed, native.");
}

#[tokio::test]
async fn a_worker_waits_for_its_server_and_shares_its_journal_with_nobody() {
    let nobody = Port::reserve();
    let url = nobody.address.to_string();
    let mut first = ExecWorker::spawn(&url, "w1", &["door-1"], |_| {});
    first.wait_for_line("cannot be reached").await;

    let mut second = actonce(&["worker", "exec", "--server", &url, "--id", "w2", "--device", "door-2"]);
    second.arg("--journal").arg(first.path("journal")).args(["--", "true"]);
    run(second).await.exits(1).says("Another process is using the journal");
    first.terminate().await.exits(0);
}
