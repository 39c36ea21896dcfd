//! The subcommands of the `actonce` binary.

pub mod dev;
mod output;
mod remote;
mod signals;
mod telemetry;
mod workers;

use std::{process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};

/// Sends commands to physical devices at most once, and says what is known of each.
#[derive(Parser)]
#[command(name = "actonce", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    logs: telemetry::Logs,
}

#[derive(Subcommand)]
enum Action {
    /// Lists the workers that have attached.
    Workers(workers::Args),
}

impl Action {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Workers(args) => args.run().await,
        }
    }
}

pub fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(code) => code,
        Err(error) if error.is::<output::PipeClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { action, logs }: Arguments) -> anyhow::Result<ExitCode> {
    // This fails only when a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async { telemetry::install(&logs) })?;
    let ended = runtime.block_on(action.run());
    telemetry::flush();
    // A name lookup or a read of standard input may block a thread for ever.
    runtime.shutdown_timeout(Duration::from_millis(500));
    ended
}
