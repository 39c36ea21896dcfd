//! "Not sent" is said only when it is true and will stay true.

use std::{fs, time::Duration};

use tokio::time::sleep;

use super::rig::*;
use crate::{
    model::{CommandId, DeviceId, Fence, JournalId},
    worker::{Attempt, Cause, Execution, Handler, Outcome, Setback, Succeeded},
};

#[tokio::test(start_paused = true)]
async fn a_query_bars_one_attempt_for_good_and_leaves_the_next_free() {
    let (door, rig, mut peer) = door().await;
    assert_eq!(peer.query("a", 1).await, NotSent);
    let mut rig = Rig::start_in(rig.crash().await, door.clone());
    let mut peer = rig.attach().await;
    assert_eq!(peer.ended().await, (1, NotSent), "the replay");
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), NotSent);
    assert!(door.runs().is_empty());
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 2))).await.status(), Success);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_meets_its_delivery_agrees_with_what_ran() {
    for (query_first, status, runs) in [(true, NotSent, 0), (false, Success, 1)] {
        let (door, _rig, mut peer) = door().await;
        let mut both = [Deliver(peer.delivery("a", 1)), Query(peer.attempt("a", 1))];
        both.rotate_left(query_first.into());
        peer.tell(both);
        assert_eq!(peer.ended().await, (1, status));
        assert_eq!((peer.query("a", 1).await, door.runs().len()), (status, runs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_attempt_never_hides_one_that_began() {
    let mut rig = Rig::start(|execution: Execution| async move {
        let cause = Cause::new("TEST", "");
        Err(match execution.attempt.fence.0 {
            1 => Setback::Unknown(cause),
            3 => Setback::NotSent(cause),
            _ => Setback::Rejected(cause),
        })
    });
    let mut peer = rig.attach().await;
    let again = |peer: &Peer, fence| Deliver(pb::Delivery { repeatable: true, ..peer.delivery("a", fence) });
    assert_eq!(peer.ask(again(&peer, 1)).await.status(), Unknown);
    assert_eq!(peer.query("a", 2).await, Unknown);
    assert_eq!(peer.ask(again(&peer, 3)).await.status(), NotSent);
    assert_eq!((peer.query("a", 1).await, peer.query("a", 3).await), (Unknown, Unknown));
    assert_eq!(peer.ask(again(&peer, 4)).await.status(), Rejected);
    assert_eq!(peer.query("a", 1).await, Unknown);

    // Nor one that went to a journal that has since been wiped.
    assert_eq!(peer.ask(Deliver(peer.delivery("b", 6))).await.status(), Rejected);
    let earlier = pb::Attempt { journal_id: "wiped".into(), ..peer.attempt("b", 5) };
    assert_eq!((peer.ask(Query(earlier)).await.status(), peer.query("b", 7).await), (Unknown, Rejected));
}

#[tokio::test(start_paused = true)]
async fn a_missing_record_proves_nothing_for_another_journal_a_lost_fence_or_the_distant_past() {
    let (door, _rig, mut peer) = door().await;
    for attempt in [
        pb::Attempt { journal_id: "other".into(), ..peer.attempt("a", 1) },
        pb::Attempt { keep_until: Some((EPOCH - Duration::from_secs(1)).into()), ..peer.attempt("a", 1) },
        peer.attempt("a", 0),
    ] {
        let delivery = pb::Delivery { attempt: Some(attempt.clone()), ..peer.delivery("a", 1) };
        for instruction in [Query(attempt.clone()), Cancel(attempt), Deliver(delivery)] {
            assert_eq!(peer.ask(instruction).await.status(), Unknown);
        }
    }
    assert!(door.runs().is_empty());
    peer.ask(Deliver(peer.delivery("a", 1))).await;
    assert_eq!(peer.query("a", 0).await, Success);
}

#[tokio::test(start_paused = true)]
async fn a_copied_or_rewound_journal_keeps_its_outcomes_and_drops_its_proofs() {
    for copied in [true, false] {
        let (door, mut rig, mut old) = door().await;
        old.ask(Deliver(old.delivery("ran", 1))).await;
        assert_eq!(old.query("barred", 2).await, NotSent);
        let barred = old.attempt("barred", 2);
        if copied {
            let (journal, copy, folder) = (rig.path("journal"), rig.path("copy"), rig.crash().await);
            fs::copy(&journal, &copy).unwrap();
            fs::rename(copy, journal).unwrap();
            rig = Rig::start_in(folder, door.clone());
        } else {
            drop(old);
            let welcome = Some(pb::Welcome { journal_rewound: true, ..Default::default() });
            rig.stream().await.respond(pb::AttachResponse { welcome, ..Default::default() });
        }
        let mut peer = rig.attach().await;
        assert_ne!(peer.hello.journal_id, barred.journal_id);
        assert_eq!([peer.ended().await, peer.ended().await], [(2, Unknown), (1, Success)], "the replay");
        assert_eq!(peer.ask(Query(barred)).await.status(), Unknown);
        assert!(peer.ask(Deliver(peer.delivery("ran", 3))).await.duplicate);
        assert_eq!(door.runs(), ["ran"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_passes_during_the_sync_sends_nothing() {
    let (door, rig, mut peer) = door().await;
    let stall = rig.faults.stall.write().await;
    peer.deliver("a", 1);
    sleep(Duration::from_secs(31)).await;
    drop(stall);
    let report = peer.report().await;
    assert_eq!((report.status(), report.reason.as_str()), (NotSent, "START_DEADLINE"));
    assert!(door.runs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_begins_without_a_sample_from_the_current_stream() {
    for (seconds, status) in [(10, Success), (40, NotSent)] {
        let (door, mut rig, old) = door().await;
        drop(old);
        let mut peer = rig.stream().await;
        peer.welcome(PATIENCE);
        peer.deliver("a", 1);
        sleep(Duration::from_secs(seconds)).await;
        assert!(door.runs().is_empty());
        peer.sample();
        assert_eq!(peer.ended().await, (1, status));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_dawdles_before_its_write_learns_that_it_is_too_late() {
    let mut rig = Rig::start(|execution: Execution| async move {
        sleep(execution.time_to_start()?).await;
        execution.time_to_start()?;
        Ok(Succeeded::replied())
    });
    let mut peer = rig.attach().await;
    assert_eq!(peer.ask(Deliver(peer.delivery("a", 1))).await.status(), NotSent);
    assert_eq!(peer.query("a", 1).await, NotSent);
}

/// Loses every answer, and remembers what it did.
struct Dispenser;

impl Handler for Dispenser {
    async fn execute(&self, _: Execution) -> Outcome {
        Err(std::io::Error::other("The answer was lost.").into())
    }

    async fn recall(&self, attempt: &Attempt) -> Option<Outcome> {
        match attempt.command_id.as_str() {
            "acted" => Some(Ok(Succeeded::replied())),
            "never" => Some(Err(Setback::NotSent(Cause::new("BARRED", "").replied()))),
            _ => None,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_device_with_its_own_records_settles_an_unknown() {
    let mut rig = Rig::start(Dispenser);
    let mut peer = rig.attach().await;
    for (command, fence, status) in [("acted", 1, Success), ("never", 2, NotSent), ("silent", 3, Unknown)] {
        assert_eq!(peer.ask(Deliver(peer.delivery(command, fence))).await.status(), Unknown);
        assert_eq!(peer.query(command, fence).await, status);
    }
    let (door, command) = ("door".parse().unwrap(), "silent".parse().unwrap());
    rig.devices.settle(door, command, Fence(3), Ok(Succeeded::replied())).await;
    assert_eq!(peer.ended().await, (3, Success));

    let mut rig = Rig::start_in(rig.crash().await, Door::default());
    let mut peer = rig.attach().await;
    for replayed in [(1, Success), (2, NotSent), (3, Success)] {
        assert_eq!(peer.ended().await, replayed);
    }
}

/// Loses every answer, and vouches only for what was sent to its present journal.
struct Flashed {
    journal: &'static str,
    attempts: tokio::sync::mpsc::UnboundedSender<Attempt>,
    recorded: tokio::sync::mpsc::UnboundedSender<Fence>,
}

impl Handler for Flashed {
    async fn execute(&self, execution: Execution) -> Outcome {
        self.attempts.send(execution.attempt).unwrap();
        Err(std::io::Error::other("The answer was lost.").into())
    }

    async fn recall(&self, attempt: &Attempt) -> Option<Outcome> {
        let vouches = attempt.device_journal.as_deref() == Some(self.journal);
        vouches.then(|| Err(Setback::NotSent(Cause::new("BARRED", "").replied())))
    }

    fn device_journal(&self, _: &DeviceId) -> Option<JournalId> {
        self.journal.parse().ok()
    }

    fn recorded(&self, _: &DeviceId, _: &CommandId, fence: Fence) {
        self.recorded.send(fence).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_devices_journal_is_remembered_across_a_crash_and_released_only_by_an_outcome() {
    for (journal, status) in [("first", NotSent), ("wiped", Unknown)] {
        let (released, mut attempts) = tokio::sync::mpsc::unbounded_channel();
        let (recorded, mut fences) = tokio::sync::mpsc::unbounded_channel();
        let device = |journal| Flashed { journal, attempts: released.clone(), recorded: recorded.clone() };
        let mut rig = Rig::start(device("first"));
        let mut peer = rig.attach().await;
        for (command, fence) in [("a", 1), ("b", 2)] {
            assert_eq!(peer.ask(Deliver(peer.delivery(command, fence))).await.status(), Unknown);
        }

        let mut rig = Rig::start_in(rig.crash().await, device(journal));
        let mut peer = rig.attach().await;
        assert_eq!((peer.ended().await, peer.ended().await), ((1, Unknown), (2, Unknown)));
        rig.devices.ask_again(attempts.recv().await.unwrap()).await;
        assert_eq!(peer.ended().await, (1, status));

        let Attempt { device_id, command_id, fence, .. } = attempts.recv().await.unwrap();
        rig.devices.settle(device_id, command_id, fence, Ok(Succeeded::replied())).await;
        assert_eq!(fences.recv().await, Some(Fence(2)));
    }
}
