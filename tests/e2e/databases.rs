//! One endpoint over fleets in different databases.

use std::process::Command;

use actonce::client::{self, Client, Verdict};
use reqwest::Method;
use serde_json::{Value, json};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::harness::*;

const AUTOMATION: &str = r#"
routines.enter.steps = [{ device = "door-1", type = "door.unlock" }]
schedules.tick = { cron = "* * * * * *", overlap = "skip", command = { device = "lamp-1", type = "meter.read" } }
"#;

/// A subcommand with this main database and this map.
fn mapped(line: &str, main: &Database, map: &[(&str, &Database)]) -> Command {
    let mut command = actonce(&Vec::from_iter(line.split(' ')));
    let entries = map.iter().map(|(fleet, database)| format!("{fleet}={}\n", database.url()));
    command
        .env("ACTONCE_DATABASE_URL", main.url())
        .env("ACTONCE_FLEET_DATABASES", entries.collect::<String>());
    command
}

/// The admin of a new fleet that has the catalog.
async fn found(fleet: &str, server: &Server, main: &Database, map: &[(&str, &Database)]) -> Holder {
    let create = mapped(&format!("token create root --role admin --fleet {fleet}"), main, map);
    let admin = Holder::nobody(server).holding(run(create).await.exits(0).stdout.trim_end());
    admin.call("FleetService/ApplyCatalog", json!({ "toml": CATALOG })).await.ok();
    admin
}

async fn worker_of(admin: &Holder) -> ExecWorker {
    let token = admin.create("w1", "worker", json!({})).await;
    ExecWorker::spawn(&admin.url, "w1", &["door-1"], |worker| _ = worker.env("ACTONCE_TOKEN", token.secret()))
}

/// Over gRPC.
async fn unlock(holder: &Holder, id: &str) {
    let client = Client::new(&client::Server::new(&holder.url).unwrap().token(holder.secret()).unwrap());
    let sent = within(id, client.send(client::Command::new(id, "door-1", "door.unlock"))).await;
    assert_eq!(sent.unwrap().receipt.verdict(), Verdict::Succeeded);
}

async fn reason_becomes(holder: &Holder, reason: &str) {
    until(reason, async || holder.call("FleetService/ListPauses", json!({})).await.reason() == reason).await;
}

async fn gauge_becomes(holder: &Holder, database: &str, value: &str) {
    let label = format!("database=\"{database}\"");
    until(&format!("the gauge of {database} to be {value}"), async || {
        let text = Answer::to(holder.request(Method::GET, "/metrics")).await.text;
        text.lines().any(|line| {
            line.starts_with("actonce_database_up") && line.contains(&label) && line.ends_with(value)
        })
    })
    .await;
}

/// The console's page of a command, after a login with this holder's token.
async fn page_after_login(server: &Server, holder: &Holder, id: &str) -> Answer {
    let browser = Holder::nobody(server);
    let login = browser.request(Method::POST, "/login").body(format!("token={}", holder.secret()));
    let login = login.send().await.unwrap();
    let Some(cookie) = login.headers().get("set-cookie") else {
        return Answer { status: login.status().as_u16(), text: login.text().await.unwrap() };
    };
    Answer::to(browser.request(Method::GET, &format!("/command?id={id}")).header("cookie", cookie)).await
}

#[tokio::test]
async fn each_fleet_works_in_its_own_database() {
    let second = Cluster::start(&[]);
    let (main, other) = (Database::fresh().await, second.database());
    let mut serve = actonce(&["serve", "--database-url", &main.url()]);
    serve.args(["acme", "bolt"].map(|fleet| format!("--fleet-database={fleet}={}", other.url())));
    let server = Server::start_with(serve).await;
    let map = [("acme", &other), ("bolt", &other)];

    for (fleet, home, away) in [("default", &main, &other), ("acme", &other, &main), ("bolt", &other, &main)]
    {
        let admin = found(fleet, &server, &main, &map).await;
        let worker = worker_of(&admin).await;
        unlock(&admin, "same-id").await;
        assert_eq!(
            admin.submit("same-id", "door-1", "door.unlock").await.ok()["disposition"],
            "DISPOSITION_DUPLICATE"
        );
        unlock(&admin, fleet).await;
        assert_eq!(page_after_login(&server, &admin, fleet).await.status, 200);
        assert_eq!(page_after_login(&server, &admin, "never-sent").await.status, 404);

        admin.call("FleetService/ApplyCatalog", json!({ "toml": AUTOMATION })).await.ok();
        server.cli(&["run", "enter", "--id", "r", "--token", admin.secret()]).await.exits(0);
        assert_eq!(worker.runs(), ["same-id", fleet, "actonce/run/r/1"]);
        until("a slot", async || home.count(&format!("actonce.slots WHERE fleet = '{fleet}'")).await > 0)
            .await;
        for table in ["fleets", "commands", "tokens", "workers", "automation"] {
            let rows = format!("actonce.{table} WHERE fleet = '{fleet}'");
            assert_eq!((home.count(&rows).await > 0, away.count(&rows).await), (true, 0), "{rows}");
        }
    }
    assert_eq!(other.count("actonce.replicas").await, 1);
}

