//! `actonce migrate`.

use std::process::ExitCode;

use serde_json::json;

use super::{
    database::{Database, heading},
    json::{self, Json},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    json: Json,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (map, mut code) = (self.database.map(false)?, ExitCode::SUCCESS);
        for database in map.all() {
            let heading = heading(&map, database);
            match database.store.migrate().await {
                Ok(applied) if self.json.wanted => {
                    json::say(&json!({ "database": database.name, "applied": applied }))?;
                }
                Ok(applied) if applied.is_empty() => output::say(heading + "The schema is up to date.")?,
                Ok(applied) => output::say(format_args!("{heading}Applied {}.", applied.join(", ")))?,
                Err(error) => {
                    output::complain(&anyhow::anyhow!("{heading}{error}"));
                    code = ExitCode::FAILURE;
                }
            }
        }
        Ok(code)
    }
}
