//! What each release stored opens whole in this one. `formats/` has a folder for each release, which never changes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use actonce::{
    model::{CommandId, DeviceId},
    worker::{FileJournal, Journal, journal::Key},
};
use serde_json::{Value, json};

use crate::harness::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/formats");

const AUTOMATION: &str = r#"
devices.away.labels.site = "attic"
devices.door-1.labels.site = "hall"
routines.twice.steps = [{ device = "door-1", type = "door.unlock" }, { device = "door-1", type = "door.unlock" }]
schedules.later = { at = "2200-01-01T00:00:00Z", command = { device = "door-1", type = "door.unlock" } }
"#;

/// What must read the same in every later release.
const READS: &[&str] = &[
    "get done",
    "get joined",
    "get failed",
    "get ruled",
    "get begun",
    "get waiting",
    "get expired-2",
    "get never-seen",
    "get actonce/run/run/2",
    "runs get run",
    "rollout get rollout",
    "rollout targets rollout",
    "schedules get later",
    "devices get away",
    "pause --list",
];

/// Every table, index, view, function and trigger, as Postgres describes it.
const SCHEMA: &str = "
    select concat_ws(' ', attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull)
    from pg_attribute join pg_class on oid = attrelid where relnamespace = 'actonce'::regnamespace and attnum > 0
        and not attisdropped
    union select indexdef from pg_indexes where schemaname = 'actonce'
    union select pg_get_triggerdef(oid) from pg_trigger where not tgisinternal
    union select regexp_replace(definition, '\\s+AS \"?\\w+\"?', '', 'g') from pg_views where schemaname = 'actonce'
    union select pg_get_functiondef(oid) from pg_proc where pronamespace = 'actonce'::regnamespace
    order by 1";

