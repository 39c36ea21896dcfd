//! A command runs at most once, whatever repeats, crashes or fails to be saved.

use super::rig::*;
use crate::worker::journal::Record;

#[tokio::test(start_paused = true)]
async fn a_quick_command_is_reported_in_one_request_with_every_step() {
    let (_door, _rig, mut peer) = door().await;
    peer.deliver("a", 1);
    let outcome = peer.report().await;
    assert_eq!(
        (outcome.status(), outcome.evidence(), outcome.with_steps),
        (Success, pb::Evidence::DeviceReply, true)
    );
    assert_eq!((peer.hello.journal_position, peer.last.journal_position), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn copies_run_once_before_and_after_a_restart() {
    let (door, rig, mut peer) = door().await;
    peer.tell((0..200).map(|_| Deliver(peer.delivery("a", 1))));
    assert_eq!(peer.ended().await, (1, Success));

    let mut rig = Rig::start_in(rig.crash().await, door.clone());
    let mut peer = rig.attach().await;
    assert_eq!(peer.ended().await, (1, Success), "the replay");
    let copy = peer.ask(Deliver(pb::Delivery { repeatable: true, ..peer.delivery("a", 2) })).await;
    assert_eq!((copy.fence, copy.status(), copy.duplicate, result(&copy)), (2, Success, true, "a".into()));
    assert_eq!(door.runs(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn another_command_under_a_known_id_is_rejected_and_stays_so() {
    let (door, _rig, mut peer) = door().await;
    peer.ask(Deliver(peer.delivery("a", 1))).await;
    let other =
        peer.ask(Deliver(pb::Delivery { fingerprint: "other".into(), ..peer.delivery("a", 2) })).await;
    assert_eq!((other.status(), other.reason.as_str()), (Rejected, "ID_REUSED"));
    assert_eq!((peer.query("a", 2).await, peer.query("a", 1).await), (Rejected, Success));
    assert_eq!(door.runs(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_in_mid_action_is_unknown_and_runs_again_only_if_repeatable() {
    for (repeatable, status, runs) in [(false, Unknown, 1), (true, Success, 2)] {
        let (door, rig, mut peer) = door().await;
        peer.deliver("slow", 1);
        peer.executing().await;
        let mut rig = Rig::start_in(rig.crash().await, door.clone());
        let mut peer = rig.attach().await;
        assert_eq!(peer.ended().await, (1, Unknown));

        door.finish.cancel();
        let again = peer.ask(Deliver(pb::Delivery { repeatable, ..peer.delivery("slow", 2) })).await;
        assert_eq!((again.status(), door.runs().len()), (status, runs));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_unless_begun_is_saved() {
    let (door, rig, mut peer) = door().await;
    rig.faults.fail(Record::is_begun);
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), NotSent);

    // With no bar on disk there is no proof, until the disk is back.
    rig.faults.fail(|_| true);
    assert_eq!(peer.ask(Deliver(peer.delivery("b", 2))).await.status(), Unknown);
    assert_eq!(peer.query("b", 2).await, Unknown);
    rig.faults.heal();
    assert_eq!(peer.query("b", 2).await, NotSent);
    assert!(door.runs().is_empty());
    assert_eq!(peer.ask(Deliver(peer.delivery("b", 3))).await.status(), Success);
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_is_running_out_keeps_its_room_for_outcomes() {
    let (door, rig, mut peer) = door().await;
    peer.deliver("slow", 1);
    peer.executing().await;
    rig.faults.running_out.store(true, std::sync::atomic::Ordering::SeqCst);
    let refused = peer.ask(Deliver(peer.delivery("a", 2))).await;
    assert_eq!((refused.status(), refused.reason.as_str()), (NotSent, "JOURNAL_FAILED"));
    door.finish.cancel();
    assert_eq!(peer.ended().await, (1, Success));
    assert_eq!(door.runs(), ["slow"]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_cannot_be_saved_is_unknown_and_never_runs_again() {
    let (door, rig, mut peer) = door().await;
    rig.faults.fail(|record| !record.is_begun());
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), Unknown);
    rig.faults.heal();
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 2))).await.status(), Unknown);

    let mut rig = Rig::start_in(rig.crash().await, door.clone());
    assert_eq!(rig.attach().await.ended().await, (1, Unknown));
    assert_eq!(door.runs(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_a_failed_save_stored_all_the_same_is_kept() {
    let (_door, rig, mut peer) = door().await;
    rig.faults.fails_late.store(true, std::sync::atomic::Ordering::SeqCst);
    rig.faults.fail(|record| !record.is_begun());
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), Unknown);
    rig.faults.heal();
    peer.save_all();
    // This save takes along whatever the server's word has staged.
    peer.ask(Deliver(peer.delivery("b", 2))).await;
    assert_eq!(peer.query("a", 1).await, Success);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_older_than_one_begun_in_its_lane_is_not_sent_even_after_a_restart() {
    let (door, rig, mut peer) = door().await;
    peer.ask(Deliver(peer.delivery("newer", 9))).await;
    let mut rig = Rig::start_in(rig.crash().await, door.clone());
    let mut peer = rig.attach().await;
    peer.outcome().await;
    let stale = peer.ask(Deliver(peer.delivery("older", 8))).await;
    assert_eq!((stale.status(), stale.reason.as_str()), (NotSent, "STALE_FENCE"));
    assert_eq!(door.runs(), ["newer"]);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_instruction_fails_no_neighbour() {
    let (door, _rig, mut peer) = door().await;
    peer.tell([
        Deliver(pb::Delivery::default()),
        Deliver(peer.delivery("", 1)),
        Deliver(peer.delivery("a", 2)),
    ]);
    assert_eq!(peer.ended().await, (2, Success));
    assert_eq!(door.runs(), ["a"]);
}
