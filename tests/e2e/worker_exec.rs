//! `actonce worker exec` against a real server, when its process or its link ends.

use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::harness::*;

#[tokio::test]
async fn a_killed_worker_takes_its_program_along_and_never_runs_it_again() {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.end_with("mkfifo alive.new; exec 3<>alive.new; echo >&3; mv alive.new alive; exec sleep 600");
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    let open = async || pipe::OpenOptions::new().open_receiver(worker.path("alive")).ok();
    let mut alive = eventually("the program to start", open).await;

    worker.kill();
    within("the program to end", alive.read_to_end(&mut Vec::new())).await.unwrap();
    worker.respawn();
    server.wait_for("a", pb::State::Unknown).await;
    assert_eq!(worker.runs(), ["a"]);
}

#[tokio::test]
async fn sigterm_lets_a_running_program_finish() {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.hold();
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    worker.wait_for_runs(1).await;
    worker.signal(rustix::process::Signal::TERM);
    worker.wait_for_line("Finishing the commands in flight").await;
    worker.release();
    worker.exit().await.exits(0);
    assert_eq!(server.get("a").await.unwrap().state(), pb::State::Succeeded);
}

#[tokio::test]
async fn an_outcome_crosses_a_link_that_went_silent() {
    let (_database, server) = start(CATALOG).await;
    let proxy = Proxy::to(server.address()).await;
    let mut worker = ExecWorker::spawn(&proxy.url(), "w1", &["door-1"], |_| {});
    server.wait_for_worker("w1", &["door-1"]).await;
    worker.hold();
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    worker.wait_for_runs(1).await;
    proxy.go_silent();
    worker.release();
    worker.wait_for_line("gone silent").await;
    proxy.resume();
    server.wait_for("a", pb::State::Succeeded).await;
    assert_eq!(worker.runs(), ["a"]);
}