fn releases() -> Vec<PathBuf> {
    let releases: Vec<_> = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

fn unpacked(path: &Path) -> Vec<u8> {
    let output = program("gzip", &["-dc"]).arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// The release's database, as if its server had just been stopped for an upgrade.
async fn database_of(release: &Path) -> Database {
    let database = Database::fresh().await;
    database.execute(&String::from_utf8(unpacked(&release.join("database.sql.gz"))).unwrap()).await;
    database.execute("UPDATE actonce.fleets SET history = actonce.history()").await;
    database
}

async fn read(server: &Server, line: &str, options: &[&str]) -> Value {
    let arguments: Vec<_> = line.split(' ').chain(["--json"]).chain(options.iter().copied()).collect();
    let output = server.cli(&arguments).await;
    assert!(!output.stdout.is_empty(), "{line}: {output:?}");
    output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// A later release may add fields.
fn has_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => then.iter().all(|(key, then)| has_all_of(&now[key], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| has_all_of(now, then))
        }
        _ => now == then,
    }
}

#[tokio::test]
async fn a_released_database_reads_as_it_did_and_its_token_works() {
    for release in releases() {
        let database = database_of(&release).await;
        let expected: Value =
            serde_json::from_slice(&fs::read(release.join("expected.json")).unwrap()).unwrap();
        let server = Server::start_with(actonce(&["serve", "--database-url", &database.url()])).await;
        for (line, then) in expected["reads"].as_object().unwrap() {
            let now = read(&server, line, &["--token", expected["token"].as_str().unwrap()]).await;
            assert!(has_all_of(&now, then), "{line}\nwas {then}\nand is {now}");
        }
        assert_eq!(json!(database.count("actonce.audit_log").await), expected["transitions"]);
    }
}

#[tokio::test]
async fn a_released_database_still_stops_copies_and_sends_what_waited() {
    for release in releases() {
        let server = Server::start(&database_of(&release).await.url()).await;
        let worker = SdkWorker::start(&server, "new", &["door-1", "away"]).await;
        server.wait_for("waiting", pb::State::Succeeded).await;
        assert_eq!(server.submit(keyed("done")).await.unwrap().disposition(), pb::Disposition::Duplicate);
        assert_eq!(server.submit(keyed("again")).await.unwrap().disposition(), pb::Disposition::SameIntent);
        server.outcome_of(spec("next", "away", "door.unlock")).await;
        assert_eq!(worker.runs(), ["waiting", "next"]);
    }
}

#[tokio::test]
async fn a_released_database_keeps_its_readers_views_and_can_be_pruned_and_forgotten() {
    for release in releases() {
        let database = database_of(&release).await;
        let reader = format!(
            "CREATE ROLE {0}; GRANT SELECT ON actonce.receipts TO {0};
             CREATE VIEW public.ended AS SELECT command_id FROM actonce.receipts WHERE state = 'expired'",
            database.name
        );
        database.execute(&reader).await;
        let server = Server::start(&database.url()).await;
        let may_read =
            format!("SELECT has_table_privilege('{}', 'actonce.receipts', 'SELECT')", database.name);
        assert!(database.value::<bool>(&may_read).await);
        assert_eq!(database.count("public.ended").await, 3);

        let prune = "DO $$ BEGIN WHILE actonce.prune('default', 0) LOOP END LOOP; END $$";
        database.execute(prune).await;
        assert!(
            server.get("expired-2").await.unwrap().abridged && !server.get("waiting").await.unwrap().abridged
        );
        database
            .execute(
                "UPDATE actonce.commands SET keep_until = now(); UPDATE actonce.to_forget SET due = now()",
            )
            .await;
        database.execute(prune).await;
        assert_eq!(database.count("public.ended").await, 0);
    }
}

#[tokio::test]
async fn a_command_that_an_old_replica_commits_during_the_upgrade_keeps_its_body() {
    let database = database_of(&Path::new(FOLDER).join("0.1.0")).await;
    let old_replica = database.connect().await;
    let write = "BEGIN; UPDATE actonce.commands SET payload = 'late' WHERE command_id = 'waiting'";
    old_replica.batch_execute(write).await.unwrap();
    let (migrated, ()) = tokio::join!(run(actonce(&["migrate", "--database-url", &database.url()])), async {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
        until("the migration to wait", async || database.count(waiting).await == 1).await;
        old_replica.batch_execute("SELECT FROM actonce.commits, actonce.fleets; COMMIT").await.unwrap();
    });
    migrated.exits(0);
    assert_eq!(Server::start(&database.url()).await.get("waiting").await.unwrap().payload, "late");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_upgrade_does_not_wait_for_a_slow_autovacuum() {
    let cluster = Cluster::start(&["autovacuum_naptime=1"]);
    let database = cluster.database();
    let dump = unpacked(&Path::new(FOLDER).join("0.1.0/database.sql.gz"));
    database.execute(&String::from_utf8(dump).unwrap()).await;
    let slow = "ALTER TABLE actonce.devices SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
        INSERT INTO actonce.devices (fleet, device_id, memory)
        SELECT 'default', n, '{' || repeat(' ', 1500) || '}' FROM generate_series(1, 10000) n";
    database.execute(slow).await;
    let vacuuming = "pg_stat_activity WHERE query LIKE 'autovacuum:%actonce.devices%'";
    until("the autovacuum", async || database.count(vacuuming).await == 1).await;
    run(actonce(&["migrate", "--database-url", &database.url()])).await.exits(0);
}

#[tokio::test]
async fn a_released_database_migrates_to_the_schema_of_a_new_one() {
    let migrated = async |database: Database| {
        run(actonce(&["migrate", "--database-url", &database.url()])).await.exits(0);
        database.rows(SCHEMA).await.iter().map(|row| row.get(0)).collect::<Vec<String>>()
    };
    let new = migrated(Database::fresh().await).await;
    for release in releases() {
        let old = migrated(database_of(&release).await).await;
        let difference = old.iter().zip(&new).find(|(old, new)| old != new);
        assert_eq!(
            (difference, old.len()),
            (None, new.len()),
            "A released file was edited. Add a migration, or give the file a new number."
        );
    }
}

#[test]
fn a_released_journal_has_every_record() {
    for release in releases() {
        let folder = scratch();
        fs::write(folder.path().join("journal"), unpacked(&release.join("journal.gz"))).unwrap();
        let journal = FileJournal::open(folder.path().join("journal")).unwrap();
        let find = |device, command| {
            let key = Key { device: DeviceId::trusted(device), command: CommandId::trusted(command) };
            journal.find(&key).unwrap().unwrap()
        };
        // The first is in the archive, and the others are in the log.
        assert_eq!(find("door-1", "bulky-0").outcome().unwrap().status(), pb::ReportStatus::Succeeded);
        assert_eq!(find("door-1", "failed").outcome().unwrap().status(), pb::ReportStatus::Failed);
        assert!(find("lamp-1", "begun").is_begun());
        assert_eq!(journal.lane_fences().unwrap().len(), 2);
    }
}

fn keyed(id: &str) -> pb::CommandSpec {
    let command = spec_with(id, "door-1", "door.unlock", json!({ "floor": 2, "name": "Zoë" }));
    let (labels, payload) = ([("order".into(), "7".into())].into(), b"\0\xff".to_vec().into());
    pb::CommandSpec { intent_key: "order-7".into(), labels, payload, ..command }
}

/// Stores some of everything, and leaves the worker dead in the middle of an action.
async fn fill(server: &Server) -> ExecWorker {
    server.apply(AUTOMATION).await;
    let mut worker = ExecWorker::start(server, "w1", &["door-1", "lamp-1"]).await;
    worker.end_with(r#"printf '"%0200000d"' 0"#);
    for index in 0..12 {
        server.outcome_of(spec(&format!("bulky-{index}"), "door-1", "door.unlock")).await;
    }
    worker.end_with("cat");
    server.outcome_of(keyed("done")).await;
    server.submit(keyed("joined")).await.unwrap();
    server.cli(&["run", "twice", "--id", "run"]).await.exits(0);
    let rollout =
        ["rollout", "start", "door.unlock", "--label", "site=hall", "--id", "rollout", "--wait", "1m"];
    server.cli(&rollout).await.exits(0);
    worker.end_with("echo Jammed >&2; exit 65");
    server.outcome_of(spec("failed", "door-1", "door.unlock")).await;
    worker.end_with("kill -9 $$");
    server.outcome_of(spec("ruled", "door-1", "door.unlock")).await;
    server.cli(&["resolve", "ruled", "--acted", "--note", "Seen"]).await.exits(0);
    server.cli(&["cancel", "never-seen"]).await;
    let expired = ["expired-1", "expired-2", "expired-3"];
    server.submit_all(expired.map(|id| with_ttl(spec(id, "away", "door.unlock"), 1))).await;
    for id in expired {
        server.wait_for(id, pb::State::Expired).await;
    }
    let far_off = prost_types::Timestamp { seconds: 7_000_000_000, nanos: 0 };
    let expiration = Some(pb::command_spec::Expiration::ExpireTime(far_off));
    server.submit(pb::CommandSpec { expiration, ..spec("waiting", "away", "door.unlock") }).await.unwrap();
    server.cli(&["pause", "--type", "card.charge", "--note", "Audit"]).await.exits(0);

    worker.hold();
    let runs = worker.runs().len();
    server.submit(spec("begun", "lamp-1", "door.unlock")).await.unwrap();
    worker.wait_for_runs(runs + 1).await;
    worker.kill();
    worker.release();
    worker.respawn();
    server.wait_for("begun", pb::State::Unknown).await;
    worker.terminate().await;
    server.wait_until_detached("w1").await;
    worker
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "makes the folder of a new release"]
async fn record_this_release() {
    let release = Path::new(FOLDER).join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(FOLDER).and_then(|()| fs::create_dir(&release)).unwrap();
    let cluster = Cluster::start(&[]);
    let (database, url) = (cluster.database(), cluster.database().url());
    let mut server = Server::start(&url).await;
    server.apply(CATALOG).await;
    let worker = fill(&server).await;

    let token =
        run(actonce(&["token", "create", "old", "--role", "viewer", "--database-url", &url])).await.exits(0);
    let transitions = database.count("actonce.audit_log").await;
    let mut expected = json!({ "token": token.stdout.trim(), "transitions": transitions });
    for line in READS {
        expected["reads"][line] = read(&server, line, &[]).await;
    }
    server.terminate().await;
    database.execute("DELETE FROM actonce.replicas").await;
    fs::write(release.join("expected.json"), format!("{expected:#}\n")).unwrap();

    let dump =
        run(program(cluster.program("pg_dump"), &["--inserts", "--no-owner", "-n", "actonce", &url])).await;
    // Without psql's own commands, so that any client can run it.
    let dump = dump.exits(0).stdout;
    let statements: Vec<_> = dump.lines().filter(|line| !line.starts_with('\\')).collect();
    fs::write(release.join("database.sql"), statements.join("\n")).unwrap();
    fs::copy(worker.path("journal"), release.join("journal")).unwrap();
    assert!(
        program("gzip", &["-9n", "database.sql", "journal"]).current_dir(release).status().unwrap().success()
    );
}
