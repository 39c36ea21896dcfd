//! `actonce watch`: outcomes as they are saved.

use std::{pin::pin, process::ExitCode, time::Duration};

use super::{
    filter::Filter,
    json::{self, Json},
    output::{self, inert},
    remote::Remote,
    signals,
    wording::{self, flag, word},
};
use crate::{
    client::{Start, Verdict},
    model::parse_duration,
    wire::pb,
};

#[derive(clap::Args)]
pub struct Args {
    /// Carries on after this cursor, with no gap. [default: from now]
    #[arg(long, conflicts_with = "from_beginning", allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Starts at the oldest event kept.
    #[arg(long)]
    from_beginning: bool,
    /// Shows the transitions into live states too.
    #[arg(long)]
    all_transitions: bool,
    /// How long to keep trying if the server stops answering.
    #[arg(long, env = "ACTONCE_PATIENCE", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = parse_duration)]
    patience: Duration,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    filter: Filter,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let start = match self.cursor {
            Some(cursor) => Start::After(cursor),
            None if self.from_beginning => Start::Beginning,
            None => Start::Now,
        };
        let client = self.remote.client()?.patience(self.patience);
        let mut outcomes =
            client.outcomes(self.filter.into_wire()?, start).all_transitions(self.all_transitions);
        let mut stop = pin!(signals::stop_requested()?);
        let mut cursor = None;
        let ended = loop {
            let response = tokio::select! {
                response = outcomes.next() => response,
                () = &mut stop => break Ok(ExitCode::SUCCESS),
            };
            let response = match response {
                Ok(response) => response,
                Err(error) if error.is_transient() => break Err(error.into()),
                Err(error) => return Err(error.into()),
            };
            if cursor.is_none() {
                output::note("Watching. Ctrl-C stops.");
            }
            show(&response, self.json)?;
            cursor = Some(response.cursor);
        };
        if let Some(cursor) = cursor {
            output::note(format_args!("To carry on from here, add --cursor {}", inert(&cursor)));
        }
        ended
    }
}

fn show(response: &pb::StreamOutcomesResponse, json: Json) -> anyhow::Result<()> {
    for (index, event) in response.events.iter().enumerate() {
        let transition = event.transition.clone().unwrap_or_default();
        if json.wanted {
            let mut line = json::of("CommandEvent", event)?;
            line["verdict"] = Verdict::of(transition.to_state(), transition.effect()).to_string().into();
            // The cursor lies after the whole response, so on an earlier event it would skip some.
            line["cursor"] = (index + 1 == response.events.len()).then_some(response.cursor.as_str()).into();
            json::say(&line)?;
        } else {
            output::say(inert(&line(event, &transition)))?;
        }
    }
    Ok(())
}

fn line(event: &pb::CommandEvent, transition: &pb::Transition) -> String {
    let parts = [
        wording::time(transition.time),
        format!("{:17}", word(transition.to_state().known())),
        format!("effect {:9}", word(transition.effect().known())),
        event.command_id.clone(),
        event.device_id.clone(),
        event.r#type.clone(),
        transition.reason.clone(),
        flag(event.needs_review, "(needs review)").to_owned(),
        wording::detail(transition),
    ];
    wording::joined(parts, "  ")
}
