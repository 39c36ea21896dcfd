//! The subcommands that go straight to the database: `migrate`, `recover` and `doctor`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;

use super::output;
use crate::{
    model::parse_duration,
    postgres::{Postgres, Severity},
};

#[derive(clap::Args)]
pub struct Database {
    /// The PostgreSQL database, as psql takes it. DATABASE_URL works too.
    #[arg(long, env = "ACTONCE_DATABASE_URL", value_name = "URL", hide_env_values = true, global = true)]
    database_url: Option<String>,
}

impl Database {
    pub fn url(&self) -> anyhow::Result<String> {
        (self.database_url.clone().or_else(|| std::env::var("DATABASE_URL").ok()))
            .context("No database was named. Pass --database-url, or run `actonce dev` for a private one.")
    }

    /// Whether it was meant for this program, as `DATABASE_URL` need not be.
    pub fn is_named(&self) -> bool {
        self.database_url.is_some()
    }

    fn open(&self) -> anyhow::Result<Postgres> {
        Ok(Postgres::new(&self.url()?)?)
    }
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
    /// Prints JSON, for scripts.
    #[arg(long)]
    json: bool,
}

impl MigrateArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let applied = self.database.open()?.migrate().await?;
        match (self.json, applied.is_empty()) {
            (true, _) => output::say(json!({ "applied": applied }))?,
            (false, true) => output::say("The schema is up to date.")?,
            (false, false) => output::say(format_args!("Applied {}.", applied.join(", ")))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    database: Database,
    /// Prints JSON, for scripts.
    #[arg(long)]
    json: bool,
}

impl RecoverArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let postgres = self.database.open()?;
        check_schema(&postgres).await?;
        for (fleet, live) in postgres.recover().await? {
            if self.json {
                output::say(json!({ "fleet": fleet, "live_commands": live }))?;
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

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    database: Database,
    /// A transaction that has been open for longer than this is reported.
    #[arg(long, env = "ACTONCE_LONG_TRANSACTION", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = parse_duration)]
    long_transaction: Duration,
    /// Prints JSON, for scripts.
    #[arg(long)]
    json: bool,
}

impl DoctorArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let findings = self.database.open()?.doctor(self.long_transaction).await?;
        if self.json {
            output::say(json!({ "findings": findings }))?;
        } else if findings.is_empty() {
            output::say("Nothing is wrong.")?;
        } else {
            for finding in &findings {
                let severity = if finding.severity == Severity::Problem { "Problem" } else { "Warning" };
                output::say(format_args!("{severity}: {}", output::inert(&finding.message)))?;
            }
        }
        let has_problem = findings.iter().any(|finding| finding.severity == Severity::Problem);
        Ok(if has_problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
