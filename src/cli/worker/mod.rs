//! `actonce worker`: the ready-made workers.

mod check;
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
    /// Tests a worker written in any language, and says which rules it breaks.
    Check(check::Args),
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.kind {
            Kind::Exec(args) => args.run().await,
            Kind::Check(args) => args.run().await,
        }
    }
}
