//! `actonce doctor`.

use std::{process::ExitCode, time::Duration};

use serde_json::json;

use super::{
    database::{Database, heading},
    json::{self, Json},
    output,
};
use crate::{
    model::parse_duration,
    postgres::{Finding, PlacementError, Severity},
    server::{DatabaseMap, Mapped},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// A transaction that has been open for longer than this is reported.
    #[arg(long, env = "ACTONCE_LONG_TRANSACTION", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = parse_duration)]
    long_transaction: Duration,
    #[command(flatten)]
    json: Json,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (map, mut code) = (self.database.map(false)?, ExitCode::SUCCESS);
        for database in map.all() {
            let mut findings = match database.store.doctor(self.long_transaction).await {
                Err(error) if map.has_several() => vec![finding("database", Severity::Problem, error)],
                examined => examined?,
            };
            if findings.iter().all(|finding| !["database", "migrations"].contains(&finding.check.as_str())) {
                findings.extend(misplaced(&map, database).await?);
            }
            if findings.iter().any(|finding| finding.severity == Severity::Problem) {
                code = ExitCode::FAILURE;
            }
            let heading = heading(&map, database);
            if self.json.wanted {
                json::say(&json!({ "database": database.name, "findings": findings }))?;
            } else if findings.is_empty() {
                output::say(format_args!("{heading}Nothing is wrong."))?;
            } else {
                for Finding { severity, message, .. } in &findings {
                    output::say(format_args!("{heading}{severity:?}: {}", output::inert(message)))?;
                }
            }
        }
        Ok(code)
    }
}

async fn misplaced(map: &DatabaseMap, database: &Mapped) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if database.is_main() {
        let elsewhere = database.store.fleets_elsewhere().await?.into_iter();
        for (fleet, name) in elsewhere.filter(|(fleet, _)| map.of(fleet).is_main()) {
            findings.push(finding("placement", Severity::Warning, PlacementError::Elsewhere(fleet, name)));
        }
    }
    for fleet in &database.fleets {
        match database.store.may_accept(fleet, &map.main().store).await {
            Ok(()) => {}
            // The main database's own findings say why it cannot be asked.
            Err(error) if error.may_pass() => break,
            Err(fault) => findings.push(finding("placement", Severity::Problem, fault)),
        }
    }
    Ok(findings)
}

fn finding(check: &str, severity: Severity, message: impl ToString) -> Finding {
    Finding { check: check.into(), severity, message: message.to_string() }
}
