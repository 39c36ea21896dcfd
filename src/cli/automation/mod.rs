//! `actonce run`, `runs`, `schedules` and `rollout`, and what they share.

pub mod rollout;
mod rollout_start;
pub mod run;
pub mod runs;
pub mod schedules;

use std::{env, process::ExitCode, time::Duration};

use serde_json::{Value, json};

use super::{
    json::{self, Json},
    output::{self, inert},
    remote::Remote,
    wording,
};
use crate::{
    client::{self, Automation, Error},
    model::{Stored, parse_duration},
    wire::{json::object_to_wire, pb, trace},
};

const EXIT_CODES: &str = "Exit code: 0 all succeeded, 1 nothing acted, 3 in doubt or still running, 4 something acted and it failed.";

/// The options of a subcommand that starts something.
#[derive(clap::Args)]
struct Start {
    /// Its ID. Starting it again runs nothing. [default: a new UUID]
    #[arg(long, default_value_t = client::Command::fresh_id(), hide_default_value = true)]
    id: String,
    /// How long to keep trying if the server stops answering.
    #[arg(long, env = "ACTONCE_PATIENCE", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_duration)]
    patience: Duration,
}

impl Start {
    fn client(&self, remote: &Remote) -> anyhow::Result<Automation> {
        let variable = |name| env::var(name).unwrap_or_default();
        let parent = trace::parse(&variable("TRACEPARENT"), &variable("TRACESTATE"));
        Ok(client(remote)?.patience(self.patience).trace_parent(parent))
    }

    /// The ID comes first, so that it is known whatever happens next.
    fn announce(&self, noun: &str, what: &str, json: Json) {
        let line = inert(&format!("{noun} {}: {what}", self.id));
        if json.wanted || output::say(&line).is_err() {
            output::note(line);
        }
    }

    /// Says that there is no result, and gives the exit code. `lookup` is the subcommand that shows it.
    fn explain(&self, trouble: Trouble, key: &str, lookup: &str, json: Json) -> ExitCode {
        let (error, stored) = match &trouble {
            Trouble::Starting(error) if error.stored() == Stored::No => (Some(error), "no"),
            Trouble::Starting(error) => (Some(error), "unknown"),
            Trouble::Waiting(error) => (Some(error), "yes"),
            Trouble::Interrupted => (None, "unknown"),
        };
        let reason = match error {
            Some(Error::Refused(refusal)) => &*refusal.reason,
            Some(Error::Unreachable { .. }) => "UNREACHABLE",
            Some(Error::Lost { .. }) => "ANSWER_LOST",
            None => "INTERRUPTED",
        };
        let message = error.map_or("Interrupted. That does not cancel it.".into(), ToString::to_string);
        output::note(format_args!("error: {}", inert(&message)));
        let is_in_doubt = stored != "no";
        output::note(match is_in_doubt {
            true => inert(&format!(
                "It may be under way. Do not use a new ID. Run {}",
                wording::invocation(lookup, &self.id)
            )),
            false => "Nothing was sent by this request.".into(),
        });
        let error = json!({ "reason": reason, "message": message, "stored": stored });
        let line = json!({ key: self.id, "verdict": is_in_doubt.then_some("in_doubt"), "error": error });
        let printed = if json.wanted { json::say(&line) } else { Ok(()) };
        output::keeping(ExitCode::from(if is_in_doubt { 3 } else { 1 }), printed)
    }
}

enum Trouble {
    Starting(Error),
    Waiting(Error),
    Interrupted,
}

fn client(remote: &Remote) -> anyhow::Result<Automation> {
    Ok(Automation::new(&remote.server()?))
}

fn exit_code(verdict: pb::Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        pb::Verdict::Succeeded => 0,
        pb::Verdict::DidNotAct | pb::Verdict::Unsent => 1,
        pb::Verdict::InDoubt | pb::Verdict::Live | pb::Verdict::Unspecified => 3,
        pb::Verdict::FailedAfterActing => 4,
    })
}

fn object(given: Option<&Value>) -> anyhow::Result<Option<prost_types::Struct>> {
    let Some(given) = given else { return Ok(None) };
    let object = given
        .as_object()
        .ok_or_else(|| anyhow::anyhow!(r#"The JSON is not an object. Write one like '{{"on": true}}'."#))?;
    Ok(Some(object_to_wire(object)))
}

/// A message as one line of JSON, with whether the request was a copy.
fn say_answer(name: &str, message: &impl prost::Message, duplicate: Option<bool>) -> anyhow::Result<()> {
    let mut line = json::of(name, message)?;
    if let Some(duplicate) = duplicate {
        line["duplicate"] = duplicate.into();
    }
    json::say(&line)
}

/// What is known of one command, in a few words.
fn known(errand: &pb::Errand) -> &'static str {
    match (errand.verdict(), errand.state()) {
        (pb::Verdict::Unsent, _) | (pb::Verdict::DidNotAct, pb::State::Expired) => "never sent",
        (pb::Verdict::Live, _) => "under way",
        (pb::Verdict::Succeeded, pb::State::AlreadySatisfied) => "already so",
        (pb::Verdict::Succeeded, _) if errand.effect() == pb::Effect::Possible => "handed off",
        (pb::Verdict::Succeeded, _) if errand.late => "acted, late",
        (pb::Verdict::Succeeded, _) => "acted",
        (pb::Verdict::DidNotAct, _) => "did not act",
        (pb::Verdict::FailedAfterActing, _) => "acted and failed",
        (_, pb::State::Succeeded) if errand.effect() == pb::Effect::Confirmed => "acted, not confirmed",
        (pb::Verdict::InDoubt | pb::Verdict::Unspecified, _) => "may have acted",
    }
}