#[tokio::test]
async fn a_database_that_is_down_stops_only_its_own_fleets() {
    let mut clusters = [Cluster::start(&[]), Cluster::start(&[])];
    let [main, other] = clusters.each_ref().map(Cluster::database);
    let map = [("acme", &other)];
    let mut server = Server::start_with(mapped("serve", &main, &map)).await;
    let admins = [found("default", &server, &main, &map).await, found("acme", &server, &main, &map).await];
    let workers = [worker_of(&admins[0]).await, worker_of(&admins[1]).await];
    let mut expected = Vec::new();

    for (down, name, from_the_start) in [(1, "1", false), (1, "1", true), (0, "main", true)] {
        let (stopped, working) = (&admins[down], &admins[1 - down]);
        let id = format!("order-{}", expected.len());
        clusters[down].crash();
        if from_the_start {
            server.restart().await;
        }
        gauge_becomes(working, name, " 0").await;
        let command = Some(spec(&id, "door-1", "door.unlock"));
        let mut grpc = pb::command_service_client::CommandServiceClient::new(stopped.connection());
        let answer = grpc.submit_command(pb::SubmitCommandRequest { command, wait: None }).await;
        assert_eq!(refused(answer), "DATABASE_UNAVAILABLE stored=no");
        assert_eq!(stopped.get(&id).await.reason(), "DATABASE_UNAVAILABLE");
        assert_eq!(page_after_login(&server, stopped, &id).await.status, 503);
        unlock(working, &id).await;
        assert_eq!(server.health().await, ServingStatus::Serving);

        let logged = server.wait_for_line("A database is down").await;
        assert!(logged.contains(["database=main", "database=1 (acme)"][down]), "{logged}");
        assert!(!server.stderr().contains(&main.password));
        clusters[down].restart();
        gauge_becomes(working, name, " 1").await;
        unlock(stopped, &id).await;
        expected.push(id);
    }
    assert_eq!([workers[0].runs(), workers[1].runs()], [expected.clone(), expected]);

    clusters.iter_mut().for_each(Cluster::crash);
    server.wait_for_health(ServingStatus::NotServing).await;
    server.terminate().await.exits(0);
    run(mapped("serve --listen 127.0.0.1:0", &main, &map)).await.exits(1).says("Postgres is running");
}

#[tokio::test]
async fn a_silent_database_holds_up_neither_the_start_nor_the_other_fleets() {
    let (main, other) = (Database::fresh().await, Database::fresh().await);
    let proxy = Proxy::to(other.address).await;
    let behind = Database { address: proxy.address, ..other.clone() };
    proxy.go_silent();
    let server = Server::start_with(mapped("serve", &main, &[("acme", &behind)])).await;
    found("default", &server, &main, &[]).await;

    let create = mapped("token create root --role admin --fleet acme", &main, &[("acme", &other)]);
    let acme = Holder::nobody(&server).holding(run(create).await.exits(0).stdout.trim_end());
    assert_eq!(acme.get("a").await.reason(), "DATABASE_UNAVAILABLE");
    proxy.resume();
    reason_becomes(&acme, "OK").await;
}

