//! Runs the handler for one attempt, and turns whatever it does into a report.

use std::{convert::Infallible, mem, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{sync::mpsc, time::sleep};
use tracing::Instrument;

use super::Order;
use crate::{
    model::{CorrelationId, Fence, ReportStatus, Secrets, TypeName, json::Object, limits},
    wire::{self, pb},
    worker::{
        Clock, Devices, Execution, Handler, Setback,
        clock::Sample,
        execution::Signals,
        journal::Key,
        lock,
        reports::{self, EXECUTION_TIMEOUT, HANDLER_PANIC},
    },
};

/// The least time between two progress reports of one attempt.
const PROGRESS_GAP: Duration = Duration::from_millis(50);

/// A report from an attempt that is still running.
pub struct Notice {
    pub key: Key,
    pub fence: Fence,
    pub report: pb::Report,
}

pub struct Ended {
    pub key: Key,
    pub report: pb::Report,
    pub afterwards: Afterwards,
}

/// What follows the report.
#[derive(Default)]
pub struct Afterwards {
    pub observed: Object,
    pub probe: bool,
    /// Whether the handler was called.
    pub called: bool,
}

/// What every attempt runs with.
pub struct Supervisor<H> {
    pub handler: Arc<H>,
    pub devices: Devices,
    pub clock: Clock,
    pub notices: mpsc::Sender<Notice>,
}

impl<H: Handler> Supervisor<H> {
    pub async fn run(self: Arc<Self>, order: Box<Order>, sample: Sample, signals: Arc<Signals>) -> Ended {
        let Order { attempt, delivery, start_before } = *order;
        let (key, fence) = (attempt.key(), attempt.fence);
        let correlation_id = CorrelationId::trusted(&delivery.correlation_id);
        let span = tracing::info_span!(
            parent: None,
            "execute",
            command_id = %key.command,
            correlation_id = %correlation_id,
            device_id = %key.device,
            r#type = delivery.r#type,
            fence = fence.0,
        );
        let parent = wire::trace::parse(&delivery.traceparent, &delivery.tracestate);
        if let Some(parent) = &parent {
            wire::trace::adopt(&span, parent);
        }
        let params = delivery.params.map(wire::json::object).unwrap_or_default();
        let secrets = Secrets::new(&params, &delivery.sensitive_params);
        let timeout = |given: Option<_>| given.and_then(wire::time::duration).filter(|time| !time.is_zero());
        let execution_timeout = timeout(delivery.execution_timeout).unwrap_or(limits::DURATION);
        let execution = Execution {
            attempt,
            type_name: TypeName::trusted(&delivery.r#type),
            params,
            payload: delivery.payload,
            fingerprint: delivery.fingerprint,
            correlation_id: correlation_id.clone(),
            trace: wire::trace::onward(&span, parent),
            repeatable: delivery.repeatable,
            start_before,
            execution_timeout,
            heartbeat_timeout: timeout(delivery.heartbeat_timeout),
            clock: self.clock.clone(),
            sample,
            signals: signals.clone(),
        };

        let mut called = false;
        let acting = async {
            // The sync and the wait for a thread can each take seconds, and a door must not open late.
            execution.time_to_start()?;
            called = true;
            self.handler.execute(execution).await
        };
        let outcome = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(acting.instrument(span)).catch_unwind() => {
                outcome.unwrap_or_else(|_| Err(Setback::Unknown(HANDLER_PANIC.into())))
            }
            never = self.watch(&key, fence, &signals, &secrets, execution_timeout) => match never {},
        };
        self.devices.table().finish(&key.device, fence);

        let report = reports::of_outcome(outcome, &secrets);
        log(&key, &correlation_id, &report);
        let notes = mem::take(&mut *lock(&signals.notes));
        let observed = notes.observed.into_iter().map(|(name, value)| (name, secrets.value(value))).collect();
        Ended { key, report, afterwards: Afterwards { observed, probe: notes.probe, called } }
    }

    /// Passes on progress until the timeout. The handler is never dropped, because work that it has
    /// started could go on while the lane looked free.
    async fn watch(
        &self,
        key: &Key,
        fence: Fence,
        signals: &Signals,
        secrets: &Secrets,
        timeout: Duration,
    ) -> Infallible {
        // Sending fails only once the worker has stopped.
        let tell = |report| self.notices.send(Notice { key: key.clone(), fence, report }).map(drop);
        let progress = async {
            loop {
                signals.progressed.notified().await;
                let report = {
                    let notes = lock(&signals.notes);
                    pb::Report {
                        progress: notes.progress,
                        message: reports::message(notes.message.clone(), secrets),
                        device_time: reports::device_time(notes.device_time),
                        ..reports::plain(ReportStatus::Executing)
                    }
                };
                tell(report).await;
                sleep(PROGRESS_GAP).await;
            }
        };
        // Boxed, so that the many handlers that finish at once do not pay for its size.
        Box::pin(async {
            tokio::select! {
                biased;
                () = sleep(timeout) => drop(signals.timed_out.set(())),
                _ = signals.timed_out.wait() => {}
                () = progress => {}
            }
            tell(EXECUTION_TIMEOUT.unknown()).await;
        })
        .await;
        std::future::pending().await
    }
}

fn log(key: &Key, correlation_id: &CorrelationId, report: &pb::Report) {
    let (command_id, correlation_id) = (key.command.as_str(), correlation_id.as_str());
    let (reason, detail) = (report.reason.as_str(), report.message.as_str());
    match report.status().known() {
        Some(ReportStatus::Succeeded) => tracing::debug!(command_id, correlation_id, "Succeeded."),
        Some(ReportStatus::Unknown) | None => {
            tracing::warn!(command_id, correlation_id, reason, detail, "The outcome is unknown.");
        }
        Some(status) => tracing::info!(command_id, correlation_id, reason, detail, "Ended as {status}."),
    }
}
