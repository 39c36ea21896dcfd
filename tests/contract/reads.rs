//! What a batch reads: views, claims, news and deadlines.

use std::time::Duration;

use actonce::{
    engine::Read,
    machine::{Input, Rank, View},
    model::{
        CommandId, CorrelationId, DeviceId, DeviceUpdate, IntentKey, Presence, ReportStatus, Shelf, State,
        Timestamp, TraceContext, TypeName,
    },
};
use serde_json::json;

use crate::rig::{Rig, cancel, names, serve, since, submit, submit_with, witness};

contract! {
    a_command_comes_back_whole_at_every_step,
    a_command_dispatched_at_once_has_one_job_until_it_ends,
    a_job_that_falls_due_is_found_among_newer_ones_that_do_not,
    a_device_comes_back_whole_until_it_is_removed,
    news_names_what_others_touched_and_refreshes_only_those_views,
    a_view_has_the_front_of_each_queue_and_sums_up_the_rest,
    large_commands_shorten_the_front,
    a_joined_id_leads_to_its_command_with_its_own_fingerprint,
    an_intent_leads_to_the_command_that_may_have_acted,
    due_jobs_come_earliest_first_and_leave_when_they_end,
}

async fn a_command_comes_back_whole_at_every_step(rig: Rig) {
    let id = "an \"odd\\ ID,'%";
    let full = submit_with(id, "a", |spec| {
        spec.params =
            json!({ "pin": "é\n\"", "nested": { "list": [1, 2.5, null] } }).as_object().unwrap().clone();
        spec.payload = vec![0, 255, b'\n'].into();
        spec.intent_key = Some(IntentKey::trusted("key"));
        (spec.version, spec.priority, spec.start_time) = (7, -3, Some(Timestamp(1_700_000_000_000_001)));
        spec.correlation_id = CorrelationId::trusted("order");
        spec.labels = [("site".into(), "Köln \"1\"".into())].into();
        let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into();
        spec.trace = TraceContext { traceparent, tracestate: "vendor=1".into() };
    });
    let Input::Submit(mut submission) = full.1 else { unreachable!() };
    submission.expiration = actonce::model::Expiration::At(Timestamp(4_000_000_000_000_001));

    let (mut trail, mut states) = (Vec::new(), Vec::new());
    for step in 0..6 {
        let input = match step {
            0 => Input::Submit(submission.clone()),
            1 => serve("a").1,
            2 => rig.report(id, ReportStatus::Executing).await,
            3 | 4 => rig.report(id, ReportStatus::Unknown).await,
            _ => rig.report(id, ReportStatus::Succeeded).await,
        };
        let (draft, written) = rig.commit(vec![("a", input)]).await;
        let (expected, job) = (draft.commands(&written).remove(0), draft.batch().commands[0].0.job);
        assert_eq!(rig.command(id).await.unwrap(), expected);
        let tracked = rig.view("a").await.commands.remove(id);
        let tracked = tracked.map(|it| (it.job, it.stored_job, it.stored_outcome, it.command));
        assert_eq!(tracked, job.map(|_| (job, true, expected.status.state.is_done(), expected.clone())));

        let (pages, extent) = rig.store.pages(&rig.fleet, written.previous).await.unwrap();
        assert_eq!((pages[0].position, &pages[0].entries), (written.page(0), &draft.pages[0]));
        assert_eq!((extent.head.position, extent.head.fence), (written.position, draft.after.fence));
        trail.extend(draft.pages[0][0].transitions.clone());
        assert_eq!(rig.store.transitions(&rig.fleet, &expected).await.unwrap(), trail);
        states.push(expected.status.state);
    }
    use State::*;
    assert_eq!(states, [Created, Dispatched, Executing, Reconciling, Unknown, Succeeded]);
}

async fn a_command_dispatched_at_once_has_one_job_until_it_ends(rig: Rig) {
    // Chores are done after the steps whose bits are set.
    for chores in 0..8 {
        let id = &chores.to_string();
        for step in 0..3 {
            let input = match step {
                0 => submit(id, "a").1,
                1 => rig.report(id, ReportStatus::Executing).await,
                _ => rig.report(id, ReportStatus::Succeeded).await,
            };
            let (draft, written) = rig.commit(vec![serve("a"), ("a", input)]).await;
            let (expected, job) = (draft.commands(&written).remove(0), draft.batch().commands[0].0.job);
            if chores & (1 << step) != 0 {
                let due = rig.store.due(&rig.fleet, Timestamp(0), Timestamp::NEVER, 9).await.unwrap();
                assert_eq!(
                    Vec::from_iter(due.iter().map(|job| job.due)),
                    Vec::from_iter(job.map(|job| job.due))
                );
                rig.do_chores().await;
            }
            let in_view = rig.view("a").await.commands.into_values().map(|it| (it.command, it.job));
            assert_eq!(Vec::from_iter(in_view), Vec::from_iter(job.map(|_| (expected.clone(), job))));
            let live = rig.store.census(&rig.fleet).await.unwrap().live;
            assert_eq!(live.iter().map(|(_, count, _)| count).sum::<u64>(), u64::from(job.is_some()));
            assert_eq!(
                rig.store.transitions(&rig.fleet, &expected).await.unwrap().len(),
                expected.status.step as usize
            );
            assert_eq!(rig.command(id).await, Some(expected));
        }
    }
}

