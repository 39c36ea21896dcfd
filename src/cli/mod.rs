//! The subcommands of the `actonce` binary.

mod apply;
mod automation;
mod bench;
mod cancel;
mod database;
pub mod dev;
mod devices;
mod doctor;
mod filter;
mod get;
mod input;
mod json;
mod list;
mod migrate;
mod output;
mod pages;
mod pause;
mod receipts;
mod recover;
mod remote;
mod resolve;
mod send;
mod serve;
mod shell;
mod signals;
mod telemetry;
mod token;
mod watch;
mod wording;
mod worker;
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
    /// Migrates a database, then serves from it.
    Serve(serve::Args),
    /// Runs a private PostgreSQL, a server and demo devices, to try things on this machine.
    Dev(dev::Args),
    /// Stores a catalog file of command types and devices.
    Apply(apply::Args),
    /// Sends a command and waits for its outcome.
    Send(send::Args),
    /// Shows a command's receipt and audit trail. It never runs anything.
    Get(get::Args),
    /// Lists commands, newest first.
    List(list::Args),
    /// Shows outcomes as they are saved.
    Watch(watch::Args),
    /// Withdraws a command, or closes an ID so that nothing can run under it.
    Cancel(cancel::Args),
    /// Records a person's ruling on commands that need review.
    Resolve(resolve::Args),
    /// Runs a routine, and waits for its end.
    Run(automation::run::Args),
    /// Lists the runs of routines, and shows, cancels or resumes one.
    Runs(automation::runs::Args),
    /// Shows schedules with their next slots and history, and pauses, resumes or triggers one.
    Schedules(automation::schedules::Args),
    /// Sends one command to every device that has some labels.
    Rollout(automation::rollout::Args),
    /// Shows devices, and keeps their labels.
    Devices(devices::Args),
    /// Runs a ready-made worker.
    Worker(worker::Args),
    /// Lists the workers that have attached.
    Workers(workers::Args),
    /// Stops dispatch for the fleet, a worker, a type or a device.
    Pause(pause::PauseArgs),
    /// Lifts a pause.
    Resume(pause::ResumeArgs),
    /// Creates, lists, rotates and revokes tokens.
    Token(token::Args),
    /// Brings a database's schema up to date.
    Migrate(migrate::Args),
    /// Says that a database was restored. Its live unsafe commands become unknown, and are not sent.
    Recover(recover::Args),
    /// Names what is wrong with a deployment.
    Doctor(doctor::Args),
    /// Measures a server's throughput and latency, with its own callers, worker and devices.
    Bench(bench::Args),
    /// Prints a shell's completion script.
    Completions(shell::CompletionsArgs),
    /// Writes the man pages into a folder.
    Man(shell::ManArgs),
}

impl Action {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => args.run().await,
            Self::Migrate(args) => args.run().await,
            Self::Recover(args) => args.run().await,
            Self::Doctor(args) => args.run().await,
            Self::Dev(args) => args.run().await,
            Self::Apply(args) => args.run().await,
            Self::Send(args) => args.run().await,
            Self::Get(args) => args.run().await,
            Self::List(args) => args.run().await,
            Self::Watch(args) => args.run().await,
            Self::Cancel(args) => args.run().await,
            Self::Resolve(args) => args.run().await,
            Self::Run(args) => args.run().await,
            Self::Runs(args) => args.run().await,
            Self::Schedules(args) => args.run().await,
            Self::Rollout(args) => args.run().await,
            Self::Devices(args) => args.run().await,
            Self::Worker(args) => args.run().await,
            Self::Workers(args) => args.run().await,
            Self::Pause(args) => args.run().await,
            Self::Resume(args) => args.run().await,
            Self::Token(args) => args.run().await,
            Self::Bench(args) => args.run().await,
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
        }
    }
}

pub fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(code) => code,
        Err(error) if error.is::<output::PipeClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&error);
            if matches!(error.downcast_ref(), Some(crate::client::Error::Lost { .. })) {
                output::note("The request may have been carried out. Running this again is safe.");
            }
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_options_of_every_subcommand_agree_with_each_other() {
        Arguments::command().debug_assert();
    }

    #[test]
    fn a_line_that_leaves_its_reach_unclear_is_a_usage_error() {
        for (line, accepted) in [
            ("pause", false),
            ("pause --list", true),
            ("pause --list --fleet", false),
            ("pause --device d --note n", true),
            ("resume", false),
            ("resume --type t --device d", false),
            ("resolve --acted --note n", false),
            ("resolve --all --acted --note n", true),
            ("resolve --worker w --dismiss --dry-run", true),
            ("resolve --worker w --dismiss", false),
            ("resolve c --worker w --acted --note n", false),
            ("resolve c --acted --did-not-act --note n", false),
            ("resolve c --acted --note n --compensate", true),
            ("resolve --all --acted --note n --compensate", false),
            ("resolve --correlation-id= --acted --note n", false),
            ("send d t {on:true}", false),
            ("devices --json get d --server s", true),
        ] {
            let parsed = Arguments::try_parse_from(["actonce"].into_iter().chain(line.split(' ')));
            assert_eq!(parsed.err().map(|error| error.exit_code()), (!accepted).then_some(2), "{line}");
        }
    }
}
