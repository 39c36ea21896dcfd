//! Brings the schema up to date, in one transaction that replicas take turns at.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::{
    Postgres,
    call::{classify, connect},
};
use crate::engine::StoreError;

macro_rules! migrations {
    ($($name:literal,)+) => {
        [$(($name, include_str!(concat!("../../migrations/", $name, ".sql"))),)+]
    };
}

/// One that only defines views and functions takes a new number when it changes, so that each is written once.
const MIGRATIONS: &[(&str, &str)] = &migrations![
    "0001_tables",
    "0006_tokens",
    "0007_automation",
    "0008_console",
    "0009_placements",
    "0010_bodies",
    "0011_views",
    "0012_read",
    "0013_write",
    "0014_upkeep",
    "0015_retention",
    "0016_leftovers",
];

const OLDEST_POSTGRES: u32 = 15;

#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error("The database could not be used: {0}. Check the database URL, and that Postgres is running.")]
    Database(#[from] StoreError),
    #[error("The migration {0} failed, and nothing was changed: {1}.")]
    Failed(&'static str, StoreError),
    #[error("This is PostgreSQL {0}, and actonce needs {OLDEST_POSTGRES} or later. Upgrade it.")]
    OldPostgres(u32),
    #[error("The database has the migration {0}, from a newer actonce. Upgrade this one.")]
    NewerSchema(String),
}

impl Postgres {
    /// Gives the names of the migrations that it applied.
    pub async fn migrate(&self) -> Result<Vec<&'static str>, MigrateError> {
        // Out of the pool, so that a failure closes it, which rolls the transaction back.
        let client = deadpool_postgres::Object::take(connect(&self.readers).await?);
        if pending(&client).await?.is_empty() {
            return Ok(Vec::new());
        }
        // The timeout frees the lock if this process freezes while it holds it.
        let begin = "begin isolation level read committed; set local idle_in_transaction_session_timeout = '5s'; \
                     select pg_advisory_xact_lock(hashtext('actonce.migrate'), 0)";
        texts(&client, begin).await?;
        let pending = pending(&client).await?;
        // An owner of the schema need not be allowed to create schemas, so only do so if it is missing.
        let prepare = "do $$ begin if to_regnamespace('actonce') is null then create schema actonce; end if; end $$; \
                       set local client_min_messages = warning; create table if not exists actonce.migrations \
                       (name text primary key, time timestamptz not null default now())";
        texts(&client, prepare).await?;
        if let Some((first, _)) = pending.first() {
            let lock_all = include_str!("sql/lock_all.sql");
            texts(&client, lock_all).await.map_err(|error| MigrateError::Failed(first, error))?;
        }
        for (name, sql) in &pending {
            let recorded = format!("{sql}; insert into actonce.migrations values ('{name}')");
            texts(&client, &recorded).await.map_err(|error| MigrateError::Failed(name, error))?;
        }
        texts(&client, "commit").await?;
        Ok(pending.into_iter().map(|(name, _)| name).collect())
    }

    pub async fn pending_migrations(&self) -> Result<Vec<&'static str>, MigrateError> {
        let client = connect(&self.readers).await?;
        Ok(pending(&client).await?.into_iter().map(|(name, _)| name).collect())
    }
}

async fn pending(client: &Client) -> Result<Vec<(&'static str, &'static str)>, MigrateError> {
    let version = texts(client, "select current_setting('server_version_num')::integer / 10000").await?;
    if let Some(old) =
        version.iter().filter_map(|major| major.parse().ok()).find(|major| *major < OLDEST_POSTGRES)
    {
        return Err(MigrateError::OldPostgres(old));
    }
    let table = "select tablename from pg_tables where schemaname = 'actonce' and tablename = 'migrations'";
    let applied = match texts(client, table).await?[..] {
        [] => Vec::new(),
        _ => texts(client, "select name from actonce.migrations").await?,
    };
    if let Some(newer) =
        applied.iter().find(|applied| MIGRATIONS.iter().all(|(name, _)| *name < applied.as_str()))
    {
        return Err(MigrateError::NewerSchema(newer.clone()));
    }
    Ok(MIGRATIONS.iter().filter(|(name, _)| applied.iter().all(|applied| applied != name)).copied().collect())
}

/// The first column of each row.
async fn texts(client: &Client, sql: &str) -> Result<Vec<String>, StoreError> {
    let messages = client.simple_query(sql).await.map_err(|error| classify(&error))?;
    let first = |message| {
        if let SimpleQueryMessage::Row(row) = message { row.get(0).map(str::to_owned) } else { None }
    };
    Ok(messages.into_iter().filter_map(first).collect())
}
