//! `actonce apply`: stores a catalog file.

use std::{path::PathBuf, process::ExitCode};

use anyhow::anyhow;

use super::{
    input,
    json::{self, Json},
    output::{self, inert},
    remote::Remote,
};
use crate::{client::Error, wire::pb};

#[derive(clap::Args)]
pub struct Args {
    /// The catalog in TOML, or - for standard input.
    file: PathBuf,
    /// Shows what would change, and changes nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let request = pb::ApplyCatalogRequest { toml: input::text(&self.file)?, dry_run: self.dry_run };
        let applied = match self.remote.ask(self.remote.fleet()?.apply_catalog(request)).await {
            Err(Error::Refused(refusal)) if refusal.message.starts_with("line ") => {
                return Err(anyhow!("{}, {refusal}\nNothing was changed.", self.file.display()));
            }
            applied => applied?,
        };
        if self.json.wanted {
            let mut line = json::of("ApplyCatalogResponse", &applied)?;
            line["dry_run"] = self.dry_run.into();
            json::say(&line)?;
        } else {
            show(&applied, self.dry_run)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(applied: &pb::ApplyCatalogResponse, dry_run: bool) -> anyhow::Result<()> {
    let pb::ApplyCatalogResponse { changes, added, changed, unchanged } = applied;
    for change in changes {
        let sign = if change.added { '+' } else { '~' };
        // The overrides are one list, which has no name.
        let name = if change.kind == "overrides" { "" } else { &change.name };
        output::say(inert(format!("{sign} {} {name}", change.kind).trim_end()))?;
        for difference in &change.differences {
            output::say(format_args!("    {}", inert(difference)))?;
        }
    }
    let unlisted = ((added + changed) as usize).saturating_sub(changes.len());
    if unlisted > 0 {
        output::say(format_args!("and {unlisted} more"))?;
    }
    output::say(match (added + changed, dry_run) {
        (0, _) => format!("Nothing to change: {unchanged} unchanged."),
        (_, true) => format!("Dry run: {added} to add, {changed} to change, {unchanged} unchanged."),
        (_, false) => format!("Applied: {added} added, {changed} changed, {unchanged} unchanged."),
    })
}
