//! Wires the databases and the services to one port, and shuts them down in order.

mod connections;
mod databases;
mod front;
mod gathering;
mod intake;
mod origins;
mod probes;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use opentelemetry_prometheus_text_exporter::PrometheusExporter;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use uuid::Uuid;

pub use self::{
    databases::{DatabaseMap, InvalidMap, Mapped},
    origins::Origin,
};
use self::{
    databases::{Databases, Settings},
    front::Front,
    origins::Origins,
};
use crate::{
    api::{Gate, Homes, json_routes},
    console,
    engine::{self, Replica},
    postgres::{MigrateError, PlacementError},
    wire::{
        self,
        tls::{InvalidTls, TlsFiles},
    },
};

/// How long a stopping replica gives its calls to finish and its workers to move.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Options {
    /// How long payloads and audit rows are kept. `None` keeps them for ever.
    pub history_retention: Option<Duration>,
    /// What `/metrics` serves.
    pub metrics: Option<PrometheusExporter>,
    /// Asks for no token, which only a loopback address may.
    pub no_auth: bool,
    /// The web pages, apart from its own, that may call it.
    pub allowed_origins: Vec<Origin>,
    /// With an authority, clients need a certificate from it.
    pub tls: Option<TlsFiles>,
    /// Where the console links to for a trace, with `{trace_id}` in it.
    pub trace_url: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error(transparent)]
    Tls(#[from] InvalidTls),
    #[error(transparent)]
    Database(#[from] MigrateError),
    #[error("Without tokens, anyone who reaches {0} could send commands. Listen on a loopback address.")]
    NotLoopback(SocketAddr),
    #[error("The listener cannot be used: {0}.")]
    Listener(#[from] std::io::Error),
    #[error("Reflection cannot be set up: {0}.")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error("The contract cannot be read: {0}.")]
    Contract(#[from] prost_reflect::DescriptorError),
}

pub struct Server {
    listener: TcpListener,
    databases: Databases,
    front: Arc<Front>,
    tls: Option<tls::Certificates>,
}

impl Server {
    /// Migrates the databases and starts their engines. Calls are taken once `run` is called.
    pub async fn start(
        listener: TcpListener,
        map: DatabaseMap,
        options: Options,
    ) -> Result<Self, StartError> {
        let address = listener.local_addr()?;
        if options.no_auth && !address.ip().is_loopback() {
            return Err(StartError::NotLoopback(address));
        }
        if options.tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "Tokens and commands travel unencrypted. Set --tls-cert, or put a TLS proxy in front"
            );
        }
        let (tls, reloading) = options.tls.map(tls::load).transpose()?.unzip();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| address.ip().to_string());
        let replica = Replica { id: Uuid::new_v4(), name: format!("{host}:{}", address.port()).into() };
        let engine = engine::Options { replica, history_retention: options.history_retention };
        let asks_for_tokens = !options.no_auth;
        let databases =
            Databases::start(map, Settings { engine, asks_for_tokens, trace_url: options.trace_url }).await?;
        if let Some(reloading) = reloading {
            databases.spawn_until_draining(reloading);
        }
        let (homes, consoles) = (Homes::new(databases.clone(), asks_for_tokens), databases.clone());
        let console = console::router(move |fleet| consoles.console(fleet), asks_for_tokens);

        let reflection = || {
            [wire::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, tonic_types::pb::FILE_DESCRIPTOR_SET]
                .into_iter()
                .fold(tonic_reflection::server::Builder::configure(), |all, set| {
                    all.register_encoded_file_descriptor_set(set)
                })
        };
        let routes = Routes::new(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(probes::health(&databases).await);
        let open_services = routes.prepare().into_axum_router();
        let (gate, origins) =
            (Gate::new(homes.clone())?, Origins::new(options.allowed_origins, asks_for_tokens));
        // `with_state` makes each route a service once, and not again for every request.
        let web = json_routes(&gate)
            .layer(origins.cors())
            .merge(probes::metrics(homes, options.metrics))
            .merge(console)
            .with_state(());
        Ok(Self {
            listener,
            databases,
            tls,
            front: Arc::new(Front { gate, intake: Default::default(), origins, open_services, web }),
        })
    }

    /// Serves until `stop`, then drains for a bounded time.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let closing = CancellationToken::new();
        let serving = connections::serve(self.listener, self.tls, self.front, closing.clone());
        let deadline = async {
            stop.await;
            tracing::info!("Draining");
            // Streams end first, since a graceful shutdown waits for them.
            self.databases.drain();
            closing.cancel();
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            () = serving => {}
            () = deadline => {}
        }
        self.databases.stop().await;
    }
}
