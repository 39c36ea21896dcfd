//! Lists and counts.

use actonce::{
    engine::Listing,
    model::{CommandFilter, DeviceFilter, DeviceId, ReportStatus, State},
};

use crate::rig::{Rig, cancel, names, serve, submit, submit_with};

contract! {
    commands_are_listed_newest_first_by_every_filter,
    the_census_counts_live_commands_and_the_review_queue,
    devices_are_listed_by_id_and_label,
}

/// From the oldest: `won` succeeded, `lost` is unknown, `out` is dispatched, `gone` was cancelled, and
/// `keyed` and `stop` wait.
async fn fill(rig: &Rig) {
    rig.commit(vec![serve("a"), submit("won", "a"), submit("lost", "a"), submit("out", "a")]).await;
    for (id, status) in
        [("won", ReportStatus::Succeeded), ("lost", ReportStatus::Unknown), ("lost", ReportStatus::Unknown)]
    {
        rig.commit(vec![serve("a"), ("a", rig.report(id, status).await)]).await;
    }
    rig.commit(vec![
        submit_with("gone", "b", |spec| {
            spec.labels = [("x".into(), "1".into()), ("y".into(), "2".into())].into()
        }),
        submit_with("keyed", "b", |spec| {
            (spec.intent_key, spec.correlation_id) = ("key".parse().ok(), "order".parse().unwrap())
        }),
        submit_with("stop", "c", |spec| spec.type_name = "motor.stop".parse().unwrap()),
        cancel("gone", "b"),
    ])
    .await;
}

fn set<T: std::str::FromStr<Err: std::fmt::Debug> + Ord>(words: &str) -> std::collections::BTreeSet<T> {
    words.split(' ').map(|word| word.parse().unwrap()).collect()
}

async fn commands_are_listed_newest_first_by_every_filter(rig: Rig) {
    fill(&rig).await;
    let list = async |listing: Listing| {
        let commands = rig.store.commands(&rig.fleet, &listing).await.unwrap();
        for command in &commands {
            assert_eq!(rig.command(command.id()).await.as_ref(), Some(command));
        }
        commands.iter().map(|command| command.id().as_str()).collect::<Vec<_>>().join(" ")
    };
    type Narrow = fn(&mut CommandFilter);
    let cases: &[(&str, Narrow)] = &[
        ("stop keyed gone out lost won", |_| {}),
        ("gone won", |it| it.command_ids = set("won gone absent")),
        ("stop keyed gone", |it| it.device_ids = set("b c")),
        ("stop", |it| it.types = set("motor.stop")),
        ("stop keyed", |it| it.states = set("created")),
        ("gone out lost", |it| it.states = set("dispatched unknown cancelled")),
        ("won", |it| it.states = set("succeeded")),
        ("keyed", |it| it.correlation_id = "order".parse().ok()),
        ("keyed", |it| it.intent_key = "key".parse().ok()),
        ("gone", |it| it.labels = [("y".into(), "2".into())].into()),
        ("", |it| it.labels = [("x".into(), "1".into()), ("y".into(), "1".into())].into()),
        ("lost", |it| it.needs_review = true),
        ("out lost won", |it| it.worker_ids = set("w")),
        ("gone out", |it| it.reasons = set("CANCELLED DISPATCHED")),
        ("keyed", |it| (it.device_ids, it.states) = (set("a b"), set("created"))),
    ];
    let all = Listing { limit: 100, ..Listing::default() };
    for (expected, narrow) in cases {
        let mut listing = all.clone();
        narrow(&mut listing.filter);
        assert_eq!(list(listing).await, *expected);
    }
    let gone = rig.command("gone").await.unwrap();
    let time = Some(gone.terms.create_time);
    assert_eq!(list(Listing { before: Some(gone.number), limit: 2, ..all.clone() }).await, "out lost");
    assert_eq!(list(Listing { created_after: time, ..all.clone() }).await, "stop keyed gone");
    assert_eq!(list(Listing { created_before: time, ..all }).await, "out lost won");
}

async fn the_census_counts_live_commands_and_the_review_queue(rig: Rig) {
    fill(&rig).await;
    let mut census = rig.store.census(&rig.fleet).await.unwrap();
    census.live.sort();
    let created = async |id| rig.command(id).await.unwrap().terms.create_time;
    let live =
        vec![(State::Created, 2, created("keyed").await), (State::Dispatched, 1, created("out").await)];
    assert_eq!((census.live, census.needs_review), (live, 1));
}

async fn devices_are_listed_by_id_and_label(rig: Rig) {
    rig.commit(vec![serve("B")]).await;
    let in_hall = DeviceFilter { labels: [("room".into(), "hall".into())].into(), ..DeviceFilter::default() };
    let named = DeviceFilter { device_ids: set("a c absent"), ..DeviceFilter::default() };
    for (filter, after, limit, expected) in [
        (&DeviceFilter::default(), "", 9, "B a b c"),
        (&DeviceFilter::default(), "B", 2, "a b"),
        (&in_hall, "", 9, "a b"),
        (&named, "", 9, "a c"),
        (&named, "c", 9, ""),
    ] {
        let found = rig.store.devices(&rig.fleet, filter, &DeviceId::trusted(after), limit).await.unwrap();
        assert_eq!(found.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(" "), expected);
    }
    let near = rig.store.devices_near(&rig.fleet, &DeviceId::trusted("bb")).await.unwrap();
    assert_eq!(names(&near), ["B", "a", "b", "c"]);
}
