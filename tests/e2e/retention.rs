//! With a history retention, what has ended is pruned and then forgotten, and nothing else is touched.

use pb::{Disposition, State, worker_event::Event};

use crate::harness::*;

async fn start_pruning() -> (Database, Server) {
    let database = Database::fresh().await;
    let serve = ["serve", "--no-auth", "--history-retention", "1s", "--database-url", &database.url()];
    let server = Server::start_with(actonce(&serve)).await;
    server.apply(CATALOG).await;
    (database, server)
}

async fn end_dedup_retention(database: &Database, which: &str) {
    let sql = format!(
        "SELECT pg_advisory_xact_lock(hashtext('actonce.prune'), hashtext('default'));
         UPDATE actonce.commands SET keep_until = now() WHERE {which}; UPDATE actonce.to_forget SET due = now()"
    );
    database.execute(&sql).await;
}

/// Prunes all that has ended, however lately.
const PRUNE: &str = "DO $$ BEGIN WHILE actonce.prune('default', 0) LOOP END LOOP; END $$";

async fn assert_whole(server: &Server, id: &str) {
    let kept = server.get(id).await.unwrap();
    assert!(!kept.abridged && kept.transitions.len() == kept.step as usize, "{kept:?}");
    assert_eq!(kept.payload, id.as_bytes());
}

fn with_body(id: &str, device: &str) -> pb::CommandSpec {
    pb::CommandSpec { payload: id.to_owned().into(), ..spec(id, device, "door.unlock") }
}

#[tokio::test]
async fn the_retention_leaves_a_receipt_that_still_stops_copies_and_spares_what_is_open() {
    let (database, server) = start_pruning().await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let cursor = server.cursor().await;
    server.submit(doing("live", "lamp-1", "door.unlock", "work")).await.unwrap();
    server.outcome_of(doing("review", "door-1", "door.unlock", "be unsure")).await;
    let old =
        |id| pb::CommandSpec { intent_key: "order".into(), ..doing(id, "door-1", "door.unlock", "work") };
    server.outcome_of(old("old")).await;

    let pruned = eventually("pruning", async || {
        server.get("old").await.ok().filter(|it| it.abridged && it.result.is_none())
    })
    .await;
    assert_eq!((pruned.state(), pruned.params.unwrap_or_default().fields.len()), (State::Succeeded, 0));
    assert_eq!(database.count("actonce.trail('old')").await, 0);
    for id in ["live", "review"] {
        let kept = server.get(id).await.unwrap();
        assert!(!kept.abridged && kept.transitions.len() == kept.step as usize, "{kept:?}");
    }
    assert_eq!(server.submit(old("old")).await.unwrap().disposition(), Disposition::Duplicate);
    assert_eq!(server.submit(old("again")).await.unwrap().disposition(), Disposition::SameIntent);
    assert_eq!(refused(server.submit(spec("old", "door-1", "door.unlock")).await), "ID_REUSED stored=no");
    assert_eq!(refused(server.stream_after(&cursor, false).await), "CURSOR_PRUNED stored=no");
    assert_eq!(worker.runs(), ["review", "old"]);

    end_dedup_retention(&database, "number IS NOT NULL").await;
    until("the receipt to be forgotten", async || server.get("old").await.is_err()).await;
    assert_eq!(database.count("actonce.commands").await, 2);
}

#[tokio::test]
async fn forgetting_a_receipt_spares_those_that_ended_with_it() {
    let (database, server) = start_pruning().await;
    server.submit_all(["a", "b", "c"].map(|id| with_ttl(spec(id, "lamp-1", "door.unlock"), 1))).await;
    until("pruning", async || database.count("actonce.bodies").await == 0).await;
    assert_eq!(database.count("actonce.outcomes").await, 1);

    end_dedup_retention(&database, "command_id = 'b'").await;
    until("the receipt to be forgotten", async || server.get("b").await.is_err()).await;
    let created_before = server.get("a").await.unwrap().expire_time;
    assert_eq!(
        server.listed(pb::ListCommandsRequest { created_before, ..Default::default() }).await,
        ["c", "a"]
    );
    assert_eq!(database.count("actonce.receipts WHERE state = 'expired'").await, 2);

    end_dedup_retention(&database, "true").await;
    until("the rest to be forgotten", async || database.count("actonce.commands").await == 0).await;
    assert_eq!(database.count("actonce.outcomes").await + database.count("actonce.arrivals").await, 0);
}

