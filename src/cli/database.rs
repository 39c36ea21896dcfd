//! The options that name databases, and `migrate` and `recover`, which go straight to them.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;

use super::{
    json::{self, Json},
    output,
};
use crate::{
    model::Fleet,
    postgres::Postgres,
    server::{DatabaseMap, Mapped},
};

#[derive(clap::Args)]
pub struct Database {
    /// The PostgreSQL database, as psql takes it. DATABASE_URL works too.
    #[arg(long, env = "ACTONCE_DATABASE_URL", value_name = "URL", hide_env_values = true, global = true)]
    database_url: Option<String>,
    /// Puts a fleet in another database. Repeat it, or put white space between entries in the variable.
    // It is checked later, since clap would print a bad value with its password.
    #[arg(
        long,
        env = "ACTONCE_FLEET_DATABASES",
        value_name = "FLEET=URL",
        hide_env_values = true,
        global = true
    )]
    fleet_database: Vec<String>,
}

impl Database {
    fn url(&self) -> Option<String> {
        self.database_url.clone().or_else(|| std::env::var("DATABASE_URL").ok())
    }

    pub fn is_known(&self) -> bool {
        self.url().is_some()
    }

    /// Whether one was meant for this program, as `DATABASE_URL` need not be.
    pub fn is_named(&self) -> bool {
        self.database_url.is_some() || self.fleet_database.iter().any(|list| !list.trim().is_empty())
    }

    pub fn map(&self, lossless_failover: bool) -> anyhow::Result<DatabaseMap> {
        let unnamed = "No database was named. Pass --database-url, or run `actonce dev` for a private one.";
        Ok(DatabaseMap::new(&self.url().context(unnamed)?, &self.fleet_database, lossless_failover)?)
    }
}

/// What a line about one of several databases begins with.
pub fn heading(map: &DatabaseMap, database: &Mapped) -> String {
    if map.has_several() { format!("Database {database}: ") } else { String::new() }
}

pub async fn check_schema(postgres: &Postgres) -> anyhow::Result<()> {
    ensure!(
        postgres.pending_migrations().await?.is_empty(),
        "This database's schema is missing or out of date. Check the URL, or run `actonce migrate`."
    );
    Ok(())
}

#[derive(clap::Args)]
pub struct MigrateArgs {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    json: Json,
}

impl MigrateArgs {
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

#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    database: Database,
    /// Of several databases, the one that was restored, by any of its fleets. All of its fleets are recovered.
    #[arg(long, value_name = "FLEET")]
    database_of: Option<Fleet>,
    #[command(flatten)]
    json: Json,
}

impl RecoverArgs {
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
