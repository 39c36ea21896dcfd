//! A stream as server-sent events. A reply's `cursor` is the event's ID, and goes back in the next request.

use std::{convert::Infallible, time::Duration};

use axum::{
    extract::Query,
    response::{
        IntoResponse, Response,
        sse::{Event, Sse},
    },
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::request::Parts;
use prost::Message;
use prost_reflect::{MessageDescriptor, Value};
use serde::Deserialize;
use tonic::{Code, Status};

use super::{
    HttpError, Route, codec, error,
    frames::{Frames, MESSAGE, frame},
};
use crate::{api::bearer, model::Refusal};

const CURSOR: &str = "cursor";
/// How long a browser waits before it reconnects.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Parameters {
    /// The request, as JSON.
    message: String,
    /// For `EventSource`, which cannot set a header.
    access_token: Option<String>,
}

impl Route {
    pub(super) async fn events(&self, head: Parts) -> Response {
        let replies = match self.open_events(head).await {
            Ok(replies) => replies.stream().left_stream(),
            // `EventSource` tries again after a stream that ends, and never after an HTTP error.
            Err(status) if matches!(status.code(), Code::Unavailable | Code::ResourceExhausted) => {
                stream::iter([Err(status)]).right_stream()
            }
            Err(status) => return HttpError(status).into_response(),
        };
        let output = self.method.output();
        let events = replies.and_then(move |reply| std::future::ready(event(output.clone(), reply)));
        // Nothing may follow a failure, since the next ID would move the reader past a gap.
        let events = stream::unfold(Some(Box::pin(events)), async |events| {
            let mut events = events?;
            Some(match events.next().await? {
                Ok(event) => (event, Some(events)),
                Err(status) => {
                    (Event::default().event("failure").data(error::to_json(&status).to_string()), None)
                }
            })
        });
        let events = stream::iter([Event::default().retry(RETRY)]).chain(events);
        // The header keeps nginx from holding events back.
        ([("x-accel-buffering", "no")], Sse::new(events.map(Ok::<_, Infallible>))).into_response()
    }

    async fn open_events(&self, head: Parts) -> Result<Frames, Status> {
        let Query(parameters) = Query::<Parameters>::try_from_uri(&head.uri).map_err(|_| {
            let message = "The query takes only `message`, which is the request as JSON, and `access_token`.";
            Refusal::invalid("UNDECODABLE_REQUEST", message)
        })?;
        let in_url = parameters.access_token.as_deref();
        let pass = self.gate.admit(in_url.or(bearer(&head.headers))).await?;
        if in_url.is_some() && !pass.caller.is_minted() {
            let message = "URLs end up in logs, so only a minted token may be in one. Mint one, or use the \
                           authorization header.";
            return Err(Refusal::invalid("TOKEN_IN_URL", message).into());
        }
        let mut request = codec::from_json(self.method.input(), parameters.message.as_bytes())?;
        let last = head.headers.get("last-event-id").filter(|id| !id.is_empty());
        if let Some((last, field)) = last.zip(self.method.input().get_field_by_name(CURSOR)) {
            request.set_field(&field, Value::String(String::from_utf8_lossy(last.as_bytes()).into_owned()));
        }
        self.call(pass, head, frame(MESSAGE, &request.encode_to_vec()).into()).await
    }
}

fn event(kind: MessageDescriptor, reply: Bytes) -> Result<Event, Status> {
    let reply = codec::decode(kind, reply)?;
    let event = Event::default().data(String::from_utf8_lossy(&codec::to_json(&reply)?));
    Ok(match reply.get_field_by_name(CURSOR).as_deref().and_then(Value::as_str) {
        Some(cursor) => event.id(cursor),
        None => event,
    })
}
