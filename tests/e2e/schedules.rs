//! Schedules: a slot fires once, on time or not at all.

use serde_json::json;

use crate::harness::*;

const EVERY_SECOND: &str = r#"
[schedules.tick]
cron = "* * * * * *"
command = { device = "door-1", type = "door.unlock" }
"#;

async fn slots(database: &Database, condition: &str, count: i64) {
    let from = format!("actonce.slots where {condition}");
    until(&format!("{count} of {from}"), async || database.count(&from).await >= count).await;
}

#[tokio::test]
async fn three_replicas_fire_each_slot_once_while_the_schedule_is_edited() {
    let (database, first) = start(CATALOG).await;
    let url = database.url();
    let (second, _third) = tokio::join!(Server::start(&url), Server::start(&url));
    let mut edit = 0;
    until("three slots", async || {
        edit += 1;
        let command = format!("{{ device = 'door-1', type = 'door.unlock', params.edit = {edit} }}");
        let cron = ["* * * * * *", "*/1 * * * * *"][edit % 2];
        let schedule =
            format!("schedules.tick = {{ cron = '{cron}', overlap = 'allow', command = {command} }}");
        [&first, &second][edit % 2].apply(&schedule).await;
        database.count("actonce.slots where result = 'fired'").await >= 3
    })
    .await;
    first.cli(&["schedules", "pause", "tick"]).await.exits(0);
    let unmatched = "actonce.commands c full join (select * from actonce.slots where result = 'fired') s \
                     on s.id = c.command_id where s.id is null or c.command_id is null";
    until("each slot to have its command", async || database.count(unmatched).await == 0).await;
    assert_eq!(
        database.count("(select from actonce.slots group by time having count(*) > 1) twice").await,
        0
    );
    assert_eq!(database.count("actonce.slots where result = 'refused'").await, 0);
}

#[tokio::test]
async fn slots_that_pass_while_the_server_is_frozen_are_missed_and_not_sent() {
    let (database, mut server) = start(CATALOG).await;
    server.apply(&format!("{EVERY_SECOND}overlap = 'allow'\ngrace = '2s'")).await;
    slots(&database, "result = 'fired'", 1).await;
    server.freeze();
    let from: String = database.value("select (now() + interval '1 second')::text").await;
    let within = format!("time between '{from}' and timestamptz '{from}' + interval '2 seconds'");
    let passed = format!("select now() > timestamptz '{from}' + interval '4 seconds'");
    until("the slots to grow old", async || database.value(&passed).await).await;
    server.thaw();
    slots(&database, "result = 'missed' and count >= 2", 1).await;
    slots(&database, &format!("result = 'fired' and time > '{from}'"), 1).await;
    assert_eq!(database.count(&format!("actonce.slots where result = 'fired' and {within}")).await, 0);
    server.cli(&["schedules", "get", "tick"]).await.exits(0).says("missed (");
}

#[tokio::test]
async fn a_slot_is_skipped_while_the_last_one_is_live() {
    let (database, server) = start(CATALOG).await;
    server.apply(EVERY_SECOND).await;
    slots(&database, "result = 'skipped'", 1).await;
    assert_eq!(database.count("actonce.commands").await, 1);
    let _worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    slots(&database, "result = 'fired'", 2).await;
}

#[tokio::test]
async fn a_trigger_starts_each_kind_of_task_once_even_behind_a_pooler() {
    let database = Database::fresh().await;
    let pooler = Pooler::start(&database, 4).await;
    let server = Server::start(&pooler.url).await;
    let catalog = r#"
        types.code = { side_effect = "action", sensitive_params = ["pin"] }
        devices.d.labels.site = "a"
        routines.enter = { inputs.pin = {}, steps = [{ device = "d", type = "code", params.pin = "${pin}" }] }
        [schedules]
        command = { at = 2999-01-01T00:00:00Z, command = { device = "d", type = "code", params.pin = "s3cret" } }
        run = { at = "2999-01-01T00:00", timezone = "Europe/Berlin", routine = "enter", inputs.pin = "s3cret" }
        rollout = { at = "2001-01-01T00:00Z", rollout = { type = "code", params.pin = "s3cret", labels.site = "a" } }
    "#;
    server.apply(catalog).await;
    assert!(server.apply(catalog).await.changes.is_empty());
    let worker = ExecWorker::start(&server, "w1", &["d"]).await;
    slots(&database, "schedule = 'rollout' and result = 'missed'", 1).await;
    for name in ["command", "run", "rollout"] {
        for duplicate in [false, true] {
            let slot =
                server.cli(&["schedules", "trigger", name, "--id", "t", "--json"]).await.exits(0).json();
            assert_eq!(slot["duplicate"], duplicate);
            assert!(slot[format!("{name}_id")].as_str().unwrap().starts_with("actonce/trigger/"));
        }
    }
    worker.wait_for_runs(3).await;
    assert_eq!(database.count("actonce.commands").await, 3);
    assert!(!server.cli(&["schedules", "--json"]).await.says("[sensitive]").stdout.contains("s3cret"));

    let next = async || {
        server.cli(&["schedules", "get", "run", "--json"]).await.json()["schedule"]["next_times"].clone()
    };
    server.cli(&["schedules", "pause", "run"]).await.exits(0);
    assert_eq!(next().await, json!([]));
    server.cli(&["schedules", "resume", "run"]).await.exits(0);
    assert_eq!(next().await, json!(["2998-12-31T23:00:00.000000Z"]));
    server.apply("schedules.run.remove = true").await;
    server.cli(&["schedules", "trigger", "run"]).await.exits(1).says("no schedule");
}
