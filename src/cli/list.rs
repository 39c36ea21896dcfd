//! `actonce list`: commands, newest first.

use std::{process::ExitCode, time::SystemTime};

use super::{
    filter::Filter,
    input,
    json::{self, Json},
    output, receipts,
    remote::Remote,
};
use crate::wire::pb;

/// The most that one call asks for.
pub const PAGE: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Commands created after this time, or within this long.
    #[arg(long, value_name = "TIME", value_parser = input::past_time)]
    since: Option<SystemTime>,
    /// Commands created before this time, or more than this long ago.
    #[arg(long, value_name = "TIME", value_parser = input::past_time)]
    until: Option<SystemTime>,
    /// How many to show.
    #[arg(long, env = "ACTONCE_LIMIT", value_name = "N", default_value = "50")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Shows every match, whatever the limit.
    #[arg(long)]
    all: bool,
    /// Carries on where an earlier listing with the same filters stopped.
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    filter: Filter,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.remote.client()?;
        let mut request = pb::ListCommandsRequest {
            filter: Some(self.filter.into_wire()?),
            created_after: self.since.map(Into::into),
            created_before: self.until.map(Into::into),
            page_token: self.page_token.unwrap_or_default(),
            page_size: 0,
        };
        let limit = if self.all { usize::MAX } else { self.limit as usize };
        let mut shown = 0;
        loop {
            request.page_size = (limit - shown).min(PAGE as usize) as i32;
            let page = client.list(request.clone()).await?;
            show(&page.commands, shown == 0, self.json)?;
            shown += page.commands.len();
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
            if shown >= limit {
                let token = output::inert(&request.page_token);
                output::note(format_args!("There are more. Add --all, or --page-token {token}"));
                break;
            }
        }
        if shown == 0 && !self.json.wanted {
            output::note("No command matches.");
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn show(commands: &[pb::Command], first: bool, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        commands.iter().try_for_each(|command| json::say(&json::receipt(&command.clone().into(), [])?))
    } else {
        receipts::table(commands, first)
    }
}
