//! Starts runs and rollouts, and waits for them.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tonic::{Response, Status};

use super::{
    Connection, Error, Patience, Server, answer,
    send::{Deadline, LEAST_BETWEEN_WAITS, trace_of, traced},
};
use crate::{
    model::{Stored, TraceContext},
    wire::{
        pb::{self, automation_service_client::AutomationServiceClient},
        time::duration_to_wire,
    },
};

/// The caller's side of routines and rollouts. Clones are cheap, and share one connection.
#[derive(Clone, Debug)]
pub struct Automation {
    service: AutomationServiceClient<Connection>,
    url: String,
    patience: Duration,
    parent: Option<TraceContext>,
}

impl Automation {
    pub fn new(server: &Server) -> Self {
        let service = AutomationServiceClient::new(server.connection());
        Self { service, url: server.url(), patience: Duration::from_secs(30), parent: None }
    }

    /// How long to keep trying once the server stops answering. The default is 30 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// What it starts joins this trace, and not the current span's.
    pub fn trace_parent(self, parent: Option<TraceContext>) -> Self {
        Self { parent, ..self }
    }

    /// The generated client, for the calls that list, steer and cancel.
    pub fn service(&self) -> AutomationServiceClient<Connection> {
        self.service.clone()
    }

    /// Returns once the run is stored. Unless the error's `stored` is `No`, it may be.
    pub async fn start_run(&self, request: pb::StartRunRequest) -> Result<pb::StartRunResponse, Error> {
        let (request, trace) = (pb::StartRunRequest { wait: None, ..request }, self.trace());
        self.insist(|| async { self.service().start_run(traced(request.clone(), trace.as_ref())).await })
            .await
    }

    /// Returns once the rollout is stored. Unless the error's `stored` is `No`, it may be.
    pub async fn start_rollout(
        &self,
        request: pb::StartRolloutRequest,
    ) -> Result<pb::StartRolloutResponse, Error> {
        let trace = self.trace();
        self.insist(|| async { self.service().start_rollout(traced(request.clone(), trace.as_ref())).await })
            .await
    }

    /// Fires an extra slot of a schedule. Unless the error's `stored` is `No`, it may have fired.
    pub async fn trigger(
        &self,
        request: pb::TriggerScheduleRequest,
    ) -> Result<pb::TriggerScheduleResponse, Error> {
        self.insist(|| async { self.service().trigger_schedule(request.clone()).await }).await
    }

    /// The run once it is done, or `wait` has passed, across restarts of the server.
    pub async fn run(&self, id: &str, wait: Duration) -> Result<pb::Run, Error> {
        let get = |wait| async move {
            let reply = self.service().get_run(pb::GetRunRequest { run_id: id.into(), wait }).await?;
            Ok(reply.into_inner().run.map(|run| (run.done, run)))
        };
        self.follow(wait, get).await
    }

    /// The rollout once it is done, or `wait` has passed, across restarts of the server.
    pub async fn rollout(&self, id: &str, wait: Duration) -> Result<pb::Rollout, Error> {
        let get = |wait| async move {
            let reply =
                self.service().get_rollout(pb::GetRolloutRequest { rollout_id: id.into(), wait }).await?;
            Ok(reply.into_inner().rollout.map(|rollout| (rollout.done, rollout)))
        };
        self.follow(wait, get).await
    }

    fn trace(&self) -> Option<TraceContext> {
        trace_of(&tracing::info_span!("start", otel.kind = "client"), self.parent.clone())
    }

    async fn once<R>(
        &self,
        wait: Duration,
        call: impl Future<Output = Result<R, Status>>,
    ) -> Result<R, Error> {
        answer(wait, async { call.await.map_err(|status| Error::from_status(&status, &self.url)) }).await
    }

    /// Repeats a request whose answer was lost. A later refusal speaks only of its own copy, so the doubt stays.
    async fn insist<R, Call>(&self, call: impl Fn() -> Call) -> Result<R, Error>
    where
        Call: Future<Output = Result<Response<R>, Status>>,
    {
        let (mut patience, mut doubt) = (Patience::new(self.patience), None);
        loop {
            let error = match self.once(Duration::ZERO, call()).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(error) if doubt.is_none() && error.stored() == Stored::No => return Err(error),
                Err(error) => error,
            };
            let first = doubt.get_or_insert_with(|| error.clone());
            patience.bear(error).await.map_err(|_| first.clone())?;
        }
    }

    async fn follow<R, Call>(
        &self,
        wait: Duration,
        get: impl Fn(Option<prost_types::Duration>) -> Call,
    ) -> Result<R, Error>
    where
        Call: Future<Output = Result<Option<(bool, R)>, Status>>,
    {
        let (deadline, mut patience) = (Deadline::after(wait), Patience::new(self.patience));
        loop {
            let (asked, hold) = (Instant::now(), deadline.hold());
            match self.once(hold, get(Some(duration_to_wire(hold)))).await {
                Ok(Some((done, found))) if done || deadline.hold().is_zero() => return Ok(found),
                Ok(Some(_)) => patience.renew(),
                Ok(None) => return Err(Error::lacking("what was asked for")),
                Err(error) if wait.is_zero() => return Err(error),
                Err(error) => patience.bear(error).await?,
            }
            sleep_until(asked + LEAST_BETWEEN_WAITS).await;
        }
    }
}
