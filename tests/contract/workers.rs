//! Streams, journal marks and leases.

use std::time::Duration;

use actonce::{
    engine::Replica,
    model::{Hello, JournalId, StreamId, WorkerId},
};
use uuid::Uuid;

use crate::rig::{Rig, submit};

contract! {
    the_newest_stream_wins_and_an_old_ones_end_changes_nothing,
    a_journal_that_is_behind_what_was_heard_from_it_is_turned_away,
    a_replica_that_retires_takes_its_workers_with_it,
    streams_of_a_new_epoch_outrank_any_that_the_lost_history_numbered,
}

fn replica(name: &str) -> Replica {
    Replica { id: Uuid::new_v4(), name: name.into() }
}

async fn attach(rig: &Rig, replica: &Replica, journal: &str, journal_position: u64) -> Option<StreamId> {
    let hello = Hello {
        worker: WorkerId::trusted("w"),
        journal: JournalId::trusted(journal),
        journal_position,
        capacity: 7,
        start_interval: Duration::ZERO,
        types: String::new(),
        reach: Default::default(),
    };
    rig.store.attach(&rig.fleet, &hello, replica).await.unwrap()
}

async fn worker(rig: &Rig) -> actonce::model::Worker {
    rig.store.roster(&rig.fleet).await.unwrap().0.remove("w").unwrap()
}

async fn the_newest_stream_wins_and_an_old_ones_end_changes_nothing(rig: Rig) {
    let (one, two, id) = (replica("one"), replica("two"), WorkerId::trusted("w"));
    let old = attach(&rig, &one, "old", 0).await.unwrap();
    let new = attach(&rig, &two, "new", 0).await.unwrap();
    assert!(new > old);
    rig.store.detach(&rig.fleet, &id, old).await.unwrap();
    rig.store.renew(&two, &[new], 0).await.unwrap();
    let listed = worker(&rig).await;
    assert_eq!(
        (listed.stream, listed.attached, listed.journal.as_str(), listed.replica.as_str(), listed.capacity),
        (new, true, "new", "two", 7)
    );
    rig.store.detach(&rig.fleet, &id, new).await.unwrap();
    assert!(!worker(&rig).await.attached);
}

async fn a_journal_that_is_behind_what_was_heard_from_it_is_turned_away(rig: Rig) {
    let one = replica("one");
    for (input, heard, highest) in
        [(submit("a1", "a"), 5, 5), (submit("b1", "b"), 9, 9), (submit("a2", "a"), 7, 9)]
    {
        let mut draft = rig.draft(vec![input]).await;
        draft.marks.push((JournalId::trusted("j"), heard));
        rig.write(&draft).await.unwrap();
        assert_eq!(attach(&rig, &one, "j", highest - 1).await, None);
        rig.do_chores().await;

        let stream = attach(&rig, &one, "j", highest).await.unwrap();
        assert_eq!(attach(&rig, &one, "j", highest - 1).await, None);
        assert_eq!(worker(&rig).await.stream, stream);
        assert!(attach(&rig, &one, "another", 0).await.is_some());
    }
}

async fn streams_of_a_new_epoch_outrank_any_that_the_lost_history_numbered(rig: Rig) {
    let one = replica("one");
    // By the second restore the numbers have caught up with the clock, which then gives no lead.
    for _ in 0..2 {
        let last_kept = attach(&rig, &one, "j", 0).await.unwrap();
        rig.pass_for_restored().await;
        rig.head().await;
        assert!(attach(&rig, &one, "j", 0).await.unwrap().0 > last_kept.0 + 1_000_000);
    }
}

async fn a_replica_that_retires_takes_its_workers_with_it(rig: Rig) {
    let (one, two) = (replica("one"), replica("two"));
    let lease = rig.store.renew(&one, &[], 0).await.unwrap();
    assert_eq!((lease.has_peers, lease.fleets), (false, vec![rig.fleet.clone()]));
    let stream = attach(&rig, &one, "j", 0).await.unwrap();
    rig.store.renew(&one, &[stream], 0).await.unwrap();
    assert!(rig.store.renew(&two, &[], 0).await.unwrap().has_peers);

    rig.store.retire(&one).await.unwrap();
    assert!(!rig.store.renew(&two, &[], 0).await.unwrap().has_peers);
    assert!(!worker(&rig).await.attached);
}
