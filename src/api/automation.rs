//! `AutomationService`.

use std::time::Duration;

use tonic::{Request, Response};
use tracing::Span;

use super::{Api, Reply, commands::origin, open};
use crate::{
    auth::{Permission, Principal},
    automation::{Answered, Automation, Bookmark, Listed},
    model::{Refusal, automation::Source, check_name},
    wire::{
        pb::{self, automation_service_server::AutomationService},
        service::{
            automation as convert,
            request::{self, malformed_page_token, missing, page_size},
        },
    },
};

/// Runs and rollouts can be large.
const RUNS_PER_PAGE: usize = 100;
/// The devices that a dry run lists, which must fit in one reply.
const PREVIEWED: usize = 20_000;

impl Api {
    fn automation(&self, caller: &Principal) -> Result<&Automation, Refusal> {
        Ok(&self.homes.of(&caller.fleet)?.automation)
    }
}

/// Opens a request that starts something, with the span that its commands carry on from.
fn open_source<T>(
    request: Request<T>,
    permission: Permission,
) -> Result<(Principal, Span, Source, T), Refusal> {
    let origin = origin(request.metadata());
    let ((caller, request), (span, origin)) = (open(request, permission)?, origin?);
    span.record("correlation_id", origin.correlation_id.as_str());
    let (actor, reach) = (caller.actor.clone(), caller.reach.clone());
    Ok((
        caller,
        span,
        Source { actor, reach, correlation_id: origin.correlation_id, trace: origin.trace },
        request,
    ))
}

/// Schedules act with no token's limits, so a limited token has no part in them.
fn open_fleet<T>(request: Request<T>, permission: Permission) -> Result<(Principal, T), Refusal> {
    let (caller, request) = open(request, permission)?;
    caller.may_in_whole_fleet(permission).map(|()| (caller, request))
}

fn bookmark(token: &str) -> Result<Option<Bookmark>, Refusal> {
    (!token.is_empty()).then(|| Bookmark::from_token(token).ok_or_else(malformed_page_token)).transpose()
}

fn page<T, Wire>(listed: Listed<T>, convert: fn(&T) -> Wire) -> (Vec<Wire>, String) {
    let token = listed.next.as_ref().map(Bookmark::token);
    (listed.items.iter().map(convert).collect(), token.unwrap_or_default())
}

#[tonic::async_trait]
impl AutomationService for Api {
    async fn start_run(&self, request: Request<pb::StartRunRequest>) -> Reply<pb::StartRunResponse> {
        let (caller, _span, source, request) = open_source(request, Permission::Send)?;
        let (id, wait) = (convert::new_id("run_id", &request.run_id)?, request::wait(request.wait)?);
        check_name("routine", &request.routine)?;
        let (routine, inputs) = (request.routine.parse()?, request::params(request.inputs, 0)?);
        let automation = self.automation(&caller)?;
        let Answered { value: mut run, duplicate } =
            automation.start_run(&caller.fleet, &id, &routine, &inputs, &source).await?;
        if duplicate || !wait.is_zero() {
            // It is stored by now, so a failure to read it again must not say otherwise.
            run = automation.run(&caller.fleet, &caller.reach, &id, wait).await.unwrap_or(run);
        }
        Ok(Response::new(pb::StartRunResponse { run: Some(convert::run(&run)), duplicate }))
    }