async fn a_job_that_falls_due_is_found_among_newer_ones_that_do_not(rig: Rig) {
    rig.commit(vec![serve("a"), submit("before", "a")]).await;
    let brief = submit_with("brief", "b", |spec| spec.type_name = TypeName::trusted("bell.ring"));
    let (draft, _) = rig.commit(vec![serve("b"), brief]).await;
    rig.commit(vec![serve("c"), submit("after", "c")]).await;
    let soon = draft.batch().commands[0].0.job.unwrap().due;
    for (until, expected) in [(soon, &["brief"][..]), (Timestamp::NEVER, &["brief", "before", "after"])] {
        let due = rig.store.due(&rig.fleet, Timestamp(0), until, 9).await.unwrap();
        assert_eq!(Vec::from_iter(due.iter().map(|job| job.id.as_str())), expected);
        assert_eq!(rig.store.census(&rig.fleet).await.unwrap().live[0].1, 3);
        assert_eq!(rig.view("c").await.commands.len(), 1);
    }
}

async fn a_device_comes_back_whole_until_it_is_removed(rig: Rig) {
    let state = json!({ "on": true, "name": "é\"" }).as_object().unwrap().clone();
    let update =
        DeviceUpdate { presence: Some(Presence::Online), asleep: true, state, ..DeviceUpdate::default() };
    let (draft, written) = rig.commit(vec![("b", Input::Update(witness(), update))]).await;
    assert_eq!(rig.view("b").await.device.as_ref(), draft.batch().devices[0].1);
    assert!(written.position > written.previous, "A commit with no page still takes a position.");
    assert_eq!(rig.store.served(&rig.fleet).await.unwrap(), [(witness().stream, 1)]);

    rig.commit(vec![("c", Input::Remove)]).await;
    assert_eq!(rig.view("c").await.device, None);
}

async fn news_names_what_others_touched_and_refreshes_only_those_views(rig: Rig) {
    let start = rig.head().await;
    let (other, _) = rig.commit(vec![serve("a"), submit("a1", "a")]).await;
    let (own, written) = rig.commit(vec![submit("b1", "b")]).await;
    let devices = ["a", "b", "c"].map(DeviceId::trusted);

    let snapshot =
        rig.read(Read { own: Some(own.id), cached: devices.iter().collect(), ..since(start) }).await;
    let news = &snapshot.news;
    assert_eq!((names(&news.touched), names(snapshot.views.keys())), (vec!["a"], vec!["a"]));
    assert_eq!((news.rewound, news.skipped, news.barrier), (false, false, false));
    assert_eq!(news.due, other.batch().commands[0].0.job.map(|job| job.due));
    assert_eq!(
        news.pages.iter().map(|page| &page.entries).collect::<Vec<_>>(),
        [&other.pages[0], &own.pages[0]]
    );
    assert_eq!((snapshot.head.position, snapshot.head.fence), (written.position, other.after.fence));

    let pageless = rig.read(Read { with_pages: false, ..since(start) }).await.news;
    assert_eq!((names(&pageless.touched), pageless.pages.len()), (vec!["a", "b"], 0));
    let quiet = rig.read(Read { cached: devices.iter().collect(), ..since(snapshot.head) }).await;
    assert!(quiet.views.is_empty() && quiet.news.touched.is_empty() && quiet.news.pages.is_empty());
    assert!(quiet.head == snapshot.head && quiet.now >= snapshot.now);
}

