//! How a worker reaches the server.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Clock;
use crate::{
    client::Server,
    model::limits,
    wire::pb::{self, worker_service_client::WorkerServiceClient},
};

pub type Responses = stream::BoxStream<'static, Result<pb::AttachResponse, Status>>;

/// [`Server`] is the real one.
pub trait Link: Send + Sync + 'static {
    /// Opens a stream. The first request is already waiting. Dropping the responses ends the stream.
    fn attach(&self, requests: mpsc::Receiver<pb::AttachRequest>) -> Responses;

    /// The clock that deadlines are checked against.
    fn clock(&self) -> Clock;
}

impl Link for Server {
    fn attach(&self, requests: mpsc::Receiver<pb::AttachRequest>) -> Responses {
        // A new connection each time, since the last one may be half-open or lead to a draining replica.
        let mut client =
            WorkerServiceClient::new(self.connection()).max_decoding_message_size(limits::REQUEST_BYTES);
        let opening = async move { client.attach(ReceiverStream::new(requests)).await };
        stream::once(opening).map_ok(tonic::Response::into_inner).try_flatten().boxed()
    }

    fn clock(&self) -> Clock {
        Clock::boot()
    }
}
