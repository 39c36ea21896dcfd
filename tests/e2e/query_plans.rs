//! The work that a command costs Postgres does not grow with what is stored.

use crate::harness::*;

const STORED: i64 = 2000;
const ROUNDS: i64 = 40;

/// Rows read from each table, by scans and through its indexes.
async fn rows_read(database: &Database, mut server: Server) -> Vec<(String, i64)> {
    // A backend reports its counts when it ends.
    server.kill();
    let backends = "pg_stat_activity WHERE datname = current_database() AND application_name = 'actonce'";
    until("the backends to end", async || database.count(backends).await == 0).await;
    let query = "SELECT relname::text, seq_tup_read + (
                     SELECT coalesce(sum(idx_tup_read), 0) FROM pg_stat_user_indexes i WHERE i.relid = t.relid
                 )::bigint FROM pg_stat_user_tables t";
    database.rows(query).await.iter().map(|row| (row.get(0), row.get(1))).collect()
}

/// Each hot path, one call at a time: a claim, a copy, a dispatch, a report, a deadline and a lookup.
async fn assert_no_scan(database: &Database, server: Server, run: &str) {
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    for round in 0..ROUNDS {
        let id = format!("{run} {round}");
        let command = pb::CommandSpec { intent_key: id.clone(), ..spec(&id, "door-1", "door.unlock") };
        server.outcome_of(command.clone()).await;
        server.submit(command).await.unwrap();
        server.get(&id).await.unwrap();
        server.outcome_of(with_ttl(spec(&format!("brief {id}"), "lamp-1", "door.unlock"), 1)).await;
    }
    let read = rows_read(database, server).await;
    assert!(read.iter().any(|(table, rows)| table == "commands" && *rows >= ROUNDS), "{read:?}");
    let large = ["commands", "bodies", "commits", "job_rows", "outcomes", "devices"];
    // One scan of a table in each round would come to twice this.
    let scanned =
        |(table, rows): &(String, i64)| large.contains(&table.as_str()) && *rows > STORED * ROUNDS / 2;
    assert!(!read.iter().any(scanned), "{run}: {read:?}");
}

#[tokio::test]
async fn a_page_of_a_filtered_list_reads_about_a_page_of_outcomes() {
    let (database, server) = start(CATALOG).await;
    // Every other one stays live, so that each outcome has a row of its own.
    let command = |index: i64| {
        with_ttl(spec(&index.to_string(), "door-1", "door.unlock"), [1, 600_000][index as usize % 2])
    };
    server.submit_all((0..STORED).map(command)).await;
    until("the deadlines", async || database.count("actonce.outcomes").await == STORED / 2).await;
    rows_read(&database, server).await;
    database.execute("ANALYZE; SELECT pg_stat_reset()").await;

    let server = Server::start(&database.url()).await;
    let list = ["list", "--state", "expired", "--type", "door.unlock", "--limit", "10", "--json"];
    assert_eq!(server.cli(&list).await.exits(0).stdout.lines().count(), 10);
    let read = rows_read(&database, server).await;
    assert!(
        read.iter().any(|(table, rows)| table == "outcomes" && (10..STORED / 4).contains(rows)),
        "{read:?}"
    );
}

#[tokio::test]
async fn a_correlation_id_is_found_in_every_stretch_of_the_log_without_a_scan() {
    let (database, server) = start(CATALOG).await;
    let command =
        |id: String, correlation_id| pb::CommandSpec { correlation_id, ..spec(&id, "door-1", "door.unlock") };
    server.submit(command("early".into(), "needle".into())).await.unwrap();
    server.submit_all((0..STORED).map(|index| command(index.to_string(), index.to_string()))).await;
    let leap = "SELECT actonce.lock('default'); SELECT actonce.touch('default', null);
                UPDATE actonce.commits SET position = 200000 WHERE position = (SELECT max(position) FROM actonce.commits)";
    database.execute(leap).await;
    server.submit(command("late".into(), "needle".into())).await.unwrap();
    until("the sweep", async || {
        database.count("actonce.last_commit('default') WHERE caught_up = position").await == 1
    })
    .await;
    rows_read(&database, server).await;
    database.execute("ANALYZE; SELECT pg_stat_reset()").await;

    let server = Server::start(&database.url()).await;
    let filter = Some(pb::CommandFilter { correlation_id: "needle".into(), ..Default::default() });
    assert_eq!(
        server.listed(pb::ListCommandsRequest { filter, ..Default::default() }).await,
        ["late", "early"]
    );
    let read = rows_read(&database, server).await;
    assert!(
        read.iter().any(|(table, rows)| table == "commands" && (2..STORED / 4).contains(rows)),
        "{read:?}"
    );
}

#[tokio::test]
async fn paging_through_devices_reads_each_once_even_before_they_are_analysed() {
    const DEVICES: i64 = 20_000;
    let (database, server) = start(CATALOG).await;
    let fill = format!(
        "ALTER TABLE actonce.devices SET (autovacuum_enabled = off);
         INSERT INTO actonce.devices (fleet, device_id, labels)
         SELECT 'default', 'd' || n, '{{\"all\": \"yes\"}}' FROM generate_series(1, {DEVICES}) n"
    );
    database.execute(&fill).await;
    server.cli(&["rollout", "start", "door.unlock", "--label", "all=yes", "--dry-run"]).await.exits(0);
    let read = rows_read(&database, server).await;
    assert!(
        read.iter().any(|(table, rows)| table == "devices" && (DEVICES..DEVICES * 2).contains(rows)),
        "{read:?}"
    );
}

#[tokio::test]
async fn hot_statements_use_indexes_whether_planned_on_an_empty_or_a_large_database() {
    let (database, server) = start(CATALOG).await;
    database.execute("ANALYZE").await;
    server.outcome_of(with_ttl(spec("first", "door-1", "door.unlock"), 1)).await;
    server.apply(&(0..STORED).map(|index| format!("devices.d{index} = {{}}\n")).collect::<String>()).await;
    for ttl in [1, 600_000] {
        let command =
            |index| with_ttl(spec(&format!("{ttl} {index}"), &format!("d{index}"), "door.unlock"), ttl);
        server.submit_all((0..STORED).map(command)).await;
    }
    assert_no_scan(&database, server, "planned when empty").await;

    database.execute("ANALYZE; SELECT pg_stat_reset()").await;
    assert_no_scan(&database, Server::start(&database.url()).await, "planned when large").await;
}
