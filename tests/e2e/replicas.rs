//! Several servers on one database.

use std::cell::Cell;

use actonce::client::{self, Client, Command};
use futures_util::future::join_all;
use pb::{Disposition, State};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::*;

#[tokio::test]
async fn replicas_start_together_on_an_empty_database_and_share_the_work_by_polling() {
    let database = Database::fresh().await;
    let url = database.url();
    let (front, middle, back) = tokio::join!(Server::start(&url), Server::start(&url), Server::start(&url));
    front.apply(CATALOG).await;
    let worker = ExecWorker::start(&middle, "w1", &["door-1"]).await;
    let mut stream = back.stream_after(&front.cursor().await, false).await.unwrap();
    assert_eq!(front.outcome_of(spec("a", "door-1", "door.unlock")).await.state(), State::Succeeded);
    assert_eq!(stream.events(1).await[0].command_id, "a");
    assert_eq!(
        back.submit(spec("a", "door-1", "door.unlock")).await.unwrap().disposition(),
        Disposition::Duplicate
    );
    assert_eq!(worker.runs(), ["a"]);
    // A notification takes a lock that every database shares, and a listener can go deaf.
    assert_eq!(
        database.count("pg_proc WHERE pronamespace = 'actonce'::regnamespace AND prosrc ~* 'notify'").await,
        0
    );
}

#[tokio::test]
async fn overlapping_batches_in_opposite_orders_claim_and_run_each_id_once() {
    let (database, first) = start(CATALOG).await;
    let second = Server::start(&database.url()).await;
    let names: Vec<_> = (0..20).map(|index| format!("door-{index}")).collect();
    let devices: Vec<_> = names.iter().map(String::as_str).collect();
    let workers =
        [SdkWorker::start(&first, "w1", &devices).await, SdkWorker::start(&second, "w2", &devices).await];
    let mut ids = Vec::new();
    for round in 0..5 {
        let batch: Vec<_> = (0..60)
            .map(|index| spec(&format!("{round}-{index}"), devices[index % 20], "door.unlock"))
            .collect();
        let (forwards, backwards) =
            tokio::join!(first.batch(batch.clone(), None), second.batch(batch.iter().rev().cloned(), None));
        for (one, other) in forwards.into_iter().zip(backwards.into_iter().rev()) {
            let mut told = [one.unwrap().disposition(), other.unwrap().disposition()];
            told.sort();
            assert_eq!(told, [Disposition::New, Disposition::Duplicate]);
        }
        ids.extend(batch.into_iter().map(|command| command.command_id));
    }
    until("every outcome", async || {
        database.count("actonce.receipts WHERE state = 'succeeded'").await == 300
    })
    .await;
    let mut runs = [workers[0].runs(), workers[1].runs()].concat();
    runs.sort();
    ids.sort();
    assert_eq!(runs, ids);
}

#[tokio::test]
async fn one_id_or_intent_key_sent_to_two_devices_on_two_replicas_is_taken_once() {
    let (database, first) = start(CATALOG).await;
    let second = Server::start(&database.url()).await;
    for round in 0..20 {
        let command = |device: &str| match round % 2 {
            0 => spec(&round.to_string(), device, "door.unlock"),
            _ => pb::CommandSpec {
                intent_key: round.to_string(),
                ..spec(&format!("{device} {round}"), device, "door.unlock")
            },
        };
        let (one, other) = tokio::join!(first.submit(command("door-1")), second.submit(command("lamp-1")));
        assert!(refused(one.and(other)).ends_with("_REUSED stored=no"));
    }
    assert_eq!(database.count("actonce.jobs").await, 20);
}

#[tokio::test]
async fn a_sweep_loses_to_a_result_that_commits_between_its_read_and_its_write() {
    let quick = "types.read = { side_effect = 'none', ack_timeout = '3s' }";
    let (database, server) = start(quick).await;
    let _sweeper = Server::start(&database.url()).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["meter"]).await;
    let gate = database.connect().await;
    server.submit(spec("a", "meter", "read")).await.unwrap();
    let (attempt, _) = worker.delivery().await;

    // The result's write queues for the fleet's lock, and then the other replica's timeout queues behind it.
    database.execute("SELECT actonce.catch_up('default', 'infinity')").await;
    gate.batch_execute("BEGIN; SELECT actonce.lock('default')").await.unwrap();
    tokio::join!(worker.report(&attempt, pb::ReportStatus::Succeeded), async {
        let queued = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'
                      AND query LIKE '%actonce.write(%'";
        until("both writes to queue", async || database.count(queued).await == 2).await;
        gate.batch_execute("COMMIT").await.unwrap();
    });
    server.submit(spec("b", "meter", "read")).await.unwrap();
    assert_eq!(worker.delivery().await.0.command_id, "b");
    assert_eq!(reasons(&server.get("a").await.unwrap()), ["SUBMITTED", "DISPATCHED", "SUCCEEDED"]);
}