async fn a_view_has_the_front_of_each_queue_and_sums_up_the_rest(rig: Rig) {
    let ids: Vec<_> = (0..View::FRONT + 5).map(|index| format!("{index:03}")).collect();
    let later = rig.read(since(rig.head().await)).await.now + Duration::from_secs(600);
    rig.commit(ids.iter().map(|id| submit(id, "a")).collect()).await;
    rig.commit(vec![
        submit_with("urgent", "a", |spec| spec.priority = 5),
        submit_with("stop", "a", |spec| spec.type_name = TypeName::trusted("motor.stop")),
        submit_with("later", "a", |spec| spec.start_time = Some(later)),
    ])
    .await;

    let view = rig.view("a").await;
    let front: Vec<_> = ids[..View::FRONT - 1].iter().map(String::as_str).chain(["stop", "urgent"]).collect();
    assert_eq!(names(view.commands.keys()), front);
    let mut backlog: Vec<_> =
        view.backlog.iter().map(|it| (it.shelf, it.count, it.first, it.newest)).collect();
    backlog.sort();
    let command = async |id: &str| rig.command(id).await.unwrap();
    let (next, last, later) =
        (command(&ids[View::FRONT - 1]).await, command(&ids[ids.len() - 1]).await, command("later").await);
    assert_eq!(
        backlog,
        [
            (Shelf::Waiting, 6, Rank::of(&next), last.number),
            (Shelf::Scheduled, 1, Rank::of(&later), later.number)
        ]
    );
    assert!(
        view.backlog.iter().all(|it| (it.lane.as_str(), it.type_name.as_str()) == ("main", "door.unlock"))
    );
}

async fn large_commands_shorten_the_front(rig: Rig) {
    let large = |id| submit_with(id, "a", |spec| spec.payload = vec![7; View::FRONT_BYTES * 2 / 3].into());
    rig.commit(vec![large("1"), large("2"), large("3")]).await;
    let view = rig.view("a").await;
    assert_eq!((names(view.commands.keys()), view.backlog[0].count), (vec!["1", "2"], 1));
}

async fn a_joined_id_leads_to_its_command_with_its_own_fingerprint(rig: Rig) {
    let keyed = |id| submit_with(id, "a", |spec| spec.intent_key = Some(IntentKey::trusted("key")));
    rig.commit(vec![keyed("first"), cancel("unseen", "")]).await;
    let (draft, _) = rig.commit(vec![keyed("second")]).await;
    let first = rig.command("first").await.unwrap();
    assert_eq!(rig.command("second").await.as_ref(), Some(&first));

    let ids = ["first", "second", "unseen", "free"].map(CommandId::trusted);
    let named = rig.read(Read { ids: ids.iter().collect(), ..since(rig.head().await) }).await.named;
    assert_eq!(names(named.ids.keys()), ["first", "second", "unseen"]);
    let joined = &named.ids["second"];
    assert_eq!((&joined.command, joined.fingerprint), (&first, draft.batch().joins[0].1.fingerprint));
    assert_eq!(joined.job.map(|job| (job.shelf, job.due)), Some((Shelf::Waiting, first.terms.expire_time)));
    assert!(named.ids["unseen"].command.was_never_seen() && named.ids["unseen"].job.is_none());
}

async fn an_intent_leads_to_the_command_that_may_have_acted(rig: Rig) {
    let key = IntentKey::trusted("key");
    let keyed = |id, device| submit_with(id, device, |spec| spec.intent_key = Some(key.clone()));
    let holder = async || {
        let mut named = rig.read(Read { intents: vec![&key], ..since(rig.head().await) }).await.named;
        named
            .intents
            .remove(&key)
            .map(|claim| (claim.command.id().to_string(), claim.command.terms.intent_round))
    };
    assert_eq!(holder().await, None);
    rig.commit(vec![serve("a"), keyed("first", "a")]).await;
    rig.commit(vec![("a", rig.report("first", ReportStatus::Rejected).await)]).await;
    assert_eq!(holder().await, Some(("first".into(), 0)));
    rig.commit(vec![keyed("second", "b")]).await;
    rig.commit(vec![cancel("second", "b")]).await;
    assert_eq!(holder().await, Some(("second".into(), 1)));
    rig.commit(vec![("a", rig.report("first", ReportStatus::Succeeded).await)]).await;
    assert_eq!(holder().await, Some(("first".into(), 0)));
}

async fn due_jobs_come_earliest_first_and_leave_when_they_end(rig: Rig) {
    let now = rig.read(since(rig.head().await)).await.now;
    let minute = |count: u64| now + Duration::from_secs(60 * count);
    let at = |id, device, count| submit_with(id, device, |spec| spec.start_time = Some(minute(count)));
    rig.commit(vec![at("third", "a", 30), at("first", "b", 10), at("second", "a", 20)]).await;
    let due = async |from, until, limit| {
        let jobs = rig.store.due(&rig.fleet, minute(from), minute(until), limit).await.unwrap();
        jobs.iter()
            .map(|job| format!("{} {} {}", job.id, job.device, job.due.since(now).as_secs() / 60))
            .collect::<Vec<_>>()
    };
    assert_eq!(due(10, 30, 9).await, ["first b 10", "second a 20", "third a 30"]);
    assert_eq!(due(11, 40, 1).await, ["second a 20"]);
    rig.commit(vec![cancel("first", "b")]).await;
    assert_eq!(due(0, 29, 9).await, ["second a 20"]);
}
