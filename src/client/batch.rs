//! Submits many commands in one call. Each has its own result.

use std::time::Duration;

use tracing::Instrument;

use super::{
    Client, Command, Error, SendError, Submitted, Transport, answer,
    send::{Deadline, trace_of, traced},
};
use crate::{
    model::{Stored, TraceContext},
    wire::{pb, time::duration_to_wire},
};

type Results = Vec<Result<Submitted, SendError>>;

impl<T: Transport> Client<T> {
    /// Submits up to 1,000 commands, and waits for every outcome. The results are in the same order.
    pub async fn send_batch(&self, commands: Vec<Command>) -> Results {
        self.batch(commands, Deadline::after(Duration::MAX)).await
    }

    /// Submits up to 1,000 commands, and returns once they are stored.
    pub async fn submit_batch(&self, commands: Vec<Command>) -> Results {
        self.batch(commands, Deadline::after(Duration::ZERO)).await
    }

    async fn batch(&self, mut commands: Vec<Command>, deadline: Deadline) -> Results {
        let span = tracing::info_span!("send_batch", otel.kind = "client", commands = commands.len());
        let trace = trace_of(&span, commands.first_mut().and_then(|first| first.parent.take()));
        async {
            let results = self.claim_all(commands, trace.as_ref(), deadline).await;
            self.finish_all(results, deadline).await
        }
        .instrument(span)
        .await
    }

    /// Doubts are settled one at a time, so that commands that are sent again keep their order.
    async fn claim_all(
        &self,
        commands: Vec<Command>,
        trace: Option<&TraceContext>,
        deadline: Deadline,
    ) -> Results {
        let specs: Vec<_> = commands.into_iter().map(Command::into_spec).collect();
        let sound = specs.iter().flatten().cloned().collect();
        let mut answers = self.submit_all_once(sound, trace, deadline.hold()).await.map(Vec::into_iter);
        let mut results = Vec::with_capacity(specs.len());
        // Patience is spent once for the batch, not once for each of its commands.
        let mut outage: Option<Error> = None;
        for spec in specs {
            let spec = match spec {
                Ok(spec) => spec,
                Err(flaw) => {
                    results.push(Err(SendError::NotStored(Error::Refused(flaw))));
                    continue;
                }
            };
            let answer = answers.as_mut().map_err(|error| error.clone()).and_then(|rest| read(rest.next()));
            results.push(match (answer, &outage) {
                (Ok(submitted), _) => Ok(submitted),
                (Err(error), _) if error.stored() == Stored::No => Err(SendError::NotStored(error)),
                (Err(_), Some(cause)) => {
                    Err(SendError::InDoubt { command_id: spec.command_id, cause: cause.clone() })
                }
                (Err(_), None) => {
                    Box::pin(self.settle(&spec, trace)).await.inspect_err(|error| outage = as_outage(error))
                }
            });
        }
        results
    }

    async fn finish_all(&self, results: Results, deadline: Deadline) -> Results {
        let mut finished = Vec::with_capacity(results.len());
        let mut outage: Option<Error> = None;
        for result in results {
            finished.push(match (result, &outage) {
                (Ok(submitted), _) if submitted.receipt.done && !submitted.receipt.abridged => Ok(submitted),
                (Ok(submitted), Some(cause)) => {
                    Err(SendError::Unfinished { submitted: Box::new(submitted), cause: cause.clone() })
                }
                (Ok(submitted), None) => Box::pin(self.finish(submitted, deadline))
                    .await
                    .inspect_err(|error| outage = as_outage(error)),
                (Err(error), _) => Err(error),
            });
        }
        finished
    }

    async fn submit_all_once(
        &self,
        commands: Vec<pb::CommandSpec>,
        trace: Option<&TraceContext>,
        wait: Duration,
    ) -> Result<Vec<pb::SubmitResult>, Error> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let request = pb::SubmitCommandsRequest { commands, wait: Some(duration_to_wire(wait)) };
        Ok(answer(wait, self.transport.submit_commands(traced(request, trace))).await?.results)
    }
}

fn read(result: Option<pb::SubmitResult>) -> Result<Submitted, Error> {
    match result.and_then(|result| result.result) {
        Some(pb::submit_result::Result::Submitted(response)) => response.try_into(),
        Some(pb::submit_result::Result::Refused(refusal)) => Err(Error::Refused(refusal.into())),
        None => Err(Error::lacking("this command's result")),
    }
}

/// A transient cause is returned only when patience has run out.
fn as_outage(error: &SendError) -> Option<Error> {
    Some(error.cause()).filter(|cause| cause.is_transient()).cloned()
}
