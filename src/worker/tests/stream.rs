//! Streams break, move and end, and no outcome is lost.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::Status;

use super::rig::*;

#[tokio::test(start_paused = true)]
async fn a_silent_stream_is_dropped_and_only_what_was_not_saved_is_replayed() {
    let door = Door::default();
    let mut rig = Rig::start(door.clone());
    let mut old = rig.stream().await;
    old.welcome(Duration::from_secs(2));
    old.sample();
    old.ask(Deliver(old.delivery("saved", 1))).await;
    old.save_all();
    old.ask(Deliver(old.delivery("unsaved", 2))).await;
    old.deliver("slow", 3);
    old.executing().await;
    old.request().await;
    assert_ne!(old.last.worker_clock, 0, "a heartbeat");

    let mut peer = rig.attach().await;
    assert_eq!(peer.ended().await, (2, Success));
    let running = peer.report().await;
    assert_eq!((running.fence, running.status()), (3, Executing));
    door.finish.cancel();
    assert_eq!(peer.ended().await, (3, Success));
}

#[tokio::test(start_paused = true)]
async fn a_delivery_from_a_draining_replica_still_runs() {
    let (_door, mut rig, old) = door().await;
    old.deliver("a", 1);
    old.respond(pb::AttachResponse { draining: true, ..Default::default() });
    assert_eq!(rig.attach().await.ended().await, (1, Success));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_runs_what_still_arrives_and_waits_until_it_is_saved() {
    let (door, mut rig, mut peer) = door().await;
    peer.request().await;
    rig.shutdown.cancel();
    while !peer.last.draining {
        peer.request().await;
    }
    peer.deliver("slow", 1);
    peer.respond(pb::AttachResponse { drained: true, ..Default::default() });
    sleep(Duration::from_secs(10)).await;
    door.finish.cancel();
    assert_eq!(peer.ended().await, (1, Success));
    sleep(Duration::from_secs(1)).await;
    assert!(!rig.task.is_finished());
    peer.save_all();
    (&mut rig.task).await.unwrap().unwrap();
    assert!(crate::worker::Journal::unsaved(&open(&rig.path("journal"))).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_though_a_handler_and_the_server_never_do() {
    let (_door, mut rig, mut peer) = door().await;
    peer.deliver("slow", 1);
    peer.executing().await;
    rig.shutdown.cancel();
    assert_eq!(peer.ended().await, (1, Unknown));
    tokio::time::timeout(PATIENCE, &mut rig.task).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_cannot_pass_ends_the_worker_with_its_cause() {
    for (status, advice) in [
        (Status::unauthenticated("No such token."), "ACTONCE_TOKEN"),
        (Status::permission_denied("Not a worker's."), "Not a worker's."),
        (Status::invalid_argument("types is malformed."), "types is malformed."),
    ] {
        let mut rig = Rig::start(Door::default());
        rig.stream().await.fail(status);
        assert!(rig.task.await.unwrap().unwrap_err().to_string().contains(advice));
    }
}

#[tokio::test(start_paused = true)]
async fn it_attaches_again_quickly_unless_a_rival_shares_its_id() {
    for (status, pauses) in [
        (Status::unavailable(""), [50, 100, 200, 400, 500]),
        (Status::aborted(""), [50, 100, 5000, 5000, 5000]),
    ] {
        let mut rig = Rig::start(Door::default());
        let mut peer = rig.attach().await;
        for pause in pauses {
            let failed = Instant::now();
            peer.fail(status.clone());
            peer = rig.attach().await;
            assert_eq!(failed.elapsed(), Duration::from_millis(pause), "on the paused clock");
        }
    }
}
