//! `actonce rollout start`.

use std::{process::ExitCode, time::Duration};

use serde_json::Value;

use super::{EXIT_CODES, Start, Trouble, exit_code, object, rollout, say_answer};
use crate::{
    cli::{
        input::{self, Label},
        json::Json,
        output::{self, inert},
        remote::Remote,
        signals, wording,
    },
    model::parse_duration,
    wire::{pb, time::duration_to_wire},
};

#[derive(clap::Args)]
#[command(after_help = format!("{EXIT_CODES} Without --wait, 0 means that it has started."))]
pub struct Args {
    /// A command type from the catalog.
    #[arg(value_name = "TYPE")]
    command_type: String,
    /// The params: a JSON object, @FILE, or @- for standard input.
    #[arg(value_name = "JSON", value_parser = input::params)]
    params: Option<Value>,
    /// It goes to the devices that have this label now. Repeat it to narrow them down.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = input::label, required = true)]
    labels: Vec<Label>,
    /// Lists the devices, and sends nothing.
    #[arg(long)]
    dry_run: bool,
    /// Waits this long for its end, with a progress bar.
    #[arg(long, env = "ACTONCE_WAIT", value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// How many devices must succeed before the rest follow. [default: 1]
    #[arg(long, value_name = "N")]
    canary: Option<u32>,
    /// The most commands a second. [default: no limit]
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// The most commands without an outcome. [default: 500]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_in_flight: Option<u32>,
    /// It halts when more than this have failed. [default: a tenth of the devices, at most 100]
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// Counts an unknown of an unsafe type as one failure, and does not halt for it.
    #[arg(long)]
    continue_on_unknown: bool,
    /// Nothing is sent later than this, and offline devices wait so long. [default: 1h more than --rate needs]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    start: Start,
}

/// On the wire 0 means no limit, which is not what someone who types it wants.
fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| *rate > 0.0).ok_or("Write a number above 0, like 50 or 0.5.")
}

impl Args {
    pub async fn run(&self, remote: &Remote, json: Json) -> anyhow::Result<ExitCode> {
        let plan = pb::RolloutPlan {
            r#type: self.command_type.clone(),
            params: object(self.params.as_ref())?,
            labels: input::labels(self.labels.clone())?,
            canary: self.canary,
            rate: self.rate.unwrap_or_default(),
            max_in_flight: self.max_in_flight.unwrap_or_default(),
            max_failures: self.max_failures,
            continue_on_unknown: self.continue_on_unknown,
            ttl: self.ttl.map(duration_to_wire),
        };
        let what = format!("{} on all with {}", plan.r#type, wording::labels(&plan.labels));
        let client = self.start.client(remote)?;
        let request = pb::StartRolloutRequest {
            rollout_id: self.start.id.clone(),
            plan: Some(plan),
            dry_run: self.dry_run,
        };
        if self.dry_run {
            return preview(&client.start_rollout(request).await?, json).map(|()| ExitCode::SUCCESS);
        }
        let stop = signals::stop_requested()?;
        self.start.announce("Rollout", &what, json);
        let running = async {
            let started = client.start_rollout(request).await.map_err(Trouble::Starting)?;
            let followed =
                rollout::follow(&client, started.rollout.unwrap_or_default(), self.wait.unwrap_or_default());
            Ok((followed.await.map_err(Trouble::Waiting)?, started.duplicate))
        };
        let ended = tokio::select! {
            ended = running => ended,
            () = stop => Err(Trouble::Interrupted),
        };
        Ok(match ended {
            Ok((rollout, duplicate)) => {
                let code = self.wait.map_or(ExitCode::SUCCESS, |_| exit_code(rollout.verdict()));
                output::keeping(code, rollout::show(&rollout, Some(duplicate), json))
            }
            Err(trouble) => self.start.explain(trouble, "rollout_id", "rollout get", json),
        })
    }
}

fn preview(reply: &pb::StartRolloutResponse, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        return say_answer("StartRolloutResponse", reply, None);
    }
    reply.device_ids.iter().try_for_each(|id| output::say(inert(id)))?;
    let total =
        reply.rollout.as_ref().and_then(|it| it.counts.as_ref()).map_or(0, |counts| counts.total as usize);
    if total > reply.device_ids.len() {
        output::say(format_args!("and {} more", total - reply.device_ids.len()))?;
    }
    output::say(format_args!(
        "Dry run: it would go to {}. Nothing was sent.",
        wording::count(total, "device")
    ))
}
