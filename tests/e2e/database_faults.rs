//! Databases as they are really run: pooled, restricted, restarted, slow, silent and read-only.

use std::time::Duration;

use futures_util::future::join_all;
use pb::State;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::{at_most_once::WRITE, harness::*};

/// Many callers at once, a stream and a listing, on two replicas.
async fn assert_it_serves(url: &str) {
    let replicas = join_all([url, url].map(Server::start)).await;
    replicas[0].apply(CATALOG).await;
    let worker = SdkWorker::start(&replicas[0], "w1", &["door-1", "lamp-1"]).await;
    let mut stream = replicas[1].stream_after(&replicas[0].cursor().await, false).await.unwrap();
    join_all((0..60).map(async |index: usize| {
        let (id, replica) = (index.to_string(), &replicas[index % 2]);
        replica.outcome_of(spec(&id, ["door-1", "lamp-1"][index / 30], "door.unlock")).await;
        assert_eq!(replica.get(&id).await.unwrap().state(), State::Succeeded);
    }))
    .await;
    assert_eq!((stream.events(60).await.len(), worker.runs().len()), (60, 60));
    assert_eq!(replicas[1].listed(pb::ListCommandsRequest::default()).await.len(), 60);
    run(actonce(&["doctor", "--database-url", url])).await.exits(0);
}

#[tokio::test]
async fn it_serves_through_pgbouncer_in_transaction_mode() {
    let database = Database::fresh().await;
    let pooler = Pooler::start(&database, 3).await;
    assert_it_serves(&pooler.url).await;
}

#[tokio::test]
async fn statements_are_prepared_on_a_direct_connection_and_never_left_in_a_poolers_session() {
    let (database, server) = start(CATALOG).await;
    let spy = "CREATE TABLE public.seen (prepared bigint);
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.seen SELECT count(*) FROM pg_prepared_statements; RETURN NULL;
        END $$;
        CREATE TRIGGER spy AFTER INSERT ON actonce.commands EXECUTE FUNCTION spy()";
    database.execute(spy).await;
    let pooler = Pooler::start(&database, 1).await;
    Server::start(&pooler.url).await.submit(spec("pooled", "door-1", "door.unlock")).await.unwrap();
    assert_eq!(database.value::<i64>("SELECT max(prepared) FROM public.seen").await, 0);
    server.submit(spec("direct", "door-1", "door.unlock")).await.unwrap();
    assert!(database.value::<i64>("SELECT max(prepared) FROM public.seen").await > 0);
}

#[tokio::test]
async fn it_serves_as_a_role_that_owns_nothing_but_its_schema() {
    let database = Database::fresh().await;
    let Database { name, password, .. } = &database;
    let grant =
        format!("CREATE ROLE {name} LOGIN PASSWORD '{password}'; CREATE SCHEMA actonce AUTHORIZATION {name}");
    database.execute(&grant).await;
    assert_it_serves(&database.url().replacen("actonce:", &format!("{name}:"), 1)).await;
}

#[tokio::test]
async fn it_serves_where_transactions_default_to_a_stricter_isolation() {
    for level in ["repeatable read", "serializable"] {
        let database = Database::fresh().await;
        database
            .execute(&format!(
                "ALTER DATABASE {} SET default_transaction_isolation = '{level}'",
                database.name
            ))
            .await;
        assert_it_serves(&database.url()).await;
    }
}

/// Otherwise a write could miss the job's row that a sweep had just made.
#[tokio::test]
async fn a_snapshot_from_before_another_had_the_lock_cannot_take_it() {
    let (database, _server) = start(CATALOG).await;
    let (early, lock) = (database.connect().await, "SELECT actonce.lock('default')");
    early.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    database.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {lock}; COMMIT")).await;
    assert_eq!(early.batch_execute(lock).await.unwrap_err().code().unwrap().code(), "40001");
}

