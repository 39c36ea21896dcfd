//! The gRPC services. They check and convert, and leave every decision to the engine.

mod commands;
mod devices;
mod fleet;
mod undecodable;
mod workers;

use std::pin::Pin;

use futures_util::Stream;
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    engine::Engine,
    model::{Actor, Fleet, limits},
    wire::pb::{
        command_service_server::CommandServiceServer, device_service_server::DeviceServiceServer,
        fleet_service_server::FleetServiceServer, worker_service_server::WorkerServiceServer,
    },
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Who is calling. The server puts one on each request before it gets here.
#[derive(Clone, Debug)]
pub struct Caller {
    pub fleet: Fleet,
    pub actor: Actor,
}

impl Caller {
    /// Whoever reaches a server that asks for no token.
    pub fn anonymous() -> Self {
        Self { fleet: Fleet::trusted(Fleet::DEFAULT), actor: Actor::trusted("anonymous") }
    }
}

#[derive(Clone)]
struct Api {
    engine: Engine,
}

/// Adds our services to `routes`.
pub fn router(engine: Engine, routes: Routes) -> axum::Router {
    let api = Api { engine };
    routes
        .add_service(CommandServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(WorkerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(FleetServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(DeviceServiceServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
        .into_axum_router()
        .layer(tower::util::MapResponseLayer::new(undecodable::say_nothing_was_stored))
}

fn open<T>(mut request: Request<T>) -> Result<(Caller, T), Status> {
    let caller =
        request.extensions_mut().remove().ok_or_else(|| Status::internal("The request has no caller."))?;
    Ok((caller, request.into_inner()))
}
