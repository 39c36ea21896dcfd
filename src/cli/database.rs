//! The options that name databases, for the subcommands that go straight to them.

use anyhow::{Context, ensure};

use crate::{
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