#[tokio::test]
async fn a_fleet_is_never_served_from_a_second_database() {
    let (main, other, empty) = (Database::fresh().await, Database::fresh().await, Database::fresh().await);
    let mut stale = closed_server(&main.url()).await;
    let map = [("acme", &other)];
    let server = Server::start_with(mapped("serve", &main, &map)).await;
    let acme = found("acme", &server, &main, &map).await;

    reason_becomes(&acme.at(&stale), "FLEET_MISPLACED").await;
    stale.wait_for_line("The fleet acme lives in another database").await;
    stale.restart().await;
    assert_eq!(acme.at(&stale).submit("a", "door-1", "door.unlock").await.reason(), "FLEET_MISPLACED");
    assert_eq!(page_after_login(&stale, &acme, "a").await.status, 503);
    let direct = main.connect().await.batch_execute("SELECT actonce.open('acme', null, false, false)").await;
    assert!(direct.unwrap_err().as_db_error().unwrap().message().contains("lives in another database"));

    let alias = format!("new={}&application_name=alias", main.url());
    let serve = "serve --listen 127.0.0.1:0";
    for (command, cause) in [
        (mapped(serve, &main, &[("acme", &empty)]), "acme lives in another database"),
        (mapped(serve, &main, &[("default", &other)]), "default lives in another database"),
        (mapped(serve, &other, &[]), "give the main database as --database-url"),
        (mapped(&format!("{serve} --fleet-database {alias}"), &main, &[]), "same database as another URL"),
        (mapped("token create t --role admin --fleet acme", &main, &[]), "acme lives in another database"),
        (mapped("token create t --role admin --fleet acme", &main, &[("acme", &empty)]), "could act twice"),
        (mapped("token create t --role admin --fleet new", &other, &[]), "give the main database"),
        (mapped("doctor", &main, &[("acme", &empty)]), "1 (acme): Problem: The fleet acme lives in another"),
    ] {
        assert!(!run(command).await.exits(1).says(cause).stderr.contains(&main.password));
    }
    assert_eq!(empty.count("actonce.fleets").await + empty.count("actonce.tokens").await, 0);
    acme.submit("a", "door-1", "door.unlock").await.ok();
}

#[tokio::test]
async fn a_new_fleet_waits_for_the_main_database_which_may_refuse_it() {
    let (main, other) = (Database::fresh().await, Database::fresh().await);
    let proxy = Proxy::to(main.address).await;
    let behind = Database { address: proxy.address, ..main.clone() };
    let create =
        |fleet, database| run(mapped(&format!("token create t --role admin --fleet {fleet}"), database, &[]));
    create("taken", &main).await.exits(0);
    let secrets =
        [create("taken", &other).await.exits(0).stdout, create("new", &other).await.exits(0).stdout];

    proxy.refuse();
    let server = Server::start_with(mapped("serve", &behind, &[("taken", &other), ("new", &other)])).await;
    let [taken, new] = secrets.map(|secret| Holder::nobody(&server).holding(secret.trim_end()));
    for holder in [&taken, &new] {
        assert!(holder.get("a").await.text.contains("until the main database has recorded its place"));
    }
    proxy.resume();
    reason_becomes(&new, "OK").await;
    reason_becomes(&taken, "FLEET_MISPLACED").await;

    // As if it had failed over to a standby that lacked the place.
    proxy.refuse();
    proxy.cut();
    gauge_becomes(&new, "main", "0").await;
    main.execute("DELETE FROM actonce.placements WHERE fleet = 'new'").await;
    proxy.resume();
    until("the place to be recorded again", async || {
        main.count("actonce.placements WHERE fleet = 'new'").await == 1
    })
    .await;
}

#[tokio::test]
async fn migrate_and_doctor_visit_every_database_and_recover_only_the_one_that_is_named() {
    let (main, other, nobody) = (Database::fresh().await, Database::fresh().await, Port::reserve());
    let dead = Database { address: nobody.address, ..other.clone() };
    let lines = async |line, map: &[(&str, &Database)], code| {
        let mut command = mapped(line, &main, map);
        command.env("ACTONCE_JSON", "1");
        let printed = run(command).await.exits(code).stdout;
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let (map, broken) = ([("acme", &other)], [("gone", &dead), ("acme", &other)]);

    let migrated = lines("migrate", &broken, 1).await;
    assert_eq!(Vec::from_iter(migrated.iter().map(|line| &line["database"])), ["main", "2"]);
    let examined = lines("doctor", &broken, 1).await;
    let checks = examined.iter().map(|line| &line["findings"].as_array().unwrap().last().unwrap()["check"]);
    assert_eq!(Vec::from_iter(checks), ["replicas", "database", "replicas"]);

    let server = Server::start_with(mapped("serve", &main, &map)).await;
    found("acme", &server, &main, &map).await;
    drop(server);
    assert_eq!(lines("token list --fleet acme", &map, 0).await[0]["name"], "root");
    run(mapped("recover", &main, &map)).await.exits(1).says("--database-of");
    run(mapped("recover --database-of acne", &main, &map)).await.exits(1).says("nothing was changed");
    assert_eq!(
        lines("recover --database-of acme", &map, 0).await,
        [json!({ "fleet": "acme", "live_commands": 0 })]
    );
    let recovered = "actonce.fleets WHERE fork_epochs <> '{}'";
    assert_eq!((main.count(recovered).await, other.count(recovered).await), (0, 1));
}