#[tokio::test]
async fn a_replica_frozen_under_load_blocks_nobody_and_repeats_nothing_when_it_thaws() {
    let (database, server) = start(CATALOG).await;
    let mut frozen = Server::start(&database.url()).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let commands: Vec<_> = (0..100).map(|index| spec(&index.to_string(), "door-1", "door.unlock")).collect();
    let calls = frozen.commands();
    let submit = async |command: &pb::CommandSpec| {
        calls
            .clone()
            .submit_command(pb::SubmitCommandRequest { command: Some(command.clone()), wait: LONG_WAIT })
            .await
    };
    let (answers, ()) = tokio::join!(join_all(commands.iter().map(submit)), async {
        worker.wait_for_runs(1).await;
        frozen.freeze();
        server.batch(commands.clone(), LONG_WAIT).await;
        assert_eq!(worker.runs().len(), 100);
        frozen.thaw();
    });
    assert!(answers.into_iter().flatten().all(|answer| answer.into_inner().command.unwrap().done));
    frozen.outcome_of(spec("last", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs().len(), 101);
}

#[tokio::test]
async fn a_rolling_restart_of_replicas_and_worker_under_load_makes_no_unknowns() {
    let (database, first) = start(CATALOG).await;
    let mut replicas = [first, Server::start(&database.url()).await];
    let balancer = Proxy::to(replicas[0].address()).await;
    let mut worker = ExecWorker::spawn(&balancer.url(), "w1", &["door-1", "lamp-1"], |_| {});
    let client = Client::new(&client::Server::new(&balancer.url()).unwrap());
    let (sent, stopping) = (Cell::new(0), Cell::new(false));
    let expiry = std::time::SystemTime::now() + std::time::Duration::from_secs(300);

    let load = join_all(["door-1", "lamp-1"].repeat(3).into_iter().map(async |device| {
        while !stopping.get() {
            let command = Command::new(Command::fresh_id(), device, "card.charge").expire_time(expiry);
            let receipt = client.send(command).await.unwrap().receipt;
            assert_eq!(receipt.state(), State::Succeeded, "{receipt:?}");
            sent.set(sent.get() + 1);
        }
    }));
    let more_load = async || {
        let goal = sent.get() + 15;
        until("more outcomes", async || sent.get() >= goal).await;
    };
    tokio::join!(load, async {
        for leaving in [0, 1, 0] {
            more_load().await;
            balancer.redirect(replicas[1 - leaving].address());
            replicas[leaving].terminate().await.exits(0);
            replicas[leaving].restart().await;
            more_load().await;
            worker.terminate().await.exits(0);
            worker.respawn();
        }
        stopping.set(true);
    });
    assert_eq!(database.count("actonce.audit_log WHERE to_state = 'unknown'").await, 0);
    assert_eq!(worker.runs().len(), sent.get());
}

#[tokio::test]
async fn sigterm_ends_a_replica_whoever_is_connected_and_leaves_no_unknown() {
    let (_database, mut server) = start(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let _deaf_worker = ScriptedWorker::attach(&server, "w2", &["lamp-1"]).await;
    let _watcher = server.stream_after(&server.cursor().await, true).await.unwrap();
    let _silent = TcpStream::connect(server.address()).await.unwrap();
    let mut stalled = TcpStream::connect(server.address()).await.unwrap();
    stalled.write_all(b"PRI * HTTP/2.0\r\n").await.unwrap();
    let request = pb::SubmitCommandRequest {
        command: Some(doing("a", "door-1", "card.charge", "hang")),
        wait: LONG_WAIT,
    };
    let mut calls = server.commands();

    let (waited, _) = tokio::join!(calls.submit_command(request), async {
        worker.wait_for_runs(1).await;
        server.terminate().await.exits(0)
    });
    assert!(!waited.unwrap().into_inner().command.unwrap().done);
    worker.release();
    server.restart().await;
    assert!(!server.wait_for("a", State::Succeeded).await.late);
}
