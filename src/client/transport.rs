//! How the client's calls travel. A test or a simulation puts its own way in place of gRPC.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::Request;

use super::{Connection, Error, Server};
use crate::wire::pb::{self, command_service_client::CommandServiceClient};

/// How long past its `wait` a call may go unanswered. An idle stream speaks every 10 seconds.
const SILENCE: Duration = Duration::from_secs(30);

macro_rules! transport {
    ($($call:ident($request:ident) -> $response:ident;)+) => {
        /// The calls of `CommandService`. Each is made once: a transport never resends.
        pub trait Transport: Clone + Send + Sync + 'static {
            $(fn $call(
                &self,
                request: Request<pb::$request>,
            ) -> impl Future<Output = Result<pb::$response, Error>> + Send;)+

            fn stream_outcomes(
                &self,
                request: Request<pb::StreamOutcomesRequest>,
            ) -> impl Future<Output = Result<Responses, Error>> + Send;
        }

        impl Transport for Grpc {
            $(async fn $call(&self, request: Request<pb::$request>) -> Result<pb::$response, Error> {
                match CommandServiceClient::new(self.connection.clone()).$call(request).await {
                    Ok(response) => Ok(response.into_inner()),
                    Err(status) => Err(Error::from_status(&status, &self.url)),
                }
            })+

            async fn stream_outcomes(
                &self,
                request: Request<pb::StreamOutcomesRequest>,
            ) -> Result<Responses, Error> {
                let url = self.url.clone();
                let read = move |status| Error::from_status(&status, &url);
                let mut service = CommandServiceClient::new(self.connection.clone());
                let stream = service.stream_outcomes(request).await.map_err(&read)?;
                Ok(stream.into_inner().map_err(read).boxed())
            }
        }
    };
}

transport! {
    submit_command(SubmitCommandRequest) -> SubmitCommandResponse;
    submit_commands(SubmitCommandsRequest) -> SubmitCommandsResponse;
    get_command(GetCommandRequest) -> GetCommandResponse;
    list_commands(ListCommandsRequest) -> ListCommandsResponse;
    cancel_command(CancelCommandRequest) -> CancelCommandResponse;
    resolve_command(ResolveCommandRequest) -> ResolveCommandResponse;
    resolve_commands(ResolveCommandsRequest) -> ResolveCommandsResponse;
}

pub type Responses = BoxStream<'static, Result<pb::StreamOutcomesResponse, Error>>;

/// One HTTP/2 connection to a server.
#[derive(Clone, Debug)]
pub struct Grpc {
    connection: Connection,
    url: Arc<str>,
}

impl Grpc {
    pub fn new(server: &Server) -> Self {
        Self { connection: server.connection(), url: server.url().into() }
    }
}

/// Bounds a call that the server may hold for `wait`.
pub async fn answer<R>(wait: Duration, call: impl Future<Output = Result<R, Error>>) -> Result<R, Error> {
    let limit = wait + SILENCE;
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(Error::lost(format!("none came in {} seconds", limit.as_secs()))))
}
