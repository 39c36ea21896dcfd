//! Presence and state reach the server in the right order and with the right marks.

use std::{collections::BTreeSet, time::Duration};

use prost::Message;
use serde_json::json;

use super::rig::*;
use crate::{
    model::{DeviceId, Presence, json::Object},
    wire::pb::{instruction::Instruction, worker_event::Event},
    worker::{Execution, Succeeded},
};

fn on(on: bool) -> Object {
    Object::from_iter([("on".to_owned(), on.into())])
}

fn id() -> DeviceId {
    DeviceId::trusted("door")
}

#[tokio::test(start_paused = true)]
async fn updates_are_merged_and_state_sent_again_is_marked_cached() {
    let (_door, mut rig, mut peer) = door().await;
    rig.devices.update(&id()).presence(Presence::Online).state(on(false)).send();
    rig.devices.update(&id()).state(on(true)).send();
    let fresh = peer.update().await;
    assert_eq!((fresh.presence(), fresh.cached), (pb::Presence::Online, false));
    assert_eq!(fresh.state, wire_object(json!({ "on": true })));

    drop(peer);
    let mut peer = rig.attach().await;
    assert_eq!(peer.update().await, pb::DeviceUpdate { cached: true, ..fresh });
    peer.tell([Instruction::Probe(pb::Probe { device_id: "door".into() })]);
    assert_eq!(peer.update().await.presence(), pb::Presence::Online);
    rig.devices.release(&id());
    assert!(peer.update().await.released);
}

#[tokio::test(start_paused = true)]
async fn state_that_waited_out_an_outage_is_marked_cached() {
    let mut rig = Rig::start(Door::default());
    rig.devices.update(&id()).state(on(true)).send();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(rig.attach().await.update().await.cached);
}

#[tokio::test(start_paused = true)]
async fn state_counts_only_for_attempts_that_had_finished_before_the_read() {
    let (door, rig, mut peer) = door().await;
    let early = rig.devices.update(&id());
    peer.ask(Deliver(peer.delivery("a", 7))).await;
    early.state(on(true)).send();
    assert_eq!(peer.update().await.after_fence, 0);

    let mut rig = Rig::start_in(rig.crash().await, door);
    let mut peer = rig.attach().await;
    rig.devices.update(&id()).state(on(true)).send();
    assert_eq!(peer.update().await.after_fence, 7);
}

#[tokio::test(start_paused = true)]
async fn state_read_after_acting_never_overtakes_the_outcome() {
    let (door, rig, mut peer) = door().await;
    peer.deliver("slow", 7);
    peer.executing().await;
    let stall = rig.faults.stall.write().await;
    door.finish.cancel();
    tokio::time::sleep(Duration::from_millis(100)).await;
    rig.devices.update(&id()).state(on(true)).send();
    tokio::time::sleep(Duration::from_millis(100)).await;
    drop(stall);
    assert!(matches!(peer.event().await, Event::Report(report) if report.status() == Success));
    let update = peer.update().await;
    assert_eq!((update.after_fence, update.cached), (7, false));
}

#[tokio::test(start_paused = true)]
async fn state_that_a_handler_observed_follows_its_hand_off() {
    let mut rig = Rig::start(|execution: Execution| async move {
        execution.observed(on(true));
        Ok(Succeeded::handed_off())
    });
    rig.devices.serve(&id());
    let mut peer = rig.attach().await;
    peer.update().await;
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 7))).await.evidence(), pb::Evidence::Worker);
    let update = peer.update().await;
    assert_eq!((update.after_fence, update.cached), (7, false));
    assert_eq!(update.state, wire_object(json!({ "on": true })));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_devices_attach_in_bounded_requests() {
    let mut rig = Rig::start(Door::default());
    let large = Object::from_iter([("log".to_owned(), "x".repeat(60_000).into())]);
    for number in 0..100_000 {
        let state = if number % 1000 == 0 { large.clone() } else { Object::new() };
        rig.devices.update(&DeviceId::trusted(&format!("d{number}"))).state(state).send();
    }
    let (mut peer, mut seen) = (rig.attach().await, BTreeSet::new());
    while seen.len() < 100_000 {
        peer.request().await;
        assert!(peer.events.len() <= 2000);
        let mut bytes = 0;
        while !peer.events.is_empty() {
            let update = peer.update().await;
            bytes += update.encoded_len();
            assert!(seen.insert(update.device_id));
        }
        assert!(bytes < 1_200_000);
    }
}
