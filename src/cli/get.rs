//! `actonce get`: one command's receipt and audit trail.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;

use super::{
    json::{self, Json},
    receipts,
    remote::Remote,
    wording,
};
use crate::model::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The command's ID.
    id: String,
    /// Waits this long for an outcome.
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    wait: Duration,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.remote.client()?;
        let receipt = client.get(&self.id).await?.with_context(|| {
            format!(
                "No command has the ID {:?}. One may still be on its way; to rule that out, run: {}",
                self.id,
                wording::invocation("cancel", &self.id)
            )
        })?;
        let receipt = client.wait(receipt, self.wait).await?;
        if self.json.wanted {
            json::say(&json::receipt(&receipt, [])?)?;
        } else {
            receipts::full(&receipt)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
