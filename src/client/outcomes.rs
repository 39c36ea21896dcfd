//! Follows the audit log, and picks up from its cursor when the stream breaks.

use std::time::Duration;

use futures_util::StreamExt;

use super::{Client, Error, Grpc, Patience, Responses, Transport, answer};
use crate::wire::pb::{self, stream_outcomes_request::Start as WireStart};

/// Where a stream begins.
#[derive(Clone, Debug)]
pub enum Start {
    Now,
    /// At the oldest event kept.
    Beginning,
    /// After a cursor from an earlier stream or a listing.
    After(String),
}

/// Events with no gaps and no repeats.
pub struct Outcomes<T = Grpc> {
    client: Client<T>,
    request: pb::StreamOutcomesRequest,
    responses: Option<Responses>,
}

impl<T: Transport> Outcomes<T> {
    pub(super) fn new(client: Client<T>, filter: pb::CommandFilter, start: Start) -> Self {
        let start = match start {
            Start::Now => None,
            Start::Beginning => Some(WireStart::FromBeginning(true)),
            Start::After(cursor) => Some(WireStart::Cursor(cursor)),
        };
        let request = pb::StreamOutcomesRequest { filter: Some(filter), start, all_transitions: false };
        Self { client, request, responses: None }
    }

    /// Adds the transitions into live states.
    pub fn all_transitions(mut self, all: bool) -> Self {
        self.request.all_transitions = all;
        self
    }

    /// The next events, and the cursor to save once they are handled. The first answer comes at once,
    /// and an idle stream gives one every 10 seconds; both may have no events.
    ///
    /// It fails when the cursor is refused or the client's patience runs out. After an error, or if
    /// the future is dropped, another call carries on from the same place.
    pub async fn next(&mut self) -> Result<pb::StreamOutcomesResponse, Error> {
        let mut patience = Patience::new(self.client.patience);
        loop {
            match answer(Duration::ZERO, self.read()).await {
                Ok(response) => {
                    self.request.start = Some(WireStart::Cursor(response.cursor.clone()));
                    return Ok(response);
                }
                Err(error) => {
                    self.responses = None;
                    // A server that was never reached is more likely misnamed than restarting.
                    let begun = matches!(self.request.start, Some(WireStart::Cursor(_)));
                    if !begun && matches!(error, Error::Unreachable { .. }) {
                        return Err(error);
                    }
                    patience.bear(error).await?;
                }
            }
        }
    }

    async fn read(&mut self) -> Result<pb::StreamOutcomesResponse, Error> {
        let responses = match &mut self.responses {
            Some(responses) => responses,
            closed => {
                let request = tonic::Request::new(self.request.clone());
                closed.insert(self.client.transport.stream_outcomes(request).await?)
            }
        };
        responses.next().await.unwrap_or_else(|| Err(Error::lost("the stream ended")))
    }
}
