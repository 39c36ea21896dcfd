//! The faults that the harness injects really happen, so that tests built on them can fail.

use crate::harness::*;

#[tokio::test]
async fn a_dropped_reply_leaves_the_commit_made_and_the_caller_in_doubt() {
    let database = Database::fresh().await;
    let proxy = Proxy::to(database.address).await;
    let client = Database { address: proxy.address, ..database.clone() }.connect().await;
    proxy.drop_reply_to("CREATE TABLE");
    client.batch_execute("SELECT 1").await.unwrap();
    let (answer, ()) = tokio::join!(client.batch_execute("CREATE TABLE made AS SELECT 1"), async {
        proxy.reply_dropped().await;
        proxy.cut();
    });
    assert!(answer.unwrap_err().code().is_none());
    assert_eq!(database.count("made").await, 1);
}

#[tokio::test]
async fn a_crash_keeps_commits_and_a_restore_forgets_the_later_ones() {
    let mut cluster = Cluster::start(&[]);
    let database = cluster.database();
    database.execute("CREATE TABLE kept AS SELECT 1").await;
    let backup = cluster.backup();
    database.execute("INSERT INTO kept VALUES (2)").await;
    cluster.crash();
    cluster.restart();
    assert_eq!(database.count("kept").await, 2);
    cluster.restore(backup);
    assert_eq!(database.count("kept").await, 1);
}

#[tokio::test]
async fn a_held_program_stays_in_mid_action_across_a_restart_of_the_server() {
    let (_database, mut server) = start(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    worker.hold();
    server.submit(spec("order-1", "door-1", "door.unlock")).await.unwrap();
    worker.wait_for_runs(1).await;
    server.restart().await;
    assert!(!server.get("order-1").await.unwrap().done);

    worker.end_with("exit 65");
    worker.release();
    server.wait_for("order-1", pb::State::Failed).await;
    assert_eq!(worker.runs(), ["order-1"]);
}

#[tokio::test]
async fn a_scripted_worker_reports_what_it_is_told_and_detaches_when_dropped() {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit(spec("order-1", "door-1", "door.unlock")).await.unwrap();
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, pb::ReportStatus::Succeeded).await;
    assert_eq!(server.get("order-1").await.unwrap().state(), pb::State::Succeeded);
    assert_eq!(worker.delivered(), ["order-1"]);

    let successor = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    assert_eq!(worker.end().await.code(), tonic::Code::Aborted);
    drop(successor);
    until("the worker to detach", async || {
        let listed = server.fleet().list_workers(pb::ListWorkersRequest::default()).await.unwrap();
        !listed.into_inner().workers[0].attached
    })
    .await;
}
