//! `actonce recover`.

use std::process::ExitCode;

use anyhow::ensure;
use serde_json::json;

use super::{
    database::{Database, check_schema},
    json::{self, Json},
    output,
};
use crate::model::Fleet;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// Of several databases, the one that was restored, by any of its fleets. All of its fleets are recovered.
    #[arg(long, value_name = "FLEET")]
    database_of: Option<Fleet>,
    #[command(flatten)]
    json: Json,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let map = self.database.map(false)?;
        ensure!(
            self.database_of.is_some() || !map.has_several(),
            "There are several databases, and nothing was changed. Say which one was restored, with --database-of \
             FLEET."
        );
        let postgres = &self.database_of.as_ref().map_or(map.main(), |fleet| map.of(fleet)).store;
        check_schema(postgres).await?;
        if let Some(fleet) = &self.database_of {
            // A misspelt name would otherwise stand for the main database.
            ensure!(
                postgres.holds(fleet).await?,
                "The fleet {fleet} is not in the database that the map gives for it, and nothing was changed. \
                 Check its name and --fleet-database."
            );
        }
        for (fleet, live) in postgres.recover().await? {
            if self.json.wanted {
                json::say(&json!({ "fleet": fleet, "live_commands": live }))?;
            } else {
                output::say(format_args!("Fleet {fleet} is in a new epoch. It had {live} live command(s)."))?;
            }
        }
        output::note(
            "Those that are unsafe to repeat become unknown. See `actonce list --review` once a server runs.",
        );
        Ok(ExitCode::SUCCESS)
    }
}
