//! A database that is not the one that a replica last saw.

use actonce::{
    engine::Head,
    model::{Position, Timestamp},
};

use crate::rig::{Rig, names, serve, since, submit};

contract! {
    a_restore_is_noticed_and_starts_one_epoch_in_which_every_job_is_due,
    a_log_that_went_backwards_is_noticed_and_starts_one_epoch,
    settings_saved_before_a_restore_is_noticed_do_not_move_the_fork,
}

async fn a_restore_is_noticed_and_starts_one_epoch_in_which_every_job_is_due(rig: Rig) {
    rig.commit(vec![serve("a"), submit("a1", "a"), submit("b1", "b")]).await;
    let (before, slow) = (rig.head().await, rig.draft(vec![submit("c1", "c")]).await);
    rig.pass_for_restored().await;

    for is_reopened in [false, true] {
        if is_reopened {
            assert!(rig.head().await.epoch > before.epoch);
        }
        assert!(rig.read(since(before)).await.news.rewound);
        assert_eq!(names(&rig.write(&slow).await.unwrap().lost), ["c"]);
        // "Absent" would be a guess, since it may have committed in the history that was lost.
        assert!(rig.store.settle(&rig.fleet, &slow.batch()).await.is_err());
    }
    let (head, extent) = (rig.head().await, rig.store.extent(&rig.fleet).await.unwrap());
    assert_eq!(
        (extent.head, extent.forks, head.fence),
        (head, vec![(before.epoch, before.position)], before.fence)
    );
    let now = rig.read(since(head)).await.now;
    let due = rig.store.due(&rig.fleet, Timestamp(0), now, 9).await.unwrap();
    assert_eq!((names(due.iter().map(|job| &job.id)), rig.command("c1").await), (vec!["a1", "b1"], None));
}

async fn settings_saved_before_a_restore_is_noticed_do_not_move_the_fork(rig: Rig) {
    let before = rig.head().await;
    rig.pass_for_restored().await;
    rig.store.save_settings(&rig.fleet, 1, &Default::default(), &[]).await.unwrap();
    rig.head().await;
    assert_eq!(rig.store.extent(&rig.fleet).await.unwrap().forks, [(before.epoch, before.position)]);
}

async fn a_log_that_went_backwards_is_noticed_and_starts_one_epoch(rig: Rig) {
    let (real, mut draft) = (rig.head().await, rig.draft(vec![submit("a1", "a")]).await);
    draft.after = Head { position: Position(real.position.0 + 5), ..real };
    let snapshot = rig.read(since(draft.after)).await;
    assert!(snapshot.news.rewound && snapshot.head.position == real.position);
    assert_eq!(names(&rig.write(&draft).await.unwrap().lost), ["a"]);

    let first = rig.store.open(&rig.fleet, Some(real.epoch)).await.unwrap();
    assert!(first.epoch > real.epoch);
    assert_eq!(rig.store.open(&rig.fleet, Some(real.epoch)).await.unwrap(), first);
}
