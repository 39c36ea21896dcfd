//! Writers that get in each other's way, and writes whose replies are lost.

use actonce::{
    engine::{Read, StoreError},
    machine::Input,
    model::{DeviceId, IntentKey, Position},
};

use crate::rig::{Rig, cancel, names, serve, since, submit, submit_with};

contract! {
    a_device_that_another_commit_touched_loses_and_the_rest_are_stored,
    a_decision_that_changes_nothing_still_loses_and_takes_no_position,
    an_id_or_intent_claimed_for_another_device_fails_the_whole_batch,
    of_many_writers_at_once_one_gets_the_device,
    a_lost_reply_is_settled_with_what_was_written,
    a_write_that_was_settled_as_absent_can_no_longer_commit,
    new_settings_make_every_view_stale_and_an_old_version_is_refused,
    a_writer_that_is_far_behind_is_told_so_or_told_everything,
    fleets_share_nothing,
}

async fn a_device_that_another_commit_touched_loses_and_the_rest_are_stored(rig: Rig) {
    let keyed = |id| submit_with(id, "a", |spec| spec.intent_key = Some(IntentKey::trusted("key")));
    let slow = rig.draft(vec![serve("a"), keyed("a1"), keyed("a1-again"), submit("b1", "b")]).await;
    let (_, first) = rig.commit(vec![submit("a2", "a")]).await;

    let written = rig.write(&slow).await.unwrap();
    assert_eq!((names(&written.lost), written.previous), (vec!["a"], first.position));
    assert_eq!((rig.command("a1").await, rig.command("a1-again").await), (None, None));
    assert_eq!(rig.command("b1").await, slow.commands(&written).pop());
    let view = rig.view("a").await;
    assert_eq!((names(view.commands.keys()), view.device.as_ref().unwrap().servings.len()), (vec!["a2"], 0));
    let (pages, _) = rig.store.pages(&rig.fleet, first.position).await.unwrap();
    let pages: Vec<_> = pages.into_iter().map(|page| (page.position, page.entries)).collect();
    assert_eq!(pages, [(written.page(1), slow.pages[1].clone())]);
}

async fn a_decision_that_changes_nothing_still_loses_and_takes_no_position(rig: Rig) {
    let idle = rig.draft(vec![("a", Input::Poke), ("b", Input::Poke)]).await;
    let (_, first) = rig.commit(vec![submit("a1", "a")]).await;
    let written = rig.write(&idle).await.unwrap();
    assert_eq!(
        (names(&written.lost), written.previous, written.position),
        (vec!["a"], first.position, first.position)
    );

    // Nor does it make anyone else lose.
    let slow = rig.draft(vec![submit("b1", "b")]).await;
    rig.commit(vec![("b", Input::Poke), submit("c1", "c")]).await;
    assert_eq!(rig.write(&slow).await.unwrap().lost, []);
}

async fn an_id_or_intent_claimed_for_another_device_fails_the_whole_batch(rig: Rig) {
    let keyed =
        |id, device, key| submit_with(id, device, |spec| spec.intent_key = Some(IntentKey::trusted(key)));
    rig.commit(vec![keyed("holder", "a", "held")]).await;
    for (first, second) in [
        (submit("1", "a"), submit("1", "b")),
        (cancel("2", ""), submit("2", "b")),
        (submit("3", "a"), cancel("3", "")),
        (keyed("4", "a", "held"), submit("4", "b")),
        (submit("5", "b"), keyed("5", "a", "held")),
        (keyed("6", "a", "key"), keyed("7", "b", "key")),
    ] {
        let slow = rig.draft(vec![second, submit("neighbour", "c")]).await;
        let (_, written) = rig.commit(vec![first]).await;
        assert!(matches!(rig.write(&slow).await, Err(StoreError::Raced)));
        assert_eq!((rig.head().await.position, rig.command("neighbour").await), (written.position, None));
    }
}

async fn of_many_writers_at_once_one_gets_the_device(rig: Rig) {
    let (start, mut drafts) = (rig.head().await, Vec::new());
    for index in 0..8 {
        let own = format!("own-{index}");
        drafts.push(rig.draft(vec![submit(&index.to_string(), "a"), serve(&own)]).await);
    }
    let mut written =
        futures_util::future::try_join_all(drafts.iter().map(|it| rig.write(it))).await.unwrap();
    written.sort_by_key(|written| written.previous);
    let mut position = start.position;
    for (index, written) in written.iter().enumerate() {
        assert_eq!((written.previous, names(&written.lost)), (position, vec!["a"; index.min(1)]));
        position = written.position;
    }
    assert_eq!((rig.view("a").await.commands.len(), rig.read(since(start)).await.news.touched.len()), (1, 9));
}

