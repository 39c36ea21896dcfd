//! `actonce worker`: the ready-made workers.

mod exec;
mod options;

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
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.kind {
            Kind::Exec(args) => args.run().await,
        }
    }
}
