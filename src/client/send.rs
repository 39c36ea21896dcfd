//! Submits one command, and waits for its outcome.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tonic::Request;
use tracing::{Instrument, Span};

use super::{Client, Command, Error, Patience, Receipt, SendError, Submitted, Transport, answer, doubt};
use crate::{
    model::{Stored, TraceContext, limits},
    wire::{pb, time::duration_to_wire, trace},
};

/// The longest that one call is held. Proxies commonly cut a call that is silent for a minute.
const HOLD: Duration = Duration::from_secs(25);
/// A draining server answers a wait at once, and is not asked again sooner than this.
pub(super) const LEAST_BETWEEN_WAITS: Duration = Duration::from_millis(100);

/// When waiting ends.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Instant);

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait.min(limits::DURATION))
    }

    /// How long the server may hold the next call.
    pub fn hold(self) -> Duration {
        self.0.saturating_duration_since(Instant::now()).min(HOLD)
    }
}

impl<T: Transport> Client<T> {
    /// Submits a command and waits for its outcome, across restarts of the server. Dropping the
    /// future does not withdraw the command.
    pub async fn send(&self, command: Command) -> Result<Submitted, SendError> {
        self.send_within(command, Duration::MAX).await
    }

    /// Submits a command, and returns once it is stored.
    pub async fn submit(&self, command: Command) -> Result<Submitted, SendError> {
        self.send_within(command, Duration::ZERO).await
    }

    /// Like [`send`](Self::send), but returns a live receipt once `wait` has run out.
    pub async fn send_within(&self, mut command: Command, wait: Duration) -> Result<Submitted, SendError> {
        let deadline = Deadline::after(wait);
        let parent = command.parent.take();
        let spec = command.into_spec().map_err(|flaw| SendError::NotStored(Error::Refused(flaw)))?;
        let span = tracing::info_span!(
            "send",
            otel.kind = "client",
            command_id = spec.command_id,
            device_id = spec.device_id,
            "type" = spec.r#type,
        );
        let trace = trace_of(&span, parent);
        async {
            let submitted = self.claim(&spec, trace.as_ref(), deadline).await?;
            if submitted.receipt.done {
                return Ok(submitted);
            }
            Box::pin(self.finish(submitted, deadline)).await
        }
        .instrument(span)
        .await
    }

    /// Waits for the outcome of a stored command, for at most `wait`, across restarts of the server.
    pub async fn wait(&self, mut receipt: Receipt, wait: Duration) -> Result<Receipt, Error> {
        self.refresh(&mut receipt, Deadline::after(wait)).await.map(|()| receipt)
    }

    async fn claim(
        &self,
        spec: &pb::CommandSpec,
        trace: Option<&TraceContext>,
        deadline: Deadline,
    ) -> Result<Submitted, SendError> {
        let mut patience = Patience::new(self.patience);
        loop {
            match self.submit_once(spec.clone(), trace, deadline.hold()).await {
                Ok(submitted) => return Ok(submitted),
                // Boxed, so that the rare path does not enlarge every call's future.
                Err(error) if error.stored() == Stored::Unknown => {
                    return Box::pin(self.settle(spec, trace)).await;
                }
                Err(error) if doubt::may_resubmit(spec) => {
                    patience.bear(error).await.map_err(SendError::NotStored)?;
                }
                Err(error) => return Err(SendError::NotStored(error)),
            }
        }
    }

    pub(super) async fn submit_once(
        &self,
        spec: pb::CommandSpec,
        trace: Option<&TraceContext>,
        wait: Duration,
    ) -> Result<Submitted, Error> {
        let request = pb::SubmitCommandRequest { command: Some(spec), wait: Some(duration_to_wire(wait)) };
        answer(wait, self.transport.submit_command(traced(request, trace))).await?.try_into()
    }

    pub(super) async fn finish(
        &self,
        mut submitted: Submitted,
        deadline: Deadline,
    ) -> Result<Submitted, SendError> {
        match self.refresh(&mut submitted.receipt, deadline).await {
            Ok(()) => Ok(submitted),
            Err(cause) => Err(SendError::Unfinished { submitted: Box::new(submitted), cause }),
        }
    }

    async fn refresh(&self, receipt: &mut Receipt, deadline: Deadline) -> Result<(), Error> {
        let mut patience = Patience::new(self.patience);
        // A large batch's reply leaves results out.
        let mut whole = !receipt.abridged;
        while !(receipt.done && whole || deadline.hold().is_zero()) {
            let asked = Instant::now();
            match self.look_up(&receipt.command_id, deadline.hold()).await {
                Ok(newer) => {
                    (*receipt, whole) = (newer, true);
                    patience.renew();
                    if !receipt.done {
                        sleep_until((asked + LEAST_BETWEEN_WAITS).min(deadline.0)).await;
                    }
                }
                Err(error) => patience.bear(error).await?,
            }
        }
        Ok(())
    }
}

/// The context that a submission under `span` carries to the server.
pub(super) fn trace_of(span: &Span, parent: Option<TraceContext>) -> Option<TraceContext> {
    if let Some(parent) = &parent {
        trace::adopt(span, parent);
    }
    trace::of_span(span).or(parent).or_else(|| trace::of_span(&Span::current()))
}

pub(super) fn traced<M>(message: M, context: Option<&TraceContext>) -> Request<M> {
    let mut request = Request::new(message);
    if let Some(context) = context {
        trace::to_headers(context, request.metadata_mut());
    }
    request
}
