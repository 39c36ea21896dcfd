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