async fn a_lost_reply_is_settled_with_what_was_written(rig: Rig) {
    let draft = rig.draft(vec![submit("a1", "a"), submit("b1", "b")]).await;
    rig.commit(vec![submit("b2", "b")]).await;
    let written = rig.write(&draft).await.unwrap();
    rig.commit(vec![submit("a2", "a")]).await;
    assert_eq!(names(&written.lost), ["b"]);
    for _ in 0..2 {
        assert_eq!(rig.store.settle(&rig.fleet, &draft.batch()).await.unwrap().as_ref(), Some(&written));
    }
}

async fn a_write_that_was_settled_as_absent_can_no_longer_commit(rig: Rig) {
    let draft = rig.draft(vec![submit("a1", "a"), serve("new")]).await;
    assert_eq!(rig.store.settle(&rig.fleet, &draft.batch()).await.unwrap(), None);
    assert_eq!(names(&rig.write(&draft).await.unwrap().lost), ["a", "new"]);
    assert_eq!((rig.command("a1").await, rig.view("new").await.device), (None, None));
    assert_eq!(rig.store.settle(&rig.fleet, &draft.batch()).await.unwrap(), None);
}

async fn new_settings_make_every_view_stale_and_an_old_version_is_refused(rig: Rig) {
    rig.commit(vec![serve("a")]).await;
    let slow = rig.draft(vec![submit("c1", "c")]).await;
    let (mut settings, version) = rig.store.settings(&rig.fleet).await.unwrap();
    let (a, c) = (DeviceId::trusted("a"), DeviceId::trusted("c"));
    settings.catalog.types.pop_last();
    rig.store.save_settings(&rig.fleet, version, &settings, &[(a, Default::default())]).await.unwrap();

    let stale = rig.store.save_settings(&rig.fleet, version, &Default::default(), &[]).await;
    assert!(matches!(stale, Err(StoreError::Raced)));
    assert_eq!(rig.store.settings(&rig.fleet).await.unwrap(), (settings, version + 1));
    let snapshot = rig.read(Read { cached: vec![&c], ..since(slow.after) }).await;
    assert!(snapshot.news.barrier && snapshot.views.contains_key(&c));
    assert_eq!(names(&rig.write(&slow).await.unwrap().lost), ["c"]);
    let declared = rig.view("a").await.device.unwrap();
    assert_eq!((declared.labels.len(), declared.servings.len()), (0, 1));
}

async fn a_writer_that_is_far_behind_is_told_so_or_told_everything(rig: Rig) {
    let slow = rig.draft(vec![submit("a1", "a")]).await;
    let devices: Vec<_> = (0..1100).map(|index| format!("device-{index}")).collect();
    rig.commit(devices.iter().flat_map(|device| [serve(device), submit(device, device)]).collect()).await;
    rig.commit(vec![submit("a2", "a")]).await;

    let a = DeviceId::trusted("a");
    let snapshot = rig.read(Read { cached: vec![&a], ..since(slow.after) }).await;
    assert!(
        snapshot.news.skipped || (snapshot.news.touched.len(), snapshot.news.pages.len()) == (1101, 1101)
    );
    assert_eq!(names(snapshot.views[&a].commands.keys()), ["a2"]);
    assert_eq!(names(&rig.write(&slow).await.unwrap().lost), ["a"]);

    let (mut after, mut entries) = (Position(0), 0);
    while let (pages, _) = rig.store.pages(&rig.fleet, after).await.unwrap()
        && let Some(last) = pages.last()
    {
        (after, entries) =
            (last.position, entries + pages.iter().map(|page| page.entries.len()).sum::<usize>());
    }
    assert_eq!(entries, 1101);
}

async fn fleets_share_nothing(mut rig: Rig) {
    let keyed = |id| submit_with(id, "a", |spec| spec.intent_key = Some(IntentKey::trusted("key")));
    rig.commit(vec![serve("only-here"), keyed("1"), submit("2", "a")]).await;
    let (first, head) = (rig.fleet.clone(), rig.head().await);

    rig.enter("other").await;
    assert_eq!((rig.command("1").await, rig.view("only-here").await.device), (None, None));
    let (draft, written) = rig.commit(vec![keyed("2")]).await;
    assert_eq!(rig.command("2").await, draft.commands(&written).pop());
    assert_eq!(names(rig.view("a").await.commands.keys()), ["2"]);
    assert_eq!(rig.store.pages(&rig.fleet, Position(0)).await.unwrap().0.len(), 1);
    assert_eq!(rig.store.open(&first, None).await.unwrap(), head);
}
