//! Names what is wrong with a deployment.

use std::time::Duration;

use super::{
    MigrateError, Postgres,
    call::{Call, Param},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// It can break a guarantee, or stop commands.
    Problem,
    Warning,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub check: String,
    pub severity: Severity,
    /// The cause and the next step.
    pub message: String,
}

impl Postgres {
    pub async fn doctor(&self, long_transaction: Duration) -> Result<Vec<Finding>, MigrateError> {
        let millis = long_transaction.as_millis() as i64;
        let mut findings = self.findings(include_str!("sql/doctor_postgres.sql"), &[&millis]).await?;
        let pending = self.pending_migrations().await?;
        if pending.is_empty() {
            findings.extend(self.findings(include_str!("sql/doctor_fleets.sql"), &[]).await?);
        } else {
            let message =
                format!("These migrations are pending: {}. Run `actonce migrate`.", pending.join(", "));
            findings.push(Finding { check: "migrations".into(), severity: Severity::Problem, message });
        }
        Ok(findings)
    }

    async fn findings(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Finding>, MigrateError> {
        let rows = self.call(Call::Scan, sql, params).await?;
        let findings = rows.iter().map(|row| Finding {
            check: row.get(0),
            severity: if row.get(1) { Severity::Problem } else { Severity::Warning },
            message: row.get(2),
        });
        Ok(findings.collect())
    }
}
