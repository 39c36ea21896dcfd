//! `actonce serve`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use tokio::net::TcpListener;

use super::{database::Database, output, signals, telemetry};
use crate::{
    model::parse_duration,
    server::{Options, Origin, Server},
    wire::tls::TlsFiles,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// Where to serve gRPC, JSON, health, reflection and /metrics.
    #[arg(long, env = "ACTONCE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7411")]
    listen: String,
    /// Asks for no token. Only on a loopback address.
    #[arg(long, env = "ACTONCE_NO_AUTH", value_parser = clap::builder::BoolishValueParser::new())]
    no_auth: bool,
    /// Prunes the payloads and audit rows of commands that ended this long ago. By default they are kept.
    #[arg(long, env = "ACTONCE_HISTORY_RETENTION", value_name = "DURATION", value_parser = parse_duration)]
    history_retention: Option<Duration>,
    /// Declares that a standby which takes over has every commit, as with synchronous replication.
    #[arg(long, env = "ACTONCE_LOSSLESS_FAILOVER", value_parser = clap::builder::BoolishValueParser::new())]
    lossless_failover: bool,
    /// Serves TLS with this certificate chain. The TLS files are read again when they change.
    #[arg(long, env = "ACTONCE_TLS_CERT", value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, env = "ACTONCE_TLS_KEY", value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Takes only clients with a certificate from these authorities. They still need a token.
    #[arg(long, env = "ACTONCE_TLS_CLIENT_CA", value_name = "PEM", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    #[command(flatten)]
    pages: Pages,
}

#[derive(clap::Args)]
pub struct Pages {
    /// Lets web pages from this origin call the JSON API, such as https://app.example.com.
    #[arg(long, env = "ACTONCE_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<Origin>,
    /// Where the console links to for a command's trace, such as https://jaeger.example.com/trace/{trace_id}.
    #[arg(long, env = "ACTONCE_TRACE_URL", value_name = "URL", value_parser = trace_url)]
    pub trace_url: Option<String>,
}

fn trace_url(text: &str) -> Result<String, &'static str> {
    let is_web = ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme));
    let is_usable = is_web && text.contains("{trace_id}");
    is_usable.then(|| text.into()).ok_or("Give an http or https URL with {trace_id} in it.")
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut stop = Box::pin(signals::stop_requested()?);
        let listener = (TcpListener::bind(&self.listen).await).with_context(|| {
            format!("Cannot listen on {}. Choose another address with --listen", self.listen)
        })?;
        let address = listener.local_addr()?;
        let identity = self.tls_cert.zip(self.tls_key);
        let scheme = if identity.is_some() { "https" } else { "http" };
        let map = self.database.map(self.lossless_failover)?;
        let options = Options {
            tls: identity.is_some().then_some(TlsFiles { ca: self.tls_client_ca, identity }),
            history_retention: self.history_retention,
            metrics: Some(telemetry::install_metrics()?),
            no_auth: self.no_auth,
            allowed_origins: self.pages.allow_origin,
            trace_url: self.pages.trace_url,
        };
        let server = tokio::select! {
            started = Server::start(listener, map, options) => started?,
            () = &mut stop => return Ok(ExitCode::SUCCESS),
        };
        if !self.no_auth {
            output::note(
                "Every call needs a token. Make the first with \
                 `actonce token create NAME --role admin --database-url URL`.",
            );
        }
        output::say(format_args!("Listening on {scheme}://{address}"))?;
        server.run(stop).await;
        Ok(ExitCode::SUCCESS)
    }
}