    async fn get_run(&self, request: Request<pb::GetRunRequest>) -> Reply<pb::GetRunResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let (id, wait) = (request.run_id.parse()?, request::wait(request.wait)?);
        let run = self.automation(&caller)?.run(&caller.fleet, &caller.reach, &id, wait).await?;
        Ok(Response::new(pb::GetRunResponse { run: Some(convert::run(&run)) }))
    }

    async fn list_runs(&self, request: Request<pb::ListRunsRequest>) -> Reply<pb::ListRunsResponse> {
        let (caller, request) = open_fleet(request, Permission::Read)?;
        let (routine, before) = (request::optional(&request.routine)?, bookmark(&request.page_token)?);
        let limit = page_size(request.page_size)?.min(RUNS_PER_PAGE);
        let listed =
            self.automation(&caller)?.runs(&caller.fleet, routine.as_ref(), before.as_ref(), limit).await?;
        let (runs, next_page_token) = page(listed, convert::run);
        Ok(Response::new(pb::ListRunsResponse { runs, next_page_token }))
    }

    async fn cancel_run(&self, request: Request<pb::CancelRunRequest>) -> Reply<pb::CancelRunResponse> {
        let (caller, request) = open(request, Permission::Send)?;
        let id = request.run_id.parse()?;
        let Answered { value, duplicate } = self
            .automation(&caller)?
            .cancel_run(&caller.fleet, &caller.reach, &id, request.compensate)
            .await?;
        Ok(Response::new(pb::CancelRunResponse { run: Some(convert::run(&value)), duplicate }))
    }

    async fn resume_run(&self, request: Request<pb::ResumeRunRequest>) -> Reply<pb::ResumeRunResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        let id = request.run_id.parse()?;
        let Answered { value, duplicate } =
            self.automation(&caller)?.resume_run(&caller.fleet, &caller.reach, &id).await?;
        Ok(Response::new(pb::ResumeRunResponse { run: Some(convert::run(&value)), duplicate }))
    }

    async fn list_schedules(
        &self,
        request: Request<pb::ListSchedulesRequest>,
    ) -> Reply<pb::ListSchedulesResponse> {
        let (caller, request) = open_fleet(request, Permission::Inspect)?;
        let limit = page_size(request.page_size)?;
        let listed = self.automation(&caller)?.schedules(&caller.fleet, &request.page_token, limit).await?;
        Ok(Response::new(pb::ListSchedulesResponse {
            schedules: listed.items.iter().map(convert::schedule).collect(),
            next_page_token: listed.next.unwrap_or_default().to_string(),
        }))
    }

    async fn get_schedule(&self, request: Request<pb::GetScheduleRequest>) -> Reply<pb::GetScheduleResponse> {
        let (caller, request) = open_fleet(request, Permission::Inspect)?;
        let (name, before, limit) =
            (request.name.parse()?, bookmark(&request.page_token)?, page_size(request.page_size)?);
        let (view, listed) =
            self.automation(&caller)?.schedule(&caller.fleet, &name, before.as_ref(), limit).await?;
        let (history, next_page_token) = page(listed, convert::slot);
        Ok(Response::new(pb::GetScheduleResponse {
            schedule: Some(convert::schedule(&view)),
            history,
            next_page_token,
        }))
    }

    async fn pause_schedule(
        &self,
        request: Request<pb::PauseScheduleRequest>,
    ) -> Reply<pb::PauseScheduleResponse> {
        let (caller, request) = open_fleet(request, Permission::Operate)?;
        let is_new = self
            .automation(&caller)?
            .set_schedule_paused(&caller.fleet, &request.name.parse()?, true)
            .await?;
        Ok(Response::new(pb::PauseScheduleResponse { duplicate: !is_new }))
    }

    async fn resume_schedule(
        &self,
        request: Request<pb::ResumeScheduleRequest>,
    ) -> Reply<pb::ResumeScheduleResponse> {
        let (caller, request) = open_fleet(request, Permission::Operate)?;
        let is_new = self
            .automation(&caller)?
            .set_schedule_paused(&caller.fleet, &request.name.parse()?, false)
            .await?;
        Ok(Response::new(pb::ResumeScheduleResponse { duplicate: !is_new }))
    }

    async fn trigger_schedule(
        &self,
        request: Request<pb::TriggerScheduleRequest>,
    ) -> Reply<pb::TriggerScheduleResponse> {
        let (caller, request) = open_fleet(request, Permission::Operate)?;
        check_name("trigger_id", &request.trigger_id)?;
        let name = request.name.parse()?;
        let Answered { value, duplicate } = self
            .automation(&caller)?
            .trigger_schedule(&caller.fleet, &name, &request.trigger_id, &caller.actor)
            .await?;
        Ok(Response::new(pb::TriggerScheduleResponse { slot: Some(convert::slot(&value)), duplicate }))
    }

    async fn start_rollout(
        &self,
        request: Request<pb::StartRolloutRequest>,
    ) -> Reply<pb::StartRolloutResponse> {
        let (caller, _span, source, request) = open_source(request, Permission::Operate)?;
        let (id, plan) = (convert::new_id("rollout_id", &request.rollout_id)?, convert::plan(request.plan)?);
        let automation = self.automation(&caller)?;
        if request.dry_run {
            let preview = automation.preview_rollout(&caller.fleet, &id, &plan, &source).await?;
            let device_ids = preview.devices.iter().take(PREVIEWED).map(ToString::to_string).collect();
            let rollout = Some(convert::rollout(&preview.rollout));
            return Ok(Response::new(pb::StartRolloutResponse { rollout, duplicate: false, device_ids }));
        }
        let Answered { value: mut rollout, duplicate } =
            automation.start_rollout(&caller.fleet, &id, &plan, &source).await?;
        if duplicate {
            rollout = automation
                .rollout(&caller.fleet, &caller.reach, &id, Duration::ZERO)
                .await
                .unwrap_or(rollout);
        }
        let rollout = Some(convert::rollout(&rollout));
        Ok(Response::new(pb::StartRolloutResponse { rollout, duplicate, device_ids: Vec::new() }))
    }

    async fn get_rollout(&self, request: Request<pb::GetRolloutRequest>) -> Reply<pb::GetRolloutResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let (id, wait) = (request.rollout_id.parse()?, request::wait(request.wait)?);
        let rollout = self.automation(&caller)?.rollout(&caller.fleet, &caller.reach, &id, wait).await?;
        Ok(Response::new(pb::GetRolloutResponse { rollout: Some(convert::rollout(&rollout)) }))
    }

    async fn list_rollouts(
        &self,
        request: Request<pb::ListRolloutsRequest>,
    ) -> Reply<pb::ListRolloutsResponse> {
        let (caller, request) = open_fleet(request, Permission::Read)?;
        let (before, limit) =
            (bookmark(&request.page_token)?, page_size(request.page_size)?.min(RUNS_PER_PAGE));
        let listed = self.automation(&caller)?.rollouts(&caller.fleet, before.as_ref(), limit).await?;
        let (rollouts, next_page_token) = page(listed, convert::rollout);
        Ok(Response::new(pb::ListRolloutsResponse { rollouts, next_page_token }))
    }

    async fn list_rollout_targets(
        &self,
        request: Request<pb::ListRolloutTargetsRequest>,
    ) -> Reply<pb::ListRolloutTargetsResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let verdicts = request::words("verdicts", &request.verdicts, pb::Verdict::known)?;
        let from =
            Some(&request.page_token).filter(|token| !token.is_empty()).map_or(Ok(0), |token| token.parse());
        let (from, limit) = (from.map_err(|_| malformed_page_token())?, page_size(request.page_size)?);
        let (automation, id) = (self.automation(&caller)?, request.rollout_id.parse()?);
        let rollout = automation.rollout(&caller.fleet, &caller.reach, &id, Duration::ZERO).await?;
        let listed = automation.rollout_targets(&caller.fleet, &rollout, &verdicts, from, limit).await?;
        Ok(Response::new(pb::ListRolloutTargetsResponse {
            targets: listed.items.iter().map(convert::target).collect(),
            next_page_token: listed.next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }

    async fn steer_rollout(
        &self,
        request: Request<pb::SteerRolloutRequest>,
    ) -> Reply<pb::SteerRolloutResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        let (id, steering) =
            (request.rollout_id.parse()?, request.steering().known().ok_or_else(|| missing("steering"))?);
        let Answered { value, duplicate } =
            self.automation(&caller)?.steer_rollout(&caller.fleet, &caller.reach, &id, steering).await?;
        Ok(Response::new(pb::SteerRolloutResponse { rollout: Some(convert::rollout(&value)), duplicate }))
    }
}
