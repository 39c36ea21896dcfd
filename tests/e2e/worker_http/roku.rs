//! The Roku preset against emulated-roku, which others wrote.

use std::{net::TcpListener, os::fd::OwnedFd};

use super::*;

/// It announces itself by multicast, so it runs where there is only loopback.
#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "It needs a network namespace.")]
async fn emulated_roku_counts_each_press_once_and_never_confirms_a_launch() {
    let python = std::env::home_dir().unwrap().join(".cache/actonce/emulated-roku/bin/python");
    assert!(python.exists(), "emulated-roku is missing. Run scripts/need-roku.");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let namespaces = if rustix::process::geteuid().is_root() { "-n" } else { "-rn" };
    let mut command =
        program("unshare", &[namespaces, "sh", "-c", r#"ip link set lo up && exec "$0" -uc "$1""#]);
    command.arg(python).arg(include_str!("roku.py")).stdin(OwnedFd::from(listener));
    let mut roku = Process::spawn(command);
    roku.wait_for_line("ready").await;

    let mut stock = Stock::start(&["tv"]).await;
    let _worker = stock.worker("http", "web", &format!("--preset roku --device tv=http://{address}"));
    stock.wait_for_state("tv", "app", json!("home"), false).await;
    for (id, key) in [("one", "play"), ("one", "play"), ("two", "Lit_a")] {
        ends(stock.outcome_of(spec_with(id, "tv", "tv.key", json!({ "key": key }))).await, HANDED_OFF);
    }
    ends(stock.send("tv", "tv.play", json!({ "app": "13", "content": "a&b" })).await, HANDED_OFF);
    stock.adjust("tv", r#"execution_timeout = "3s""#).await;
    ends(stock.send("tv", "tv.launch", json!({ "app": "12" })).await, IN_DOUBT);
    roku.wait_for_line("launch 12").await;
    assert_eq!(roku.stdout(), "ready\npress Play\npress Lit_a\nlaunch 13\nlaunch 12\n");
}
