//! The network between a caller and the replicas.

use std::sync::Arc;

use actonce::{
    api::{self, Homes},
    auth::Principal,
    client::{Error, Responses, Transport},
    wire::pb::{self, command_service_server::CommandService},
};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::{
    checker::{Answer, Call},
    faults::Fault,
    replica::Replica,
    world::World,
};

/// Each call goes to any replica that takes connections.
#[derive(Clone)]
pub struct Balancer(pub Arc<World>);

fn lost() -> Error {
    Error::Lost { code: tonic::Code::Unavailable, cause: "the connection broke".into() }
}

fn refused(status: Status) -> Error {
    Error::from_status(&status, "replica")
}

fn service(replica: &Replica) -> impl CommandService + use<> {
    api::command_service(Homes::new(replica.home.clone(), false))
}

impl Balancer {
    /// `handle` runs on a replica, and goes on there if the connection breaks.
    async fn call<M: Send + 'static, R: Send + 'static, F>(
        &self,
        mut request: Request<M>,
        handle: impl FnOnce(Arc<Replica>, Request<M>) -> F + Send + 'static,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>> + Send,
    {
        let world = self.0.clone();
        let Some(replica) = world.pick(&world.state().replicas) else {
            return Err(Error::Unreachable { server: "replica".into(), cause: "refused".into() });
        };
        request.extensions_mut().insert(Principal::anonymous());
        let is_cut = world.strikes(Fault::Disconnect, 15);
        let call = replica.calls.token();
        let serving = self.0.errands.spawn(async move {
            world.latency().await;
            // The request may be lost, or arrive long after its caller has given up on it.
            if is_cut && world.percent(50) {
                sleep(world.millis(0..=500)).await;
                world.percent(50).then_some(())?;
            }
            world.stirred.notify_waiters();
            let answer = replica.process.clone().host(handle(replica, request)).await;
            drop(call);
            world.latency().await;
            answer
        });
        if is_cut {
            sleep(self.0.millis(0..=20)).await;
            return Err(lost());
        }
        serving.await.unwrap().ok_or_else(lost)?.map(Response::into_inner).map_err(refused)
    }

    /// A proxy sends a submission twice.
    fn repeat(&self, request: &pb::SubmitCommandRequest) {
        let (balancer, request, world) = (self.clone(), request.clone(), &self.0);
        let (id, now) = (request.command.as_ref().unwrap().command_id.clone(), world.clock.now());
        world.state().history.calls.push(Call { id, asked: now, answered: now, answer: Answer::InDoubt });
        world.errands.spawn(async move {
            sleep(balancer.0.millis(0..=600)).await;
            let submit =
                async |replica: Arc<Replica>, request| service(&replica).submit_command(request).await;
            drop(balancer.call(Request::new(request), submit).await);
        });
    }
}

macro_rules! calls {
    ($($call:ident($request:ident) -> $response:ident;)+) => {$(
        async fn $call(&self, request: Request<pb::$request>) -> Result<pb::$response, Error> {
            self.call(request, async |replica, request| service(&replica).$call(request).await).await
        }
    )+};
}

impl Transport for Balancer {
    calls! {
        submit_commands(SubmitCommandsRequest) -> SubmitCommandsResponse;
        get_command(GetCommandRequest) -> GetCommandResponse;
        list_commands(ListCommandsRequest) -> ListCommandsResponse;
        cancel_command(CancelCommandRequest) -> CancelCommandResponse;
        resolve_command(ResolveCommandRequest) -> ResolveCommandResponse;
        resolve_commands(ResolveCommandsRequest) -> ResolveCommandsResponse;
    }

    async fn submit_command(
        &self,
        request: Request<pb::SubmitCommandRequest>,
    ) -> Result<pb::SubmitCommandResponse, Error> {
        if self.0.strikes(Fault::Duplicate, 15) {
            self.repeat(request.get_ref());
        }
        self.call(request, async |replica, request| service(&replica).submit_command(request).await).await
    }

    async fn stream_outcomes(&self, request: Request<pb::StreamOutcomesRequest>) -> Result<Responses, Error> {
        let open = async |replica: Arc<Replica>, request| {
            let opened = service(&replica).stream_outcomes(request).await?;
            Ok(opened.map(|responses| (responses.boxed(), replica)))
        };
        let (responses, replica) = self.call(request, open).await?;
        let next = async |(mut responses, replica, world): (
            stream::BoxStream<'static, _>,
            Arc<Replica>,
            Arc<World>,
        )| {
            let response: Result<_, Status> = replica.process.host(responses.next()).await??;
            world.latency().await;
            (!world.strikes(Fault::Disconnect, 5))
                .then(|| (response.map_err(refused), (responses, replica, world)))
        };
        Ok(stream::unfold((responses, replica, self.0.clone()), next).boxed())
    }
}