/// Under such an isolation, two replicas can both give a job its row.
#[tokio::test]
async fn a_sweep_that_loses_a_race_is_no_outage() {
    let (database, server) = start(CATALOG).await;
    let lose_once = "CREATE SEQUENCE public.tries;
        CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('public.tries') = 1 THEN RAISE unique_violation; END IF; RETURN NEW;
        END $$;
        CREATE TRIGGER lose BEFORE INSERT ON actonce.job_rows FOR EACH ROW EXECUTE FUNCTION lose()";
    database.execute(lose_once).await;
    let _worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    server.submit(spec("a", "door-1", "door.unlock")).await.unwrap();
    until("the job's row", async || database.count("actonce.job_rows").await == 1).await;
    assert!(!server.stderr().contains("The database failed"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_replica_rides_out_a_crash_of_postgres_and_its_health_says_so() {
    let mut cluster = Cluster::start(&[]);
    let server = Server::start(&cluster.database().url()).await;
    server.apply(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    server
        .submit_all([doing("a", "door-1", "card.charge", "hang"), spec("b", "door-1", "card.charge")])
        .await;
    worker.wait_for_runs(1).await;
    server.wait_for_health(ServingStatus::Serving).await;

    cluster.crash();
    worker.release();
    server.wait_for_health(ServingStatus::NotServing).await;
    assert!(refused(server.submit(spec("c", "door-1", "card.charge")).await).ends_with("stored=no"));
    cluster.restart();
    server.wait_for_health(ServingStatus::Serving).await;
    server.wait_for("b", State::Succeeded).await;
    assert_eq!(worker.runs(), ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_primary_that_turns_read_only_refuses_writes_until_the_next_host_takes_them() {
    let primary = Cluster::start(&[]);
    let (standby, database) = (primary.standby(), primary.database());
    let hosts = format!("{},{}", primary.address(), standby.address());
    let server = Server::start(&database.url().replace(&primary.address().to_string(), &hosts)).await;
    server.apply(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let replayed =
        async || standby.database().value::<bool>("SELECT to_regclass('actonce.workers') IS NOT NULL").await;
    until("the standby to have the schema", replayed).await;
    until("the standby to catch up", async || standby.database().count("actonce.workers").await == 1).await;

    database.execute("ALTER SYSTEM SET default_transaction_read_only = on").await;
    database.execute("SELECT pg_reload_conf()").await;
    until("the reload", async || database.value::<String>("SHOW transaction_read_only").await == "on").await;
    assert!(refused(server.submit(spec("a", "door-1", "door.unlock")).await).ends_with("stored=no"));
    standby.promote().await;
    until("the new primary", async || server.submit(spec("b", "door-1", "door.unlock")).await.is_ok()).await;
    server.wait_for("b", State::Succeeded).await;
    assert_eq!(worker.runs(), ["b"]);
}

#[tokio::test]
async fn a_database_that_goes_silent_in_mid_write_leaves_doubt_and_sends_nothing() {
    let (database, proxy, server) = start_through_proxy(CATALOG).await;
    let worker = SdkWorker::start(&server, "w1", &["door-1", "lamp-1"]).await;
    proxy.drop_reply_to(WRITE);
    let (answer, ()) = tokio::join!(server.submit(spec("a", "door-1", "door.unlock")), async {
        proxy.reply_dropped().await;
        proxy.go_silent();
    });
    assert!(refused(answer).ends_with("stored=unknown"));
    assert_eq!(database.count("actonce.jobs WHERE state = 'dispatched'").await, 1);

    proxy.resume();
    until("a new connection", async || server.submit(spec("b", "lamp-1", "door.unlock")).await.is_ok()).await;
    server.wait_for("b", State::Succeeded).await;
    assert_eq!(worker.runs(), ["b"]);
}

#[tokio::test]
async fn callers_that_hang_up_leave_whole_commands_and_no_open_transaction() {
    let (database, server) = start(CATALOG).await;
    database
        .execute(
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.03); RETURN NULL; END $$;
             CREATE TRIGGER slow AFTER INSERT ON actonce.commands EXECUTE FUNCTION dawdle()",
        )
        .await;
    for millis in 0..50 {
        let (id, patience) = (millis.to_string(), Duration::from_millis(millis));
        let calls =
            async { tokio::join!(server.submit(spec(&id, "door-1", "door.unlock")), server.get(&id)) };
        drop(tokio::time::timeout(patience, calls).await);
    }
    server.submit(spec("last", "door-1", "door.unlock")).await.unwrap();

    let whole = "SELECT (SELECT count(*) FROM actonce.commands) = ALL (ARRAY[
                     (SELECT count(*) FROM actonce.jobs), (SELECT count(*) FROM actonce.audit_log)])";
    assert!(database.value::<bool>(whole).await);
    let open = "pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in transaction%'";
    assert_eq!(database.count(open).await, 0);
}

#[tokio::test]
async fn an_old_open_transaction_stalls_no_dispatch_deadline_or_stream() {
    let (database, server) = start(CATALOG).await;
    let idler = database.connect().await;
    let hold =
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id(), count(*) FROM actonce.jobs";
    idler.batch_execute(hold).await.unwrap();
    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    server.submit_all((0..100).map(|index| spec(&index.to_string(), "door-1", "door.unlock"))).await;
    server.submit(with_ttl(spec("brief", "lamp-1", "door.unlock"), 50)).await.unwrap();
    assert_eq!((stream.events(101).await.len(), worker.runs().len()), (101, 100));
}

#[tokio::test]
async fn a_replica_cut_off_within_a_write_does_not_keep_the_fleets_lock() {
    let (database, server) = start(CATALOG).await;
    let framed = |tag: &str, body: String| {
        [tag.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
    };
    // In Postgres's protocol: log in, then parse, bind and execute. The closing Sync never comes.
    let messages = [
        framed("", format!("\0\x03\0\0user\0actonce\0database\0{}\0\0", database.name)),
        framed("p", format!("{}\0", database.password)),
        framed("P", "\0SELECT actonce.lock('default')\0\0\0".into()),
        framed("B", "\0".repeat(8)),
        framed("E", "\0".repeat(5)),
    ];
    let mut stalled = TcpStream::connect(database.address).await.unwrap();
    stalled.write_all(&messages.concat()).await.unwrap();
    let held = "pg_locks JOIN pg_stat_activity USING (pid)
                WHERE locktype = 'advisory' AND datname = current_database() AND wait_event = 'ClientRead'";
    until("the lock to be held", async || database.count(held).await == 1).await;

    until("a write", async || server.submit(spec("a", "door-1", "door.unlock")).await.is_ok()).await;
}
