//! `actonce send`: one command, and what became of it.

use std::{
    env,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use super::{
    input::{self, Label},
    json::{self, Json},
    output::{self, inert},
    receipts,
    remote::Remote,
    signals, wording,
};
use crate::{
    client::{Command, Error, SendError, Submitted, Verdict},
    model::{Disposition, parse_duration},
    wire::trace,
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 succeeded, 1 did not act, 3 in doubt or still running, 4 failed after acting."
)]
pub struct Args {
    /// The device's ID.
    device: String,
    /// A command type from the catalog, such as door.unlock.
    #[arg(value_name = "TYPE")]
    command_type: String,
    /// The params: a JSON object, @FILE, or @- for standard input.
    #[arg(value_name = "JSON", value_parser = input::params)]
    params: Option<Value>,
    /// The command's ID. Sending it again runs nothing. [default: a new UUID]
    #[arg(long)]
    id: Option<String>,
    /// How long to wait for the outcome; 0s returns once it is stored. [default: until there is one]
    #[arg(long, env = "ACTONCE_WAIT", value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// No attempt begins later than this after its start. [default: the type's dispatch_timeout]
    #[arg(long, env = "ACTONCE_TTL", value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// No attempt begins after this time, or this long from now. It replaces --ttl, and lets a lost
    /// submission be sent again.
    #[arg(long, value_name = "TIME", value_parser = input::future_time)]
    expire_time: Option<SystemTime>,
    /// It is not sent before this time, or this long from now.
    #[arg(long, value_name = "TIME", value_parser = input::future_time)]
    start_time: Option<SystemTime>,
    /// Names the intent. Another ID with the same key gets the first command's receipt.
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    intent_key: Option<String>,
    /// Higher goes first among the commands waiting in its lane.
    #[arg(long, value_name = "N", default_value_t, allow_negative_numbers = true)]
    priority: i32,
    /// Orders desired states: one below a version already seen is superseded.
    #[arg(long, value_name = "N", default_value_t)]
    version: i64,
    /// A label to find it by. Repeat it for more.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = input::label)]
    labels: Vec<Label>,
    /// Stands in every log line about it. [default: the trace's ID]
    #[arg(long, env = "ACTONCE_CORRELATION_ID", value_name = "ID")]
    correlation_id: Option<String>,
    /// A file of opaque bytes for the device, or - for standard input.
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// How long to keep trying if the server stops answering.
    #[arg(long, env = "ACTONCE_PATIENCE", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_duration)]
    patience: Duration,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.remote.client()?.patience(self.patience);
        let command = self.command()?;
        let id = command.id().to_owned();
        let stop = signals::stop_requested()?;
        let announcement = inert(&format!("Command {id}: {} on {}", self.command_type, self.device));
        if self.json.wanted || output::say(&announcement).is_err() {
            output::note(announcement);
        }
        let ended = tokio::select! {
            sent = client.send_within(command, self.wait.unwrap_or(Duration::MAX)) => sent.map_err(Some),
            () = stop => Err(None),
        };
        let (verdict, printed) = match ended {
            Ok(submitted) => (submitted.receipt.verdict(), self.show(&submitted)),
            Err(error @ Some(SendError::NotStored(_))) => (Verdict::DidNotAct, self.explain(&id, error)),
            Err(error) => (Verdict::InDoubt, self.explain(&id, error)),
        };
        Ok(output::keeping(receipts::exit_code(verdict), printed))
    }

    fn command(&self) -> anyhow::Result<Command> {
        let id = self.id.clone().unwrap_or_else(Command::fresh_id);
        let mut command = Command::new(id, &self.device, &self.command_type)
            .priority(self.priority)
            .version(self.version)
            .intent_key(self.intent_key.clone().unwrap_or_default())
            .correlation_id(self.correlation_id.clone().unwrap_or_default());
        if let Some(params) = &self.params {
            command = command.params(params.clone());
        }
        if let Some(path) = &self.payload {
            command = command.payload(input::bytes(path)?);
        }
        if let Some(time) = self.start_time {
            command = command.start_time(time);
        }
        command = match (self.expire_time, self.ttl) {
            (Some(time), _) => command.expire_time(time),
            (None, Some(ttl)) => command.ttl(ttl),
            (None, None) => command,
        };
        for (key, value) in input::labels(self.labels.clone())? {
            command = command.label(key, value);
        }
        let variable = |name| env::var(name).unwrap_or_default();
        if let Some(parent) = trace::parse(&variable("TRACEPARENT"), &variable("TRACESTATE")) {
            command = command.trace_parent(parent);
        }
        Ok(command)
    }

    fn show(&self, Submitted { disposition, receipt }: &Submitted) -> anyhow::Result<()> {
        if self.json.wanted {
            return json::say(&json::receipt(receipt, [("disposition", json!(disposition))])?);
        }
        match disposition {
            Some(Disposition::New) => {}
            Some(Disposition::Duplicate) => output::say(format_args!(
                "This is a duplicate, so nothing new was run. The saved receipt, from {}:",
                wording::age(receipt.create_time)
            ))?,
            Some(Disposition::SameIntent) => output::say(format_args!(
                "Command {} has the same intent, so nothing new was run. Its receipt:",
                inert(&receipt.command_id)
            ))?,
            None => output::say("The server's first answer was lost, so the ID was looked up.")?,
        }
        receipts::brief(receipt)?;
        if receipt.done && receipt.device_id.is_empty() {
            output::say("\nNothing can run under this ID any more. To try again, use a new one.")?;
        }
        Ok(())
    }

    /// With no error, it was interrupted.
    fn explain(&self, id: &str, error: Option<SendError>) -> anyhow::Result<()> {
        let (reason, message) = match error.as_ref().map(SendError::cause) {
            None => ("INTERRUPTED", "Interrupted. That does not cancel the command.".to_owned()),
            Some(Error::Refused(refusal)) => (&*refusal.reason, refusal.message.clone()),
            Some(error @ Error::Unreachable { .. }) => ("UNREACHABLE", error.to_string()),
            Some(error @ Error::Lost { .. }) => ("ANSWER_LOST", error.to_string()),
        };
        // A refusal has no verdict: an earlier run may have sent a command under this ID.
        let (stored, verdict) = match &error {
            Some(SendError::NotStored(_)) => ("no", None),
            Some(SendError::Unfinished { .. }) => ("yes", Some(Verdict::InDoubt)),
            Some(SendError::InDoubt { .. }) | None => ("unknown", Some(Verdict::InDoubt)),
        };
        output::note(format_args!("error: {}", inert(&message)));
        if verdict.is_none() {
            output::note("Nothing was sent by this request.");
        } else {
            let line = |subcommand| inert(&wording::invocation(subcommand, id));
            output::note(format_args!(
                "Possibly sent. Do not send it under a new ID.\n  Look it up:   {}\n  Withdraw it:  {}",
                line("get"),
                line("cancel")
            ));
        }
        if self.json.wanted {
            let error = json!({ "reason": reason, "message": message, "stored": stored });
            json::say(&json!({ "command_id": id, "verdict": verdict, "error": error }))?;
        }
        Ok(())
    }
}
