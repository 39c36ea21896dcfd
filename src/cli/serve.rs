//! `actonce serve`.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use tokio::net::TcpListener;

use super::{database::Database, output, signals, telemetry};
use crate::{
    model::parse_duration,
    server::{Options, Origin, Server},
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
    #[command(flatten)]
    pages: Pages,
}

#[derive(clap::Args)]
pub struct Pages {
    /// Lets web pages from this origin call the JSON API, such as https://app.example.com.
    #[arg(long, env = "ACTONCE_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<Origin>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut stop = Box::pin(signals::stop_requested()?);
        let listener = (TcpListener::bind(&self.listen).await).with_context(|| {
            format!("Cannot listen on {}. Choose another address with --listen", self.listen)
        })?;
        let address = listener.local_addr()?;
        let options = Options {
            database_url: self.database.url()?,
            history_retention: self.history_retention,
            lossless_failover: self.lossless_failover,
            metrics: Some(telemetry::install_metrics()?),
            no_auth: self.no_auth,
            allowed_origins: self.pages.allow_origin,
        };
        let server = tokio::select! {
            started = Server::start(listener, options) => started?,
            () = &mut stop => return Ok(ExitCode::SUCCESS),
        };
        if !self.no_auth {
            output::note(
                "Every call needs a token. Make the first with \
                 `actonce token create NAME --role admin --database-url URL`.",
            );
        }
        output::say(format_args!("Listening on http://{address}"))?;
        server.run(stop).await;
        Ok(ExitCode::SUCCESS)
    }
}
