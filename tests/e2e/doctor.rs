//! `actonce doctor`.

use crate::harness::*;

async fn doctor(database: &Database) -> (Option<i32>, Vec<String>) {
    let output =
        run(actonce(&["doctor", "--json", "--long-transaction", "1s", "--database-url", &database.url()]))
            .await;
    let check = |finding: &serde_json::Value| finding["check"].as_str().unwrap().to_owned();
    (output.code, output.json()["findings"].as_array().unwrap().iter().map(check).collect())
}

async fn finds(database: &Database, code: i32, checks: &[&str]) {
    until(&format!("the doctor to find {checks:?}"), async || {
        let (exit, found) = doctor(database).await;
        exit == Some(code) && found == checks
    })
    .await;
}

#[tokio::test]
async fn it_names_settings_that_can_lose_a_commit_and_pending_migrations() {
    let cluster = Cluster::start(&["fsync=off", "synchronous_commit=off"]);
    let database = cluster.database();
    finds(&database, 1, &["fsync", "synchronous_commit", "migrations"]).await;
    run(actonce(&["migrate", "--database-url", &database.url()])).await.exits(0).says("Applied");
    finds(&database, 1, &["fsync", "synchronous_commit", "replicas"]).await;
}

#[tokio::test]
async fn it_names_each_trouble_of_a_running_deployment_and_none_of_a_sound_one() {
    let (database, server) = start(CATALOG).await;
    finds(&database, 0, &["unserved_devices"]).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1", "lamp-1"]).await;
    finds(&database, 0, &[]).await;

    let idler = database.connect().await;
    idler.batch_execute("BEGIN; SELECT 1").await.unwrap();
    server.outcome_of(doing("a", "door-1", "card.charge", "be unsure")).await;
    server.cli(&["pause", "--fleet"]).await.exits(0);
    database.execute("UPDATE actonce.commits SET time = time + interval '1 hour'").await;
    finds(&database, 1, &["long_transaction", "clock", "review", "pauses"]).await;
}
