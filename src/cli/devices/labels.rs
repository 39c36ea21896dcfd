//! `devices label` and `devices import`: change labels, by hand or from a file.

use std::{path::PathBuf, process::ExitCode};

use anyhow::anyhow;

use super::sheet;
use crate::{
    cli::{
        input::{self, Label},
        json::{self, Json},
        list::PAGE,
        output::{self, inert},
        remote::Remote,
        wording::{self, count},
    },
    wire::pb,
};

#[derive(clap::Args)]
pub struct LabelArgs {
    /// The device's ID.
    id: String,
    /// Labels to add or change.
    #[arg(value_name = "KEY=VALUE", value_parser = input::label, required_unless_present = "remove")]
    set: Vec<Label>,
    /// A label to remove. Repeat it for more.
    #[arg(long, value_name = "KEY")]
    remove: Vec<String>,
    /// Registers the device if it is unknown.
    #[arg(long)]
    register: bool,
}

impl LabelArgs {
    pub async fn run(self, remote: &Remote, json: Json) -> anyhow::Result<ExitCode> {
        let change =
            pb::LabelChange { device_id: self.id, set: input::labels(self.set)?, remove: self.remove };
        set_labels(remote, &[change], self.register, json).await
    }
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A header row and a row per device, or - for standard input. The column named device_id,
    /// device or id holds the IDs, and each other column is a label.
    file: PathBuf,
    /// Shows what the file says, and changes nothing.
    #[arg(long)]
    dry_run: bool,
}

impl ImportArgs {
    pub async fn run(self, remote: &Remote, json: Json) -> anyhow::Result<ExitCode> {
        let devices = sheet::read(&input::text(&self.file)?)
            .map_err(|flaw| anyhow!("{}, {flaw} Nothing was changed.", self.file.display()))?;
        let changes: Vec<_> = devices
            .into_iter()
            .map(|(device_id, set)| pb::LabelChange { device_id, set, remove: Vec::new() })
            .collect();
        if !self.dry_run {
            return set_labels(remote, &changes, true, json).await;
        }
        if json.wanted {
            json::say_each("LabelChange", &changes)?;
        } else {
            let rows = changes.iter().map(|change| [change.device_id.clone(), wording::labels(&change.set)]);
            output::table(["ID", "LABELS"], rows)?;
            output::say(format_args!("Dry run: {} read, none changed.", count(changes.len(), "device")))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn set_labels(
    remote: &Remote,
    changes: &[pb::LabelChange],
    register: bool,
    json: Json,
) -> anyhow::Result<ExitCode> {
    let mut service = remote.devices()?;
    let mut total = pb::SetLabelsResponse::default();
    for (index, page) in changes.chunks(PAGE as usize).enumerate() {
        let request = pb::SetLabelsRequest { changes: page.to_vec(), register };
        let reply =
            remote.ask(service.set_labels(request)).await.map_err(|error| match index * PAGE as usize {
                0 => error.into(),
                done => anyhow!("{error}\nThe first {done} devices are done. Running this again is safe."),
            })?;
        total.changed += reply.changed;
        total.refused.extend(reply.refused);
    }
    for (id, cause) in &total.refused {
        output::note(format_args!("error: {}", inert(&format!("{id}: {cause}"))));
    }
    let (changed, refused) = (total.changed as usize, total.refused.len());
    let printed = if json.wanted {
        json::say(&json::of("SetLabelsResponse", &total)?)
    } else {
        let unchanged = changes.len().saturating_sub(changed + refused);
        output::say(format_args!(
            "{} changed, {unchanged} unchanged, {refused} refused.",
            count(changed, "device")
        ))
    };
    Ok(output::keeping(if refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }, printed))
}
