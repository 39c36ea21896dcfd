//! A worker that runs a program for each command. The program speaks for the device, by its exit code.

mod capture;
mod group;
mod payload;
mod probe;
mod program;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, os::unix::process::ExitStatusExt};

use rustix::process::Signal;
use serde_json::Value;

pub(crate) use self::group::Group;
pub use self::program::{InvalidProgram, Program};
use self::{
    group::{Exit, StartError},
    payload::PayloadFile,
};
use crate::{
    model::Effect,
    worker::{Cause, Execution, Handler, Outcome, Setback, Succeeded, Update},
};

const REJECTED: i32 = 64;
const FAILED: i32 = 65;
const NOT_SENT: i32 = 75;

pub struct Exec {
    pub program: Program,
    /// Prints a device's presence and state as JSON. Without one, presence is unknown.
    pub probe: Option<Program>,
}

impl Handler for Exec {
    async fn execute(&self, execution: Execution) -> Outcome {
        let not_started = |error: std::io::Error| {
            let message =
                format!("{} could not be started: {error}. Check the worker's machine.", self.program);
            Setback::NotSent(Cause::new("PROGRAM_NOT_STARTED", message))
        };
        let payload = PayloadFile::write(&execution.payload).map_err(not_started)?;
        let mut command = self.program.command(&execution.attempt.device_id);
        command
            .env("ACTONCE_COMMAND_ID", execution.attempt.command_id.as_str())
            .env("ACTONCE_TYPE", execution.type_name.as_str())
            .env("ACTONCE_CORRELATION_ID", execution.correlation_id.as_str())
            .env("TRACEPARENT", &execution.trace.traceparent)
            .env("TRACESTATE", &execution.trace.tracestate)
            .envs(payload.as_ref().map(|file| ("ACTONCE_PAYLOAD_FILE", file.path())));
        let mut params = serde_json::to_vec(&execution.params)?;
        params.push(b'\n');

        let group = Group::new().map_err(not_started)?;
        execution.time_to_start()?;
        let running = group.start(command, params).map_err(|error| match error {
            StartError::NotStarted(error) => not_started(error),
            StartError::Lost(error) => error.into(),
        })?;
        if self.probe.is_some() {
            execution.probe_afterwards();
        }
        let cancel = async {
            execution.cancelled().await;
            group.signal(Signal::TERM);
            std::future::pending::<Infallible>().await
        };
        let timed_out = async {
            tokio::select! {
                () = execution.timed_out() => {}
                never = cancel => match never {},
                never = execution.keep_alive() => match never {},
            }
        };
        let exit = running.wait(timed_out).await?;
        group.disband().await;
        outcome(exit)
    }

    async fn probe(&self, update: Update) {
        match &self.probe {
            Some(program) => probe::run(program, update).await,
            None => update.send(),
        }
    }
}

fn outcome(Exit { status, killed, stdout, stderr }: Exit) -> Outcome {
    let said = if stderr.is_empty() { &stdout } else { &stderr };
    let cause = |reason, what: &str| {
        let cause = Cause::new(reason, format!("The program {what}. {said}").trim_end());
        cause.error_code(status.code().map(|code| code.to_string()).unwrap_or_default())
    };
    Err(match status.code() {
        Some(0) if stdout.is_empty() => return Ok(Succeeded::replied()),
        Some(0) => {
            let result = serde_json::from_str(&stdout).unwrap_or(Value::String(stdout));
            return Ok(Succeeded::replied().result(result));
        }
        Some(REJECTED) => Setback::Rejected(cause("PROGRAM_REJECTED", "refused the command").replied()),
        Some(FAILED) => {
            Setback::Failed { cause: cause("PROGRAM_FAILED", "failed").replied(), effect: Effect::Possible }
        }
        Some(NOT_SENT) => Setback::NotSent(cause("PROGRAM_NOT_SENT", "did not send the command")),
        Some(code) => Setback::Unknown(cause("PROGRAM_EXIT", &format!("exited with {code}"))),
        None if killed => Setback::Unknown(cause("EXECUTION_TIMEOUT", "ran out of time and was killed")),
        None => {
            let what = format!("was ended by signal {}", status.signal().unwrap_or_default());
            Setback::Unknown(cause("PROGRAM_SIGNAL", &what))
        }
    })
}
