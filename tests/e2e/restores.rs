//! A database that has gone back in time: restored from a backup or a dump, or failed over.

use pb::State;

use crate::harness::*;

async fn recover(database: &Database) {
    run(actonce(&["recover", "--database-url", &database.url()])).await.exits(0).says("new epoch");
}

/// A server with the unsafe command `a` and the query `q` waiting for a worker.
async fn with_waiting_commands(url: &str, options: &[&str]) -> Server {
    let server =
        Server::start_with(actonce(&[&["serve", "--no-auth", "--database-url", url], options].concat()))
            .await;
    server.apply(CATALOG).await;
    server.submit_all([spec("a", "door-1", "door.unlock"), spec("q", "lamp-1", "meter.read")]).await;
    server
}

/// Runs the waiting commands, and ends the worker with its journal.
async fn let_them_act(server: &Server) {
    let _worker = SdkWorker::start(server, "lost", &["door-1", "lamp-1"]).await;
    for id in ["a", "q"] {
        server.wait_for(id, State::Succeeded).await;
    }
}

/// A new journal knows nothing of what has run, so only the server can keep `a` from running again.
async fn assert_only_the_query_runs(server: &Server) {
    let worker = SdkWorker::start(server, "new", &["door-1", "lamp-1"]).await;
    let receipt = server.wait_for("a", State::Unknown).await;
    assert_eq!((&*receipt.reason, receipt.needs_review), ("DATABASE_REWOUND", true));
    server.wait_for("q", State::Succeeded).await;
    server.outcome_of(spec("next", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs(), ["q", "next"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn after_a_base_backup_and_recover_unsafe_commands_are_unknown_and_later_cursors_refused() {
    let mut cluster = Cluster::start(&[]);
    let mut server = with_waiting_commands(&cluster.database().url(), &[]).await;
    let (early, backup) = (server.cursor().await, cluster.backup());
    let_them_act(&server).await;
    let late = server.cursor().await;
    server.kill();
    cluster.restore(backup);
    recover(&cluster.database()).await;
    server.restart().await;

    assert_only_the_query_runs(&server).await;
    assert_eq!(server.stream_after(&late, false).await.unwrap_err().code(), tonic::Code::OutOfRange);
    assert!(
        server
            .stream_after(&early, false)
            .await
            .unwrap()
            .events(3)
            .await
            .iter()
            .any(|it| it.command_id == "a")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_running_replica_notices_a_restore_even_from_before_its_epoch() {
    let mut cluster = Cluster::start(&[]);
    let server = with_waiting_commands(&cluster.database().url(), &[]).await;
    let (first, second) = (cluster.backup(), cluster.backup());
    let_them_act(&server).await;
    for backup in [first, second] {
        cluster.restore(backup);
        assert_only_the_query_runs(&server).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_restored_dump_is_noticed_and_a_journal_proves_what_acted() {
    let (cluster, folder) = (Cluster::start(&[]), scratch());
    let (original, restored) = (cluster.database(), cluster.database().sibling().await);
    let mut server = with_waiting_commands(&original.url(), &[]).await;
    let dump = folder.path().join("dump").display().to_string();
    run(program(cluster.program("pg_dump"), &["-Fc", "-f", &dump, &original.url()])).await.exits(0);
    let proxy = Proxy::to(server.address()).await;
    let worker = SdkWorker::spawn(&proxy.url(), "w1", &["door-1"]);
    server.wait_for("a", State::Succeeded).await;
    let late = server.cursor().await;
    server.kill();

    run(program(cluster.program("pg_restore"), &["-d", &restored.url(), &dump])).await.exits(0);
    run(actonce(&["doctor", "--database-url", &restored.url()])).await.exits(1).says("actonce recover");
    let server = Server::start(&restored.url()).await;
    assert_eq!(server.wait_for("a", State::Unknown).await.reason, "DATABASE_REWOUND");
    assert_eq!(refused(server.stream_after(&late, false).await), "CURSOR_FROM_ANOTHER_HISTORY stored=no");
    proxy.redirect(server.address());
    assert!(server.wait_for("a", State::Succeeded).await.late);
    server.outcome_of(spec("next", "door-1", "door.unlock")).await;
    assert_eq!(worker.runs(), ["a", "next"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cursor_past_the_end_of_the_log_is_refused_even_without_recover() {
    let mut cluster = Cluster::start(&[]);
    let mut server = with_waiting_commands(&cluster.database().url(), &[]).await;
    let backup = cluster.backup();
    let_them_act(&server).await;
    let late = server.cursor().await;
    server.kill();
    cluster.restore(backup);
    server.restart().await;
    assert_eq!(refused(server.stream_after(&late, false).await), "CURSOR_FROM_ANOTHER_HISTORY stored=no");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_failover_starts_an_epoch_unless_it_is_declared_lossless() {
    let mut primary = Cluster::start(&[]);
    let proxy = Proxy::to(primary.address()).await;
    let url = |database: Database| database.url_through(proxy.address);
    let wary = with_waiting_commands(&url(primary.database()), &[]).await;
    let trusting =
        with_waiting_commands(&url(primary.database().sibling().await), &["--lossless-failover"]).await;
    let standby = primary.standby();
    primary.crash();
    standby.promote().await;
    proxy.redirect(standby.address());

    assert_only_the_query_runs(&wary).await;
    let_them_act(&trusting).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_from_before_a_restore_does_not_outrank_its_workers_next() {
    let mut cluster = Cluster::start(&[]);
    let server = with_waiting_commands(&cluster.database().url(), &[]).await;
    let backup = cluster.backup();
    for _ in 0..3 {
        ScriptedWorker::attach(&server, "new", &["meter"]).await;
    }
    let mut old = ScriptedWorker::attach(&server, "new", &["meter"]).await;
    cluster.stop();
    // The replica keeps this update until it has a database to store it in.
    let update = pb::DeviceUpdate { device_id: "door-1".into(), ..Default::default() };
    let events = vec![pb::WorkerEvent { event: Some(pb::worker_event::Event::Device(update)) }];
    old.send(pb::AttachRequest { events, ..Default::default() }).await;
    cluster.restore(backup);
    old.end().await;
    assert_only_the_query_runs(&server).await;
}

#[tokio::test]
async fn one_backup_restored_twice_gets_two_epochs_even_if_the_clock_was_set_back() {
    let (database, mut server) = start(CATALOG).await;
    server.kill();
    let mut epochs = Vec::new();
    for _ in 0..2 {
        database.execute("UPDATE actonce.fleets SET epoch = 4000000000000000").await;
        run(actonce(&["recover", "--database-url", &database.url()])).await.exits(0);
        epochs.push(database.value::<i64>("SELECT epoch FROM actonce.fleets").await);
    }
    assert!(
        epochs[0] != epochs[1] && epochs.iter().all(|epoch| *epoch > 4_000_000_000_000_000),
        "{epochs:?}"
    );
}
