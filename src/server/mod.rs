//! Wires the store, the engine and the services to one port, and shuts them down in order.

mod connections;
mod front;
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

pub use self::origins::Origin;
use self::{front::Front, origins::Origins};
use crate::{
    api::{Gate, Home, Homes, json_routes},
    auth::Tokens,
    automation::Automation,
    console,
    engine::{self, Engine, Replica, StoreError},
    postgres::{MigrateError, Postgres, connection::InvalidUrl},
    wire::{
        self,
        tls::{InvalidTls, TlsFiles},
    },
};

/// How long a stopping replica gives its calls to finish and its workers to move.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Options {
    pub database_url: String,
    /// How long payloads and audit rows are kept. `None` keeps them for ever.
    pub history_retention: Option<Duration>,
    /// A standby that takes over has every commit, so a failover starts no new epoch.
    pub lossless_failover: bool,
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
    Url(#[from] InvalidUrl),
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

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Self::Database(error.into())
    }
}

pub struct Server {
    listener: TcpListener,
    engine: Engine,
    front: Arc<Front>,
    tls: Option<tls::Certificates>,
}

impl Server {
    /// Migrates the database and starts the engine. Calls are taken once `run` is called.
    pub async fn start(listener: TcpListener, options: Options) -> Result<Self, StartError> {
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
        let store = Postgres::new(&options.database_url)?.with_lossless_failover(options.lossless_failover);
        for migration in store.migrate().await? {
            tracing::debug!(migration, "Applied a migration");
        }
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| address.ip().to_string());
        let replica = Replica { id: Uuid::new_v4(), name: format!("{host}:{}", address.port()).into() };
        let engine_options = engine::Options { replica, history_retention: options.history_retention };
        let store = Arc::new(store);
        let engine = Engine::start(store.clone(), engine_options).await?;
        let (tokens, keeping_tokens) = Tokens::new(store.clone());
        let automation = Automation::start(engine.clone(), store.clone());
        engine.spawn(keeping_tokens);
        if let Some(reloading) = reloading {
            engine.spawn(reloading);
        }
        let console = console::router(console::Parts {
            engine: engine.clone(),
            automation: automation.clone(),
            tokens: tokens.clone(),
            store,
            asks_for_tokens: !options.no_auth,
            trace_url: options.trace_url,
        });
        let homes = Homes::new(Home { engine: engine.clone(), automation, tokens }, !options.no_auth);

        let reflection = || {
            [wire::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, tonic_types::pb::FILE_DESCRIPTOR_SET]
                .into_iter()
                .fold(tonic_reflection::server::Builder::configure(), |all, set| {
                    all.register_encoded_file_descriptor_set(set)
                })
        };
        let routes = Routes::new(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(probes::health(&engine).await);
        let open_services = routes.prepare().into_axum_router();
        let (gate, origins) =
            (Gate::new(homes.clone())?, Origins::new(options.allowed_origins, !options.no_auth));
        // `with_state` makes each route a service once, and not again for every request.
        let web = json_routes(&gate)
            .layer(origins.cors())
            .merge(probes::metrics(homes, options.metrics))
            .merge(console)
            .with_state(());
        Ok(Self {
            listener,
            engine,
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
            self.engine.drain();
            closing.cancel();
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            () = serving => {}
            () = deadline => {}
        }
        self.engine.stop().await;
    }
}
