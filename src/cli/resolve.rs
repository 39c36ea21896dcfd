//! `actonce resolve`: a person's ruling on one command, or on all that match a filter.

use std::process::ExitCode;

use anyhow::Context;
use clap::ArgGroup;
use serde_json::{Value, json};

use super::{
    filter::Filter,
    input,
    json::{self, Json},
    list,
    output::{self, inert},
    receipts,
    remote::Remote,
    wording::{self, count},
};
use crate::{
    client::{Command, Receipt},
    model::Ruling,
    wire::pb,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("ruling").required(true))]
#[command(
    override_usage = "actonce resolve <ID|FILTERS|--all> <--acted|--did-not-act|--dismiss> --note <TEXT>"
)]
pub struct Args {
    /// The command's ID. Without it, the ruling goes to all that match the filters and need review.
    #[arg(required_unless_present_any = ["Filter", "all"], conflicts_with_all = ["Filter", "all"])]
    id: Option<String>,
    /// The device acted. The command ends as succeeded.
    #[arg(long, group = "ruling")]
    acted: bool,
    /// The device did not act. The command ends as failed, with no effect.
    #[arg(long, group = "ruling")]
    did_not_act: bool,
    /// Nobody can tell. It keeps its state, leaves the review queue and lifts any hold.
    #[arg(long, group = "ruling")]
    dismiss: bool,
    /// How you know, for the audit log.
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    note: Option<String>,
    /// Rules on every command that needs review.
    #[arg(long)]
    all: bool,
    /// Lists the commands, and rules on none.
    #[arg(long, conflicts_with_all = ["compensate", "expected_step"])]
    dry_run: bool,
    /// Refuses the ruling if the command has moved past this step of its audit trail.
    #[arg(long, value_name = "N", conflicts_with_all = ["Filter", "all"])]
    expected_step: Option<u32>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    compensation: Compensation,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Compensation")]
struct Compensation {
    /// Also sends a command that makes up for this one.
    #[arg(long, conflicts_with_all = ["Filter", "all"])]
    compensate: bool,
    /// Its params: a JSON object or @FILE.
    #[arg(long, value_name = "JSON", requires = "compensate", value_parser = input::params)]
    compensation_params: Option<Value>,
    /// Its type. [default: the type's compensation in the catalog]
    #[arg(long, value_name = "TYPE", requires = "compensate")]
    compensation_type: Option<String>,
    /// Its device. [default: the same device]
    #[arg(long, value_name = "ID", requires = "compensate")]
    compensation_device: Option<String>,
    /// Its ID. [default: compensate/ID, so that repeating the ruling sends it once]
    #[arg(long, value_name = "ID", requires = "compensate")]
    compensation_id: Option<String>,
}

impl Compensation {
    fn command(self, id: &str) -> Option<Command> {
        let command = Command::new(
            self.compensation_id.unwrap_or_else(|| format!("compensate/{id}")),
            self.compensation_device.unwrap_or_default(),
            self.compensation_type.unwrap_or_default(),
        );
        self.compensate.then(|| command.params(self.compensation_params.unwrap_or_else(|| json!({}))))
    }
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let ruling = match (self.acted, self.did_not_act) {
            (true, _) => Ruling::Acted,
            (_, true) => Ruling::DidNotAct,
            (false, false) => Ruling::Dismissed,
        };
        match self.id.clone() {
            Some(id) if !self.dry_run => self.rule_on_one(&id, ruling).await.map(|()| ExitCode::SUCCESS),
            _ => self.rule_on_matching(ruling).await,
        }
    }

    async fn rule_on_one(self, id: &str, ruling: Ruling) -> anyhow::Result<()> {
        let (client, note) = (self.remote.client()?, self.note.unwrap_or_default());
        let reply =
            client.resolve(id, ruling, &note, self.expected_step, self.compensation.command(id)).await?;
        let receipt = Receipt::from(reply.command.context("The server's reply has no receipt.")?);
        let compensation = reply.compensation.map(Receipt::from);
        if self.json.wanted {
            let compensation = compensation.map(|receipt| json::receipt(&receipt, [])).transpose()?;
            let more = [("duplicate", json!(reply.duplicate)), ("compensation", json!(compensation))];
            return json::say(&json::receipt(&receipt, more)?);
        }
        output::say(if reply.duplicate {
            "This ruling had been recorded before."
        } else {
            "Ruling recorded."
        })?;
        receipts::brief(&receipt)?;
        if let Some(sent) = compensation {
            let follow = wording::invocation("get --wait 1m", &sent.command_id);
            let line = format!(
                "Compensation {} on {} is stored. Follow it with: {follow}",
                sent.r#type, sent.device_id
            );
            output::say(format_args!("\n{}", inert(&line)))?;
        }
        Ok(())
    }

    /// A closed pipe does not stop it halfway: the rulings matter more than their listing.
    async fn rule_on_matching(self, ruling: Ruling) -> anyhow::Result<ExitCode> {
        let client = self.remote.client()?;
        let mut filter = self.filter.into_wire()?;
        filter.command_ids.extend(self.id);
        let mut request = pb::ResolveCommandsRequest {
            filter: Some(filter),
            ruling: ruling.into(),
            note: self.note.unwrap_or_else(|| "A dry run.".to_owned()),
            dry_run: self.dry_run,
            page_token: String::new(),
        };
        let (mut ruled, mut code, mut printed) = (0, ExitCode::SUCCESS, Ok(()));
        loop {
            let page = client.resolve_matching(request.clone()).await?;
            printed = printed.and_then(|()| list::show(&page.commands, ruled == 0, self.json));
            ruled += page.commands.len();
            for id in &page.changed_command_ids {
                output::note(format_args!("{} was left alone, as new evidence has just arrived.", inert(id)));
                code = ExitCode::from(3);
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        output::note(match (ruled, self.dry_run) {
            (0, _) => "No command that needs review matches.".to_owned(),
            (_, true) => format!("Dry run: {} would be ruled {ruling}.", count(ruled, "command")),
            (_, false) => format!("Ruled {ruling} on {}.", count(ruled, "command")),
        });
        Ok(output::keeping(code, printed))
    }
}
