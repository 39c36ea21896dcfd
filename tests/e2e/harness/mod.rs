//! What the end-to-end tests are built from. It needs only an installed PostgreSQL.
//!
//! ```ignore
//! let (database, mut server) = start(CATALOG).await;
//! let worker = ExecWorker::start(&server, "w1", &["door-1"]).await;
//! worker.hold();
//! server.submit(spec("order-1", "door-1", "door.unlock")).await.unwrap();
//! worker.wait_for_runs(1).await;
//! server.kill();
//! worker.release();
//! server.restart().await;
//! server.wait_for("order-1", pb::State::Succeeded).await;
//! assert_eq!(worker.runs(), ["order-1"]);
//! ```
//!
//! Everything stops when it is dropped, and prints its log if the test is failing.

mod calls;
mod certificates;
mod cluster;
mod collector;
mod database;
mod exec_worker;
mod holder;
mod janitor;
mod mosquitto;
mod pooler;
mod port;
mod process;
mod proxy;
mod scripted_worker;
mod sdk_worker;
mod server;
pub mod stock;
mod wait;

pub use actonce::wire::pb;

pub use self::{
    calls::{LONG_WAIT, reasons, refused, with_ttl},
    certificates::{authority, issue},
    cluster::Cluster,
    collector::{Collector, export_to},
    database::Database,
    exec_worker::ExecWorker,
    holder::{Answer, Events, Holder, closed_server, framed, start_closed},
    janitor::scratch,
    mosquitto::{Mosquitto, MqttClient},
    pooler::Pooler,
    port::Port,
    process::{Output, Process, actonce, program, run},
    proxy::Proxy,
    scripted_worker::{ScriptedWorker, report},
    sdk_worker::{SdkWorker, doing},
    server::{Server, spec, spec_with},
    wait::{eventually, until, within},
};

/// One type of each side effect, with deadlines that a loaded machine does not miss, and two devices.
pub const CATALOG: &str = r#"
types."meter.read".side_effect = "none"
types."switch.set".side_effect = "desired_state"
types."door.unlock".side_effect = "action"
types."card.charge".side_effect = "irreversible"
devices.door-1 = {}
devices.lamp-1 = {}

[[overrides]]
match = { device = "door-1" }
set = { dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }

[[overrides]]
match = { device = "lamp-1" }
set = { dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }
"#;

/// A fresh database, and a server on it that has this catalog.
pub async fn start(catalog: &str) -> (Database, Server) {
    let database = Database::fresh().await;
    let server = Server::start(&database.url()).await;
    server.apply(catalog).await;
    (database, server)
}

/// The same, with a proxy between the server and its database.
pub async fn start_through_proxy(catalog: &str) -> (Database, Proxy, Server) {
    let database = Database::fresh().await;
    let proxy = Proxy::to(database.address).await;
    let server = Server::start(&database.url_through(proxy.address)).await;
    server.apply(catalog).await;
    (database, proxy, server)
}
