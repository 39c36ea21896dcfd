//! `actonce worker`: the ready-made workers.

mod check;
mod config;
mod exec;
mod http;
mod mqtt;
mod native;
mod options;
mod tls;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Runs a program once for each command.
    Exec(exec::Args),
    /// Tests a worker written in any language, and says which rules it breaks.
    Check(check::Args),
    /// Sends commands as HTTP requests.
    Http(http::Args),
    /// Sends commands through an MQTT broker.
    Mqtt(mqtt::Args),
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.kind {
            Kind::Exec(args) => args.run().await,
            Kind::Check(args) => args.run().await,
            Kind::Http(args) => args.run().await,
            Kind::Mqtt(args) => args.run().await,
        }
    }
}
