//! `actonce cancel`: withdraws a command, or closes an ID that was never seen.

use std::process::ExitCode;

use serde_json::json;

use super::{
    json::{self, Json},
    output, receipts,
    remote::Remote,
    wording::flag,
};
use crate::{client::Cancelled, model::Cancellation};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 it will never act, 1 too late or an error, 3 the worker was asked to stop."
)]
pub struct Args {
    /// The command's ID.
    id: String,
    /// Why, for the audit log.
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Cancelled { cancellation, receipt, duplicate } =
            self.remote.client()?.cancel(&self.id, &self.note.unwrap_or_default()).await?;
        let (code, answer) = match cancellation {
            Cancellation::Done => (0, "Cancelled. The device has not acted on it and never will."),
            Cancellation::NeverSeen => (0, "Nothing was sent. No command has had this ID, and now none can."),
            Cancellation::Requested => {
                (3, "It is already out. The worker was asked to stop, and may not manage.")
            }
            Cancellation::TooLate => (1, "Too late to cancel: it already has an outcome."),
        };
        let printed = if self.json.wanted {
            let more = [("cancellation", json!(cancellation)), ("duplicate", json!(duplicate))];
            json::say(&json::receipt(&receipt, more)?)
        } else {
            output::say(format_args!("{answer}{}", flag(duplicate, " This had been asked before.")))
                .and_then(|()| if code == 0 { Ok(()) } else { receipts::brief(&receipt) })
        };
        Ok(output::keeping(ExitCode::from(code), printed))
    }
}
