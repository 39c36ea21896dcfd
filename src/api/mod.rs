//! The gRPC services. They check and convert, and leave every decision to the engine.

mod automation;
mod commands;
mod connect;
mod devices;
mod fleet;
mod gate;
mod homes;
mod tokens;
mod undecodable;
mod workers;

use std::pin::Pin;

use futures_util::Stream;
use tonic::{Request, Response, Status, service::Routes};

pub use self::{
    connect::{HttpError, json_routes},
    gate::Gate,
    homes::{Directory, Home, Homes, bearer},
    tokens::TokenApi,
    workers::attach_stream,
};
use crate::{
    auth::{Permission, Principal, invalid_token},
    model::{Refusal, limits},
    wire::pb::{
        automation_service_server::AutomationServiceServer,
        command_service_server::{CommandService, CommandServiceServer},
        device_service_server::DeviceServiceServer,
        fleet_service_server::FleetServiceServer,
        token_service_server::TokenServiceServer,
        worker_service_server::WorkerServiceServer,
    },
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone)]
struct Api {
    homes: Homes,
}

/// The callers' service with no transport in front of it. Each request must carry its `Principal`.
pub fn command_service(homes: Homes) -> impl CommandService {
    Api { homes }
}

fn services(homes: &Homes) -> Routes {
    let api = Api { homes: homes.clone() };
    Routes::default()
        .add_service(CommandServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(WorkerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(AutomationServiceServer::new(api.clone()))
        .add_service(FleetServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(DeviceServiceServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(TokenServiceServer::new(TokenApi(homes.clone())))
}

/// The only way to a request's caller, so no handler can forget to say what its role must allow.
fn open<T>(mut request: Request<T>, permission: Permission) -> Result<(Principal, T), Refusal> {
    let caller: Principal = request.extensions_mut().remove().ok_or_else(invalid_token)?;
    caller.may(permission)?;
    Ok((caller, request.into_inner()))
}
