//! Takes one attempt to its device, and asks until its fate is known.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{About, Chore, Command, Down, Gateway, Greeting, Shared};
use crate::{
    model::{CommandId, DeviceId, Fence, JournalId, Presence},
    worker::{Attempt, Cause, Execution, Handler, Outcome, Setback, Update},
};

/// An older hello is renewed before a command goes out. That keeps the allowance for drift small, and a
/// command to a dead device ends as not sent rather than unknown.
const FRESH: Duration = Duration::from_secs(2);
/// The silence after which a device is asked again. It doubles, up to the longest.
const FIRST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// Less than the worker waits for a recall.
const RECALL: Duration = Duration::from_secs(4);
/// Per device. The server's own queries take care of any more.
const DOUBTS: usize = 32;

fn not_sent(reason: &str, message: &str) -> Setback {
    Setback::NotSent(Cause::new(reason, message))
}

fn silent() -> Setback {
    not_sent(
        "DEVICE_SILENT",
        "The device did not answer a ping, so this was not sent. Check it and the broker.",
    )
}

fn about(attempt: &Attempt) -> About<'_> {
    About { id: &attempt.command_id, fence: attempt.fence, journal: attempt.device_journal.as_deref() }
}

fn key(attempt: &Attempt) -> (DeviceId, CommandId, Fence) {
    (attempt.device_id.clone(), attempt.command_id.clone(), attempt.fence)
}

impl Handler for Gateway {
    async fn execute(&self, execution: Execution) -> Outcome {
        let (shared, attempt) = (&self.0, &execution.attempt);
        let within = execution.time_to_start()?.min(execution.execution_timeout / 2);
        let greeting = tokio::select! {
            biased;
            () = execution.cancelled() => Err(not_sent("NEVER_BEGUN", "It was cancelled before it was sent.")),
            () = execution.timed_out() => Err(silent()),
            greeting = shared.fresh_greeting(&attempt.device_id, within) => greeting,
        }?;
        if attempt.device_journal.as_ref() != Some(&greeting.journal) {
            return Err(not_sent(
                "DEVICE_JOURNAL_NEW",
                "The device has only just named its journal, so this was not sent.",
            ));
        }
        tokio::select! {
            biased;
            outcome = shared.exchange(&execution, &greeting) => outcome,
            () = execution.timed_out() => {
                shared.doubt(attempt);
                let message = "The device gave no outcome in time. It is asked again when it is heard from.";
                Err(Setback::Unknown(Cause::new("DEVICE_SILENT", message)))
            }
        }
    }

    async fn probe(&self, update: Update) {
        self.0.tell(update.device_id(), Down::Ping).await;
    }

    async fn recall(&self, attempt: &Attempt) -> Option<Outcome> {
        let mut reports = self.0.reports.wait_for(key(attempt));
        let asking = self.0.insist(&attempt.device_id, || Down::Query(about(attempt)), reports.next());
        timeout(RECALL, asking).await.inspect_err(|_| self.0.doubt(attempt)).ok()?.outcome()
    }

    fn device_journal(&self, device: &DeviceId) -> Option<JournalId> {
        self.0.greeting(device).map(|greeting| greeting.journal)
    }

    fn recorded(&self, device: &DeviceId, command: &CommandId, fence: Fence) {
        self.0.later(device, Chore::Acknowledge(command.clone(), fence));
    }
}

impl Shared {
    fn greeting(&self, device: &DeviceId) -> Option<Greeting> {
        self.known().get(device)?.greeting.clone()
    }

    async fn fresh_greeting(&self, device: &DeviceId, within: Duration) -> Result<Greeting, Setback> {
        if let Some(greeting) = self.greeting(device).filter(|greeting| greeting.heard.elapsed() < FRESH) {
            return Ok(greeting);
        }
        let (mut greetings, asked) = (self.greetings.wait_for(device.clone()), Instant::now());
        timeout(within, self.insist(device, || Down::Ping, greetings.next())).await.map_err(|_| {
            if let Some(known) = self.known().get_mut(device)
                && known.presence == Some(Presence::Online)
                && asked.elapsed() > FRESH
            {
                self.lose_sight(device, known);
            }
            silent()
        })
    }

    /// Repeats a message that never acts until it is answered.
    async fn insist<'a, T>(
        &self,
        device: &DeviceId,
        message: impl Fn() -> Down<'a>,
        answer: impl Future<Output = T>,
    ) -> T {
        let asking = async {
            let mut silence = FIRST_SILENCE;
            loop {
                self.tell(device, message()).await;
                sleep(silence).await;
                silence = LONGEST_SILENCE.min(silence * 2);
            }
        };
        tokio::select! {
            answer = answer => answer,
            never = asking => never,
        }
    }

    async fn exchange(&self, execution: &Execution, greeting: &Greeting) -> Outcome {
        let (attempt, device) = (&execution.attempt, &execution.attempt.device_id);
        let mut reports = self.reports.wait_for(key(attempt));
        self.send(execution, greeting).await?;

        // The answers to our queries are the heartbeats of a device that sends none by itself.
        let silence = execution.heartbeat_timeout.map_or(FIRST_SILENCE, |limit| FIRST_SILENCE.min(limit / 3));
        let mut cancelled = false;
        loop {
            let ask =
                move || if cancelled { Down::Cancel(about(attempt)) } else { Down::Query(about(attempt)) };
            let next = async {
                match timeout(silence, reports.next()).await {
                    Ok(report) => report,
                    Err(_) => self.insist(device, ask, reports.next()).await,
                }
            };
            let report = tokio::select! {
                report = next => report,
                () = execution.cancelled(), if !cancelled => {
                    cancelled = true;
                    self.tell(device, Down::Cancel(about(attempt))).await;
                    continue;
                }
            };
            if let Some(outcome) = report.outcome() {
                return outcome;
            }
            if let Some(time) = report.time() {
                execution.device_time(time);
            }
            match report.detail("progress").as_f64() {
                Some(fraction) => execution.progress(fraction as f32, report.text("message")),
                None => execution.heartbeat(),
            }
        }
    }

    async fn send(&self, execution: &Execution, greeting: &Greeting) -> Result<(), Setback> {
        // In this order, a stall between the two makes the deadline earlier.
        let (now, left) = (Instant::now(), execution.time_to_start()?);
        let command = Down::Command(Box::new(Command {
            about: about(&execution.attempt),
            lane: &execution.attempt.lane,
            fingerprint: &execution.fingerprint,
            repeatable: execution.repeatable,
            deadline: greeting.deadline(now, left),
            timeout: execution.execution_timeout.as_millis(),
            r#type: &execution.type_name,
            params: &execution.params,
            payload: &execution.payload,
            correlation_id: &execution.correlation_id,
            traceparent: &execution.trace.traceparent,
            tracestate: &execution.trace.tracestate,
        }));
        let publication = command.to(&execution.attempt.device_id);
        let size = publication.payload.len();
        if let Some(limit) = greeting.max_bytes.filter(|limit| size > *limit) {
            let message = format!("The message has {size} bytes, and the device takes {limit}. Send less.");
            return Err(Setback::Rejected(Cause::new("TOO_LARGE", message)));
        }
        self.broker.publish(publication, left).await.map(drop)
    }

    fn doubt(&self, attempt: &Attempt) {
        let mut known = self.known();
        let doubts = &mut known.entry(attempt.device_id.clone()).or_default().doubts;
        if doubts.len() < DOUBTS && !doubts.iter().any(|doubt| key(doubt) == key(attempt)) {
            doubts.push(attempt.clone());
        }
    }
}
