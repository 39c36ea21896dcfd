//! Database URLs mean what they do in psql, which is asked the same questions.

use std::{error::Error, fs};

use actonce::postgres::connection::pool;

use crate::harness::*;

const ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

async fn ask(url: &str, query: &str) -> Result<String, Box<dyn Error>> {
    Ok(within("a connection", pool(url, 1)?.get()).await?.query_typed(query, &[]).await?[0].get(0))
}

/// Each row is a user, a host name, parameters, and whether the link is encrypted if it is made.
async fn check(cluster: &Cluster, files: &str, rows: &[(&str, &str, &str, Option<bool>)]) {
    for (user, host, parameters, expected) in rows {
        let (port, parameters) = (cluster.address().port(), parameters.replace('$', files));
        let url = format!("postgres://{user}@{host}:{port}/postgres?hostaddr=127.0.0.1&{parameters}");
        let expected = expected.map(|encrypted| encrypted.to_string());
        let ours = ask(&url, ENCRYPTED).await;
        assert_eq!(ours.as_ref().ok(), expected.as_ref(), "{url}: {ours:?}");
        let psql = run(program(cluster.program("psql"), &["-XAtwc", ENCRYPTED, &url])).await;
        assert_eq!(psql.stdout.trim(), expected.unwrap_or_default(), "psql, {url}: {psql:?}");
    }
}

#[tokio::test]
async fn each_sslmode_connects_encrypts_and_refuses_as_psql_does() {
    let mut cluster = Cluster::start(&[]);
    cluster
        .database()
        .execute("CREATE USER either; CREATE USER tls; CREATE USER plain; CREATE USER holder")
        .await;
    let (ours, lone) = (authority("authority"), authority("db.test"));
    let ((certificate, key), (client, client_key)) = (issue("db.test", &ours), issue("holder", &ours));
    let folder = scratch();
    let files = folder.path().to_str().unwrap();
    for (name, pem) in [("ca", ours.pem()), ("lone", lone.pem()), ("client", client), ("key", client_key)] {
        fs::write(folder.path().join(name), pem).unwrap();
        fs::set_permissions(folder.path().join(name), std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .unwrap();
    }
    let rules = [
        "host all either @ trust",
        "hostssl all tls @ trust",
        "hostnossl all plain @ trust",
        "hostssl all holder @ cert",
    ];
    cluster.write_file("pg_hba.conf", &rules.join("\n").replace('@', "127.0.0.1/32"));
    cluster.restart();
    check(
        &cluster,
        files,
        &[
            ("either", "db.test", "sslmode=prefer", Some(false)),
            ("either", "db.test", "sslmode=require", None),
        ],
    )
    .await;

    cluster.write_file("server.crt", &certificate);
    cluster.write_file("server.key", &key);
    cluster.write_file("root.crt", &ours.pem());
    cluster.settings = vec!["ssl=on".into(), "ssl_ca_file=root.crt".into()];
    cluster.restart();
    let rows = [
        ("either", "db.test", "sslmode=disable", Some(false)),
        ("tls", "db.test", "sslmode=disable", None),
        ("either", "db.test", "sslmode=allow", Some(false)),
        ("tls", "db.test", "sslmode=allow", Some(true)),
        ("either", "db.test", "application_name=default", Some(true)),
        ("plain", "db.test", "sslmode=prefer", Some(false)),
        ("either", "wrong.test", "sslmode=require", Some(true)),
        ("plain", "db.test", "sslmode=require", None),
        ("either", "db.test", "sslmode=require&sslrootcert=$/lone", None),
        ("either", "wrong.test", "sslmode=verify-ca&sslrootcert=$/ca", Some(true)),
        ("either", "db.test", "sslmode=verify-ca&sslrootcert=$/lone", None),
        ("either", "db.test", "sslmode=verify-full&sslrootcert=$/ca", Some(true)),
        ("either", "wrong.test", "sslmode=verify-full&sslrootcert=$/ca", None),
        ("either", "db.test", "sslmode=verify-full", None),
        ("either", "db.test", "sslmode=verify-full&sslrootcert=system", None),
        ("holder", "db.test", "sslmode=require", None),
        ("holder", "db.test", "sslmode=require&sslcert=$/client&sslkey=$/key", Some(true)),
    ];
    check(&cluster, files, &rows).await;

    cluster.write_file("server.crt", &lone.pem());
    cluster.write_file("server.key", &lone.key().serialize_pem());
    cluster.restart();
    let self_signed = [
        ("either", "db.test", "sslmode=verify-full&sslrootcert=$/lone", Some(true)),
        ("either", "wrong.test", "sslmode=verify-full&sslrootcert=$/lone", None),
        ("either", "db.test", "sslmode=verify-full&sslrootcert=$/ca", None),
    ];
    check(&cluster, files, &self_signed).await;
}

#[tokio::test]
async fn of_several_hosts_the_one_that_takes_writes_is_used() {
    let primary = Cluster::start(&[]);
    let standby = primary.standby();
    let (silent, closed) = (Proxy::to(primary.address()).await, Port::reserve());
    silent.go_silent();
    let hosts =
        [closed.address, silent.address, standby.address(), primary.address()].map(|host| host.to_string());
    let url = primary.database().url().replace(&hosts[3], &hosts.join(","));
    let port = async || ask(&url, "SHOW port").await.unwrap();

    assert_eq!(port().await, primary.address().port().to_string());
    standby.promote().await;
    assert_eq!(port().await, standby.address().port().to_string());
}

#[tokio::test]
async fn a_wrong_password_is_named_as_the_cause_and_not_shown() {
    let database = Database { password: "hunter2".into(), ..Database::fresh().await };
    let error = format!("{:?}", ask(&database.url(), "SELECT ''").await.unwrap_err());
    assert!(error.contains("password authentication failed") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn commands_run_through_a_pooler_in_transaction_mode() {
    let pooler = Pooler::start(&Database::fresh().await, 3).await;
    let server = Server::start(&pooler.url).await;
    server.apply(CATALOG).await;
    let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
    let ids: Vec<_> = (0..20).map(|number| format!("order-{number}")).collect();
    for id in &ids {
        server.submit(spec(id, "door-1", "door.unlock")).await.unwrap();
    }
    server.wait_for("order-19", pb::State::Succeeded).await;
    assert_eq!(worker.runs(), ids);
}
