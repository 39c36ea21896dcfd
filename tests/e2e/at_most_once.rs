//! A command runs once, whatever repeats, fails or dies on its way.

use actonce::client::{self, Client, Command};
use futures_util::future::join_all;
use pb::{Disposition, Effect, State};
use serde_json::json;

use crate::harness::*;

/// What the server sends only to store a new command.
pub const WRITE: &str = "\"SUBMITTED\"";

#[tokio::test]
async fn two_hundred_copies_make_one_run_one_trail_and_one_event() {
    let (database, server) = start(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();

    let answers = join_all((0..200).map(|_| server.submit(spec("a", "door-1", "door.unlock")))).await;
    let told = |wanted| answers.iter().flatten().filter(|answer| answer.disposition() == wanted).count();
    assert_eq!((told(Disposition::New), told(Disposition::Duplicate)), (1, 199));
    let done = server.wait_for("a", State::Succeeded).await;
    let other = spec_with("a", "door-1", "door.unlock", json!({"seconds": 5}));
    assert_eq!(refused(server.submit(other).await), "ID_REUSED stored=no");
    assert_eq!(refused(server.submit(spec("a", "lamp-1", "door.unlock")).await), "ID_REUSED stored=no");
    server.cli(&["send", "door-1", "door.unlock", "--id", "a"]).await.exits(0).says("duplicate");

    server.outcome_of(spec("last", "door-1", "door.unlock")).await;
    let streamed: Vec<_> = stream.events(2).await.into_iter().map(|event| event.command_id).collect();
    assert_eq!(streamed, ["a", "last"]);
    assert_eq!(worker.runs(), ["a", "last"]);
    assert_eq!(database.count("actonce.audit_log WHERE command_id = 'a'").await, i64::from(done.step));
    assert_eq!(database.count("actonce.audit_log WHERE command_id = 'a' AND to_state = 'created'").await, 1);
}

#[tokio::test]
async fn a_failed_claim_stores_nothing_runs_nothing_and_spares_its_neighbours() {
    let (database, server) = start(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    database.execute("ALTER TABLE actonce.commands ADD CONSTRAINT fault CHECK (command_id <> 'bad')").await;
    assert!(refused(server.submit(spec("bad", "door-1", "door.unlock")).await).ends_with("stored=no"));

    let results =
        server.batch(["a", "bad", "b"].map(|id| spec(id, "door-1", "door.unlock")), LONG_WAIT).await;
    assert_eq!(results[1].as_ref().unwrap_err().stored, "no");
    assert_eq!(worker.runs(), ["a", "b"]);
    assert_eq!(refused(server.get("bad").await), "UNKNOWN_COMMAND stored=no");
    assert_eq!(database.count("actonce.audit_log WHERE command_id = 'bad'").await, 0);
}

#[tokio::test]
async fn the_server_finds_a_commit_whose_reply_was_lost_and_delivers_it_once() {
    let (_database, proxy, server) = start_through_proxy(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    proxy.drop_reply_to(WRITE);
    let (answer, ()) = tokio::join!(server.submit(spec("a", "door-1", "door.unlock")), async {
        proxy.reply_dropped().await;
        proxy.cut();
    });
    assert_eq!(answer.unwrap().disposition(), Disposition::New);
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, pb::ReportStatus::Succeeded).await;
    assert_eq!(reasons(&server.get("a").await.unwrap()), ["SUBMITTED", "DISPATCHED", "SUCCEEDED"]);
    assert_eq!(worker.delivered(), ["a"]);
}

#[tokio::test]
async fn a_client_in_doubt_looks_the_id_up_and_the_command_runs_once() {
    let (_database, proxy, server) = start_through_proxy(CATALOG).await;
    proxy.drop_reply_to(WRITE);
    let client = Client::new(&client::Server::new(&server.url()).unwrap());
    let (sent, worker) = tokio::join!(client.send(Command::new("a", "door-1", "door.unlock")), async {
        proxy.reply_dropped().await;
        proxy.refuse();
        until("the server to give up", async || server.stderr().contains("The database failed")).await;
        proxy.resume();
        ExecWorker::start(&server, "w1", &["door-1"]).await
    });
    let sent = sent.unwrap();
    assert_eq!((sent.disposition, sent.receipt.state()), (None, State::Succeeded));
    assert_eq!(worker.runs(), ["a"]);
}

#[tokio::test]
async fn nothing_runs_while_the_journal_cannot_save_begun() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-2"]).await;
    worker.fail_saves(|record| record.is_begun());
    let receipt = server.outcome_of(spec("a", "door-2", "card.charge")).await;
    assert!(matches!(receipt.state(), State::Expired | State::Unknown), "{receipt:?}");
    assert_eq!(worker.runs(), [""; 0]);
}

#[tokio::test]
async fn an_outcome_that_the_journal_cannot_save_is_unknown_and_not_run_again() {
    let (_database, server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server.submit(doing("a", "door-1", "door.unlock", "hang")).await.unwrap();
    worker.wait_for_runs(1).await;
    worker.fail_saves(|_| true);
    worker.release();
    assert_eq!(server.wait_for("a", State::Unknown).await.effect(), Effect::Possible);

    worker.fail_saves(|_| false);
    server.submit(doing("a", "door-1", "door.unlock", "hang")).await.unwrap();
    server.outcome_of(spec("b", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs(), ["a", "b"]);
}

#[tokio::test]
async fn an_outcome_reached_while_the_server_is_dead_arrives_after_its_restart() {
    let (_database, mut server) = start(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.hold();
    let mut caller = Process::spawn(server.command(&["send", "door-1", "door.unlock", "--id", "a"]));
    worker.wait_for_runs(1).await;
    server.kill();
    worker.release();
    server.restart().await;
    caller.exit().await.exits(0).says("Succeeded");
    assert_eq!(worker.runs(), ["a"]);
}

#[tokio::test]
async fn a_dispatch_is_flushed_even_where_commits_are_asynchronous() {
    let (database, mut server) = start(CATALOG).await;
    let name = &database.name;
    database
        .execute(&format!(
            "ALTER DATABASE {name} SET synchronous_commit = off;
             CREATE TABLE seen (setting text);
             CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS
                 $$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON actonce.log INITIALLY DEFERRED
                 FOR EACH ROW EXECUTE FUNCTION see()"
        ))
        .await;
    server.restart().await;
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    assert_eq!(database.value::<String>("SELECT setting FROM seen").await, "on");
}
