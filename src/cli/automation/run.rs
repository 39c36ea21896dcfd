//! `actonce run`: one run of a routine, and what became of each step.

use std::{process::ExitCode, time::Duration};

use serde_json::Value;

use super::{EXIT_CODES, Start, Trouble, exit_code, object, runs};
use crate::{
    cli::{input, json::Json, output, remote::Remote, signals},
    model::parse_duration,
    wire::pb,
};

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// A routine from the catalog.
    routine: String,
    /// Its inputs: a JSON object, @FILE, or @- for standard input.
    #[arg(value_name = "JSON", value_parser = input::params)]
    inputs: Option<Value>,
    /// How long to wait for its end; 0s returns once it is stored. [default: until it ends]
    #[arg(long, env = "ACTONCE_WAIT", value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (client, id) = (self.start.client(&self.remote)?, &self.start.id);
        let inputs = object(self.inputs.as_ref())?;
        let request =
            pb::StartRunRequest { run_id: id.clone(), routine: self.routine.clone(), inputs, wait: None };
        let stop = signals::stop_requested()?;
        self.start.announce("Run", &self.routine, self.json);
        let running = async {
            let started = client.start_run(request).await.map_err(Trouble::Starting)?;
            let run = client.run(id, self.wait.unwrap_or(Duration::MAX)).await.map_err(Trouble::Waiting)?;
            Ok((run, started.duplicate))
        };
        let ended = tokio::select! {
            ended = running => ended,
            () = stop => Err(Trouble::Interrupted),
        };
        Ok(match ended {
            Ok((run, duplicate)) => {
                output::keeping(exit_code(run.verdict()), runs::show(&run, Some(duplicate), self.json))
            }
            Err(trouble) => self.start.explain(trouble, "run_id", "runs get", self.json),
        })
    }
}
