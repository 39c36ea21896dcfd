// What the examples in the API's documentation run against: a real server on a PostgreSQL of its own.

use std::{fs::Permissions, future::pending, os::unix::fs::PermissionsExt};

use actonce::{
    cli::dev::{Cluster, Installation, Postgres},
    client::{Client, Command, Receipt, Server},
    server,
    wire::pb::{ApplyCatalogRequest, fleet_service_client::FleetServiceClient},
    worker::{Execution, FileJournal, Succeeded, Worker},
};

const CATALOG: &str = "
types.'door.unlock' = { side_effect = 'action', dispatch_timeout = '2m', ack_timeout = '1m' }
devices.door-1 = {}
";

pub struct Stage {
    pub url: String,
    _postgres: Postgres,
    pub folder: tempfile::TempDir,
}

impl Stage {
    pub async fn start() -> Self {
        // Under root, PostgreSQL runs as another user.
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o711)).tempdir().unwrap();
        let installation = Installation::find(&Cluster::data_in(folder.path())).unwrap();
        let cluster = Cluster::new(installation, folder.path()).unwrap();
        cluster.create("initdb", &[Cluster::INITDB, &["--no-sync"]].concat()).unwrap();
        let postgres = Postgres::start(&cluster, &[]).unwrap();

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let map = server::DatabaseMap::new(&postgres.url(), &[], false).unwrap();
        let options = server::Options { no_auth: true, ..Default::default() };
        tokio::spawn(server::Server::start(listener, map, options).await.unwrap().run(pending()));

        let mut fleet = FleetServiceClient::new(Server::new(&url).unwrap().connection());
        fleet.apply_catalog(ApplyCatalogRequest { toml: CATALOG.into(), dry_run: false }).await.unwrap();
        Self { url, _postgres: postgres, folder }
    }

    /// With a worker that unlocks `door-1`.
    pub async fn with_door() -> Self {
        let stage = Self::start().await;
        let journal = FileJournal::open(stage.folder.path().join("journal")).unwrap();
        let worker = Worker::new("doors".parse().unwrap(), journal, Server::new(&stage.url).unwrap());
        worker.devices().serve(&"door-1".parse().unwrap());
        tokio::spawn(worker.run(|_: Execution| async { Ok(Succeeded::replied()) }, pending::<()>()));
        stage
    }

    pub async fn unlock(&self, id: &str, params: serde_json::Value) -> Receipt {
        let client = Client::new(&Server::new(&self.url).unwrap());
        client.send(Command::new(id, "door-1", "door.unlock").params(params)).await.unwrap().receipt
    }
}