#[tokio::test]
async fn pruning_spares_the_bodies_and_trails_that_share_its_rows_and_rewrites_no_command() {
    let (database, server) = start(CATALOG).await;
    let ids: Vec<_> = (0..100).map(|index| format!("a\",\"{index}")).collect();
    let lives = |index: usize| index % 40 == 7;
    let command =
        |(index, id): (_, &String)| with_ttl(with_body(id, "lamp-1"), if lives(index) { 600_000 } else { 1 });
    server.submit_all(ids.iter().enumerate().map(command)).await;
    until("the deadlines", async || database.count("actonce.receipts WHERE state = 'expired'").await == 97)
        .await;
    let versions = "SELECT string_agg(xmin::text, ' ' ORDER BY number) FROM actonce.commands";
    let before: String = database.value(versions).await;

    database.execute(PRUNE).await;
    for (index, id) in ids.iter().enumerate() {
        if lives(index) {
            assert_whole(&server, id).await;
        } else {
            let pruned = server.get(id).await.unwrap();
            assert!(
                pruned.abridged && pruned.payload.is_empty() && pruned.transitions.is_empty(),
                "{pruned:?}"
            );
        }
    }
    assert_eq!((database.count("actonce.bodies").await, database.count("actonce.audit_log").await), (3, 3));
    assert_eq!(database.value::<String>(versions).await, before);
}

#[tokio::test]
async fn a_command_that_is_pruned_twice_takes_no_neighbour_with_it() {
    let (database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit_all([with_body("twice", "door-1"), with_ttl(with_body("live", "lamp-1"), 600_000)]).await;
    let attempt = worker.delivery().await.0;
    worker.tell([Event::Report(report(&attempt, pb::ReportStatus::Succeeded))]).await;
    database.execute(PRUNE).await;

    worker.tell([Event::Report(report(&attempt, pb::ReportStatus::Failed))]).await;
    server.cli(&["resolve", "twice", "--acted", "--note", "Seen"]).await.exits(0);
    database.execute(PRUNE).await;
    assert_eq!(database.count("actonce.trail('twice')").await, 0);
    assert_whole(&server, "live").await;
}

#[tokio::test]
async fn a_command_that_comes_up_for_review_while_it_is_being_pruned_keeps_everything() {
    let (database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit(with_body("a", "door-1")).await.unwrap();
    let attempt = worker.delivery().await.0;
    worker.tell([Event::Report(report(&attempt, pb::ReportStatus::Succeeded))]).await;

    // Holds the pruner up once it has chosen, and before it takes the fleet's lock.
    let (obstacle, pruner) = (database.connect().await, database.connect().await);
    obstacle.batch_execute("BEGIN; SELECT FROM actonce.bodies FOR UPDATE").await.unwrap();
    let (pruned, ()) = tokio::join!(pruner.batch_execute(PRUNE), async {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
        until("the pruner to wait", async || database.count(waiting).await == 1).await;
        worker.tell([Event::Report(report(&attempt, pb::ReportStatus::Failed))]).await;
        obstacle.batch_execute("ROLLBACK").await.unwrap();
    });
    assert_eq!(pruned.unwrap_err().code().unwrap().code(), "40001");
    database.execute(PRUNE).await;
    assert_whole(&server, "a").await;
}

#[tokio::test]
async fn under_a_stricter_isolation_a_write_waits_for_the_pruner_and_does_not_undo_its_step() {
    let (database, server) = start(CATALOG).await;
    server.outcome_of(with_ttl(with_body("a", "lamp-1"), 1)).await;
    let (obstacle, pruner) = (database.connect().await, database.connect().await);
    obstacle.batch_execute("BEGIN; SELECT FROM actonce.bodies FOR UPDATE").await.unwrap();
    pruner.batch_execute("SET default_transaction_isolation = 'repeatable read'").await.unwrap();
    let prune = async {
        // A sweep may have had the lock just before.
        while pruner.batch_execute(PRUNE).await.is_err() {}
    };
    tokio::join!(prune, async {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
        until("the pruner to wait", async || database.count(waiting).await == 1).await;
        assert!(!database.value::<bool>("SELECT actonce.try_lock('default')").await);
        obstacle.batch_execute("ROLLBACK").await.unwrap();
    });
    assert!(server.get("a").await.unwrap().abridged);
}
