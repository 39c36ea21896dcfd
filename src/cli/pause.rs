//! `actonce pause` and `actonce resume`: stop and restart dispatch.

use std::process::ExitCode;

use serde_json::json;

use super::{
    json::{self, Json},
    output::{self, inert},
    remote::Remote,
    wording::{age, word},
};
use crate::wire::pb::{self, pause_scope::Scope};

#[derive(clap::Args)]
#[group(multiple = false)]
struct Target {
    /// The whole fleet.
    #[arg(long)]
    fleet: bool,
    /// One worker.
    #[arg(long, value_name = "ID")]
    worker: Option<String>,
    /// One command type.
    #[arg(long = "type", value_name = "TYPE")]
    command_type: Option<String>,
    /// One device.
    #[arg(long, value_name = "ID")]
    device: Option<String>,
}

impl Target {
    fn into_wire(self) -> pb::PauseScope {
        let scope = (self.worker.map(Scope::WorkerId))
            .or(self.command_type.map(Scope::Type))
            .or(self.device.map(Scope::DeviceId))
            .or(self.fleet.then_some(Scope::Fleet(true)));
        pb::PauseScope { scope }
    }
}

#[derive(clap::Args)]
#[command(mut_group("Target", |group| group.arg("list").required(true)))]
pub struct PauseArgs {
    #[command(flatten)]
    target: Target,
    /// Lists the pauses in force, and pauses nothing.
    #[arg(long)]
    list: bool,
    /// Why. The commands that wait show it.
    #[arg(long, value_name = "TEXT", conflicts_with = "list")]
    note: Option<String>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl PauseArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.list {
            let pauses = in_force(&self.remote).await?;
            if self.json.wanted {
                json::say_each("Pause", &pauses)?;
            } else {
                show(pauses)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let scope = self.target.into_wire();
        let request = pb::PauseRequest { scope: Some(scope.clone()), note: self.note.unwrap_or_default() };
        let duplicate = self.remote.ask(self.remote.fleet()?.pause(request)).await?.duplicate;
        let done = if duplicate { "was paused already" } else { "is paused" };
        let words = format!("{done}. Commands in flight carry on, and waiting ones expire as usual.");
        confirm(&scope, duplicate, &words, self.json).map(|()| ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
#[command(mut_group("Target", |group| group.required(true)))]
pub struct ResumeArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl ResumeArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let scope = self.target.into_wire();
        let request = pb::ResumeRequest { scope: Some(scope.clone()) };
        let duplicate = self.remote.ask(self.remote.fleet()?.resume(request)).await?.duplicate;
        confirm(
            &scope,
            duplicate,
            if duplicate { "had no pause of its own." } else { "is resumed." },
            self.json,
        )?;
        if !self.json.wanted {
            // Another pause may still cover the same commands.
            let others = in_force(&self.remote).await?;
            if !others.is_empty() {
                output::say("")?;
                show(others)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn in_force(remote: &Remote) -> anyhow::Result<Vec<pb::Pause>> {
    Ok(remote.ask(remote.fleet()?.list_pauses(pb::ListPausesRequest {})).await?.pauses)
}

fn confirm(scope: &pb::PauseScope, duplicate: bool, words: &str, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        json::say(&json!({ "scope": json::of("PauseScope", scope)?, "duplicate": duplicate }))
    } else {
        output::say(format_args!("Dispatch for {} {words}", inert(&name(scope))))
    }
}

fn show(pauses: Vec<pb::Pause>) -> anyhow::Result<()> {
    if pauses.is_empty() {
        output::note("Nothing is paused.");
        return Ok(());
    }
    let row =
        |pause: pb::Pause| [word(pause.scope.as_ref().map(name)), age(pause.time), pause.actor, pause.note];
    output::table(["PAUSED", "SINCE", "BY", "NOTE"], pauses.into_iter().map(row))
}

fn name(scope: &pb::PauseScope) -> String {
    word(scope.scope.as_ref().map(|scope| match scope {
        Scope::Fleet(_) => "the whole fleet".to_owned(),
        Scope::WorkerId(id) => format!("worker {id}"),
        Scope::Type(name) => format!("type {name}"),
        Scope::DeviceId(id) => format!("device {id}"),
    }))
}
