//! The subcommands of the `actonce` binary.

mod remote;
mod signals;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Sends commands to physical devices at most once, and says what is known of each.
#[derive(Parser)]
#[command(name = "actonce", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {}

pub fn main() -> ExitCode {
    let Arguments { action } = Arguments::parse();
    match action {}
}
