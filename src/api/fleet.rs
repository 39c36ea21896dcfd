//! `FleetService`.

use tonic::{Request, Response};

use super::{Api, Reply, open};
use crate::{
    auth::Permission,
    model::Pause,
    wire::{
        pb::{self, fleet_service_server::FleetService},
        service::{fleet, request},
    },
};

const WORKERS_PER_PAGE: usize = 1000;

#[tonic::async_trait]
impl FleetService for Api {
    async fn apply_catalog(
        &self,
        request: Request<pb::ApplyCatalogRequest>,
    ) -> Reply<pb::ApplyCatalogResponse> {
        let (caller, request) = open(request, Permission::Administer)?;
        let home = self.homes.of(&caller.fleet)?;
        let plan = home.engine.apply(&caller.fleet, &request.toml, request.dry_run).await?;
        if !request.dry_run && plan.changes.iter().any(|change| change.kind == "schedule") {
            // The catalog is stored, and if this fails a scheduler does it a moment later.
            let _ = home.automation.notice_catalog(&caller.fleet).await;
        }
        Ok(Response::new(fleet::plan(plan)))
    }

    async fn list_workers(&self, request: Request<pb::ListWorkersRequest>) -> Reply<pb::ListWorkersResponse> {
        let (caller, request) = open(request, Permission::Inspect)?;
        caller.may_in_whole_fleet(Permission::Inspect)?;
        let all = self.homes.of(&caller.fleet)?.engine.workers(&caller.fleet).await?.into_iter();
        let mut rest = all.filter(|(worker, _)| *worker.id > *request.page_token);
        let workers: Vec<_> =
            rest.by_ref().take(WORKERS_PER_PAGE).map(|(it, devices)| fleet::worker(it, devices)).collect();
        let next_page_token =
            rest.next().and(workers.last()).map(|last| last.worker_id.clone()).unwrap_or_default();
        Ok(Response::new(pb::ListWorkersResponse { workers, next_page_token }))
    }

    async fn pause(&self, request: Request<pb::PauseRequest>) -> Reply<pb::PauseResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        let (scope, note) = (fleet::scope(request.scope)?, request::note(request.note)?);
        let pause = Pause {
            scope,
            note,
            actor: caller.actor.clone(),
            time: self.homes.of(&caller.fleet)?.engine.now(),
        };
        Ok(Response::new(pb::PauseResponse { duplicate: !self.homes.within(&caller)?.pause(&pause).await? }))
    }

    async fn resume(&self, request: Request<pb::ResumeRequest>) -> Reply<pb::ResumeResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        let lifted = self.homes.within(&caller)?.resume(&fleet::scope(request.scope)?).await?;
        Ok(Response::new(pb::ResumeResponse { duplicate: !lifted }))
    }

    async fn list_pauses(&self, request: Request<pb::ListPausesRequest>) -> Reply<pb::ListPausesResponse> {
        let (caller, _) = open(request, Permission::Inspect)?;
        let pauses = self.homes.within(&caller)?.pauses().await?;
        Ok(Response::new(pb::ListPausesResponse { pauses: pauses.into_iter().map(fleet::pause).collect() }))
    }
}
