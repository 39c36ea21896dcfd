//! Automation's documents, and the leases on them.

use actonce::{
    automation::{Bookmark, Document, Found, Kind, Lease, Query},
    engine::{StoreError, StoreResult},
    model::Timestamp,
};
use uuid::Uuid;

use crate::rig::Rig;

contract! {
    documents_are_saved_together_and_only_over_the_versions_given,
    documents_are_found_by_due_time_and_by_bookmark,
    a_lease_is_claimed_when_it_has_run_out_and_extended_only_by_its_driver,
    only_old_documents_with_nothing_due_are_forgotten,
}

fn run(key: &str, version: Option<i64>) -> Document {
    let (parent, body) = ("movie".into(), format!("{{\"key\":\"{key}\"}}"));
    Document { kind: Kind::Run, key: key.into(), parent, version, time: None, due: None, driver: None, body }
}

fn at(time: i64) -> Option<Timestamp> {
    Some(Timestamp(time))
}

fn summary(found: Vec<Found>) -> String {
    assert!(found.iter().all(|it| it.body == run(&it.key, None).body));
    found.iter().map(|it| format!("{}{}", it.key, it.version)).collect::<Vec<_>>().join(" ")
}

fn sorted(mut found: Vec<Found>) -> String {
    found.sort_by_key(|found| found.key.clone());
    summary(found)
}

async fn save(rig: &Rig, documents: &[Document]) -> StoreResult<()> {
    rig.documents.save(&rig.fleet, None, documents).await
}

async fn stored(rig: &Rig, kind: Kind) -> String {
    sorted(
        rig.documents.find(&rig.fleet, kind, Query::Keys(&["a", "b", "c"].map(String::from))).await.unwrap(),
    )
}

async fn documents_are_saved_together_and_only_over_the_versions_given(rig: Rig) {
    save(&rig, &[run("a", Some(0)), run("b", None)]).await.unwrap();
    for wrong in [run("a", Some(0)), run("a", Some(2)), run("c", Some(1))] {
        assert!(matches!(save(&rig, &[run("b", Some(1)), wrong]).await, Err(StoreError::Raced)));
    }
    let version = rig.documents.glance(&rig.fleet).await.unwrap().settings_version;
    assert_eq!(version, rig.store.settings(&rig.fleet).await.unwrap().1);
    let stale = rig.documents.save(&rig.fleet, Some(version - 1), &[run("c", None)]).await;
    assert!(matches!(stale, Err(StoreError::Raced)));
    assert_eq!(stored(&rig, Kind::Run).await, "a1 b1");

    rig.documents.save(&rig.fleet, Some(version), &[run("a", Some(1)), run("b", None)]).await.unwrap();
    assert_eq!(
        (stored(&rig, Kind::Run).await, stored(&rig, Kind::Slot).await),
        ("a2 b2".into(), String::new())
    );
}

async fn documents_are_found_by_due_time_and_by_bookmark(rig: Rig) {
    let schedule = |key, time, due| Document { kind: Kind::Schedule, time, due, ..run(key, None) };
    let other = Document { parent: "other".into(), ..schedule("d", at(5), None) };
    save(
        &rig,
        &[schedule("a", at(7), at(20)), schedule("b", at(7), at(10)), schedule("c", None, at(30)), other],
    )
    .await
    .unwrap();
    let glance = rig.documents.glance(&rig.fleet).await.unwrap();
    assert_eq!((glance.schedule_due, glance.has_runs_due), (at(10), false));
    for (query, expected) in [
        (Query::Due { now: Timestamp(20), limit: 9 }, "b1 a1"),
        (Query::Due { now: Timestamp(99), limit: 1 }, "b1"),
        (Query::Newest { parent: None, before: None, limit: 9 }, "b1 a1 d1"),
        (Query::Newest { parent: Some("other"), before: None, limit: 9 }, "d1"),
        (Query::Newest { parent: None, before: Some(&Bookmark(Timestamp(7), "b".into())), limit: 1 }, "a1"),
    ] {
        assert_eq!(summary(rig.documents.find(&rig.fleet, Kind::Schedule, query).await.unwrap()), expected);
    }
}

async fn a_lease_is_claimed_when_it_has_run_out_and_extended_only_by_its_driver(rig: Rig) {
    let (first, second) = (Uuid::new_v4(), Uuid::new_v4());
    let lease = |driver, now| Lease { driver, now: Timestamp(now), until: Timestamp(now + 10) };
    let claim = async |lease| sorted(rig.documents.claim(&rig.fleet, Kind::Run, lease, 9).await.unwrap());
    let extend = async |lease| {
        rig.documents.extend(&rig.fleet, Kind::Run, lease, &["a".into(), "b".into()]).await.unwrap()
    };
    save(&rig, &[Document { due: at(100), ..run("a", None) }, run("b", None)]).await.unwrap();
    assert!(rig.documents.glance(&rig.fleet).await.unwrap().has_runs_due);

    assert_eq!(claim(lease(first, 50)).await, "");
    assert_eq!(claim(lease(first, 100)).await, "a1");
    assert_eq!(
        (extend(lease(second, 105)).await, extend(lease(first, 105)).await),
        (vec![], vec!["a".into()])
    );
    assert_eq!(claim(lease(second, 114)).await, "");
    assert_eq!(claim(lease(second, 115)).await, "a1");
    assert!(extend(lease(first, 116)).await.is_empty());
    // The clock was set back.
    assert_eq!(claim(lease(first, 50)).await, "a1");
}

async fn only_old_documents_with_nothing_due_are_forgotten(rig: Rig) {
    let rollout = |key, time, due| Document { kind: Kind::Rollout, time, due, ..run(key, None) };
    let page = |key: &str| Document { kind: Kind::Targets, parent: key.into(), ..run(key, None) };
    let documents = [
        rollout("a", at(1), None),
        rollout("b", at(1), at(2)),
        rollout("c", at(5), None),
        page("a"),
        page("b"),
    ];
    save(&rig, &documents).await.unwrap();
    for had_any in [true, false] {
        assert_eq!(rig.documents.forget(&rig.fleet, Kind::Rollout, Timestamp(5)).await.unwrap(), had_any);
    }
    assert_eq!(
        (stored(&rig, Kind::Rollout).await, stored(&rig, Kind::Targets).await),
        ("b1 c1".into(), "b1".into())
    );
}
