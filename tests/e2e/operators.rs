//! Review, rulings, holds, pauses and policy revisions.

use pb::{Effect, ReportStatus, State};

use crate::harness::*;

async fn in_review(server: &Server) -> Vec<String> {
    let filter = Some(pb::CommandFilter { needs_review: true, ..Default::default() });
    server.listed(pb::ListCommandsRequest { filter, ..Default::default() }).await
}

#[tokio::test]
async fn an_unknown_holds_its_lane_until_a_ruling_whose_compensation_runs_once() {
    let dose = "types.dose = { side_effect = 'irreversible', compensation = 'door.unlock' }";
    let (_database, mut server) = start(&format!("{dose}{CATALOG}")).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server.cli(&["send", "door-1", "dose", r#"{"do": "be unsure"}"#, "--id", "a"]).await.exits(3);
    server.submit(spec("b", "door-1", "door.unlock")).await.unwrap();
    server.restart().await;
    assert_eq!(server.wait_for_reason("b", "HELD").await.related_command_id, "a");
    assert_eq!(in_review(&server).await, ["a"]);

    let ruling = ["resolve", "a", "--acted", "--note", "Seen on camera", "--compensate", "--json"];
    server.cli(&[&ruling[..], &["--expected-step", "1"]].concat()).await.exits(1).says("step");
    assert!(server.get("compensate/a").await.is_err());
    for duplicate in [false, true] {
        assert_eq!(server.cli(&ruling).await.exits(0).json()["duplicate"], duplicate);
    }
    let ruled = server.wait_for("a", State::Succeeded).await;
    assert!(ruled.evidence() == pb::Evidence::Operator && ruled.message.contains("Seen on camera"));
    assert_eq!(server.wait_for("compensate/a", State::Succeeded).await.related_command_id, "a");
    assert_eq!(worker.runs(), ["a", "b", "compensate/a"]);
    assert_eq!(in_review(&server).await, [""; 0]);
}

#[tokio::test]
async fn one_ruling_covers_a_dead_gateways_unknowns_and_no_others() {
    let quick = "types.dose = { side_effect = 'action', retry = 'never', ack_timeout = '200ms', dispatch_timeout = '5m' }";
    let (database, server) = start(&format!("{quick}{CATALOG}")).await;
    let devices: Vec<_> = (0..1100).map(|index| format!("pump-{index}")).collect();
    let hello =
        pb::Hello { worker_id: "dead".into(), journal_id: "j".into(), capacity: 4000, ..Default::default() };
    let mut gateway = ScriptedWorker::attach_with(&server.url(), hello).await.unwrap();
    let serve = |id: &String| pb::DeviceUpdate { device_id: id.clone(), ..Default::default() };
    gateway.tell(devices.iter().map(serve).map(pb::worker_event::Event::Device)).await;
    server.submit_all(devices.iter().map(|device| spec(device, device, "dose"))).await;
    let _alive = SdkWorker::start(&server, "alive", &["door-1"]).await;
    server.outcome_of(doing("other", "door-1", "card.charge", "be unsure")).await;
    until("every unknown", async || in_review(&server).await.len() == 1101).await;

    let ruling = ["resolve", "--worker", "dead", "--did-not-act", "--note", "Unplugged", "--json"];
    let preview = server.cli(&[&ruling[..], &["--dry-run"]].concat()).await.exits(0);
    assert_eq!((preview.stdout.lines().count(), in_review(&server).await.len()), (1100, 1101));
    server.cli(&ruling).await.exits(0);
    assert_eq!(in_review(&server).await, ["other"]);
    assert_eq!(database.count("actonce.receipts WHERE state = 'failed' AND effect = 'none'").await, 1100);
}

#[tokio::test]
async fn a_contradiction_keeps_the_outcome_frees_the_lane_once_and_asks_for_review() {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    server.submit_all(["a", "b", "c"].map(|id| spec(id, "door-1", "door.unlock"))).await;
    let (attempt, _) = worker.delivery().await;
    for status in [ReportStatus::Succeeded, ReportStatus::Failed, ReportStatus::Accepted] {
        worker.report(&attempt, status).await;
    }
    let receipt = server.get("a").await.unwrap();
    assert_eq!(
        (receipt.state(), receipt.effect(), receipt.needs_review),
        (State::Succeeded, Effect::Confirmed, true)
    );
    assert_eq!(stream.events(2).await[1].transition.as_ref().unwrap().reason, "CONTRADICTION");
    assert_eq!(worker.delivered(), ["a", "b"]);
    server.cli(&["resolve", "a", "--dismiss", "--note", "A firmware fault"]).await.exits(0);
    assert_eq!(in_review(&server).await, [""; 0]);
}

#[tokio::test]
async fn a_pause_of_each_scope_holds_on_every_replica_until_it_is_lifted() {
    let (database, server) = start(CATALOG).await;
    let other = Server::start(&database.url()).await;
    let worker = SdkWorker::start(&other, "w1", &["door-1"]).await;
    let scopes = [&["--fleet"][..], &["--worker", "w1"], &["--type", "door.unlock"], &["--device", "door-1"]];
    for (earlier, scope) in scopes.into_iter().enumerate() {
        let id = scope.concat();
        server.cli(&[&["pause", "--note", "Fire drill"], scope].concat()).await.exits(0);
        other.submit(spec(&id, "door-1", "door.unlock")).await.unwrap();
        assert!(server.wait_for_reason(&id, "PAUSED").await.message.contains("Fire drill"));
        let brief =
            other.outcome_of(with_ttl(spec(&format!("brief {id}"), "door-1", "door.unlock"), 50)).await;
        assert_eq!((brief.state(), worker.runs().len()), (State::Expired, earlier));
        server.cli(&[&["resume"], scope].concat()).await.exits(0);
        server.wait_for(&id, State::Succeeded).await;
    }
    server.cli(&["pause", "--type", "door.unlok"]).await.exits(1).says("door.unlock");
}

#[tokio::test]
async fn a_command_keeps_its_revision_and_an_override_reaches_only_later_ones() {
    let (_database, server) = start(CATALOG).await;
    server.submit(doing("old", "door-1", "meter.read", "be unsure")).await.unwrap();
    let stricter = "[[overrides]]\nmatch = { labels = { link = 'radio' } }\nset = { retry = 'never' }";
    server.apply(&format!("{CATALOG}{stricter}")).await;
    server.cli(&["devices", "label", "door-1", "link=radio"]).await.exits(0);
    let _worker = SdkWorker::start(&server, "w1", &["door-1", "lamp-1"]).await;
    server.submit(doing("new", "door-1", "meter.read", "be unsure")).await.unwrap();
    server.submit(doing("unlabelled", "lamp-1", "meter.read", "be unsure")).await.unwrap();
    for (id, revision, attempts) in [("old", 1, 3), ("new", 2, 1), ("unlabelled", 2, 3)] {
        let receipt = server.wait_for(id, State::Unknown).await;
        assert_eq!((receipt.policy_revision, receipt.attempts), (revision, attempts), "{id}");
    }
}
