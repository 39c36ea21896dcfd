//! `actonce runs`: lists, shows, cancels and resumes the runs of routines.

use std::{process::ExitCode, time::Duration};

use super::{EXIT_CODES, client, exit_code, known, say_answer};
use crate::{
    cli::{
        json::{self, Json},
        output::{self, inert},
        pages,
        remote::Remote,
        wording::{self, flag, word},
    },
    model::parse_duration,
    wire::pb,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Lists only the runs of this routine.
    #[arg(long, value_name = "NAME")]
    routine: Option<String>,
    /// Lists at most this many, newest first.
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Shows what is known of each step. It never runs anything.
    Get {
        /// The run's ID.
        id: String,
        /// Waits this long for its end.
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
        wait: Duration,
    },
    /// Cancels the step that is under way, and sends no later one.
    Cancel {
        /// The run's ID.
        id: String,
        /// Then sends the compensation of each step that certainly acted, last first.
        #[arg(long)]
        compensate: bool,
    },
    /// Carries on a stopped run, once its step is known to have succeeded or done nothing.
    #[command(after_help = EXIT_CODES)]
    Resume {
        /// The run's ID.
        id: String,
        /// How long to wait for its end. [default: until it ends]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = client(&self.remote)?;
        match &self.action {
            None => self.list().await?,
            Some(Action::Get { id, wait }) => show(&client.run(id, *wait).await?, None, self.json)?,
            Some(Action::Cancel { id, compensate }) => {
                let request = pb::CancelRunRequest { run_id: id.clone(), compensate: *compensate };
                let reply = self.remote.ask(client.service().cancel_run(request)).await?;
                // A step that was still waiting is gone within moments.
                let run =
                    client.run(id, Duration::from_secs(1)).await.unwrap_or(reply.run.unwrap_or_default());
                show(&run, Some(reply.duplicate), self.json)?;
            }
            Some(Action::Resume { id, wait }) => {
                let reply = self
                    .remote
                    .ask(client.service().resume_run(pb::ResumeRunRequest { run_id: id.clone() }))
                    .await?;
                let run = client
                    .run(id, wait.unwrap_or(Duration::MAX))
                    .await
                    .unwrap_or(reply.run.unwrap_or_default());
                return Ok(output::keeping(
                    exit_code(run.verdict()),
                    show(&run, Some(reply.duplicate), self.json),
                ));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn list(&self) -> anyhow::Result<()> {
        let mut service = client(&self.remote)?.service();
        let runs = pages::collect(Some(self.limit), async |page_size, page_token| {
            let routine = self.routine.clone().unwrap_or_default();
            let request = pb::ListRunsRequest { routine, page_size, page_token };
            let page = self.remote.ask(service.list_runs(request)).await?;
            Ok((page.runs, page.next_page_token))
        })
        .await?;
        if self.json.wanted {
            return json::say_each("Run", &runs);
        }
        if runs.is_empty() {
            return output::say("There are no runs. Start one with `actonce run ROUTINE`.");
        }
        let row = |run: pb::Run| {
            let (state, age) = (word(run.state().known()), wording::age(run.create_time));
            [run.run_id, run.routine, state, age, run.message]
        };
        output::table(["ID", "ROUTINE", "STATE", "STARTED", "MESSAGE"], runs.into_iter().map(row))
    }
}

pub(super) fn show(run: &pb::Run, duplicate: Option<bool>, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        return say_answer("Run", run, duplicate);
    }
    let headline = match run.state() {
        pb::RunState::Succeeded => "Succeeded.",
        pb::RunState::Stopped => "Stopped.",
        pb::RunState::Cancelled => "",
        pb::RunState::Compensating => "Making up for the steps that acted.",
        _ if run.cancel_requested => {
            "Its step is already out. The worker was asked to stop, and no later step is sent."
        }
        pb::RunState::Running | pb::RunState::Unspecified => "Still running.",
    };
    let copy = flag(duplicate == Some(true), "This is a duplicate, so nothing new was run.");
    output::say(inert(&wording::joined([copy, headline, &run.message], " ")))?;
    let mut rows = Vec::new();
    let mut add = |place: String, kind: &str, errand: &pb::Errand| {
        rows.push([
            place,
            errand.device_id.clone(),
            kind.into(),
            known(errand).into(),
            errand.command_id.clone(),
        ]);
    };
    for (step, number) in run.steps.iter().zip(1..) {
        add(format!("{number}"), &step.r#type, &step.errand.clone().unwrap_or_default());
    }
    for (index, step) in run.steps.iter().enumerate().rev() {
        if let Some(errand) = step.compensation.as_ref().filter(|it| it.verdict() != pb::Verdict::Unsent) {
            add(format!("undo {}", index + 1), &step.compensation_type, errand);
        }
    }
    output::table(["STEP", "DEVICE", "TYPE", "KNOWN", "COMMAND"], rows)?;
    let doubted =
        run.steps.iter().flat_map(|step| &step.errand).find(|it| it.verdict() == pb::Verdict::InDoubt);
    if let Some(errand) = doubted.filter(|_| run.state() == pb::RunState::Stopped) {
        let rule = wording::invocation("resolve --acted --note 'how you know'", &errand.command_id);
        output::say(format_args!(
            "\nCheck the device. Then say --acted or --did-not-act, and carry on:\n  {}\n  {}",
            inert(&rule),
            inert(&wording::invocation("runs resume", &run.run_id))
        ))?;
    }
    Ok(())
}
