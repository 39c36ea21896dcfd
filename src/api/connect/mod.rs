//! Every RPC over plain HTTP, by the Connect protocol and as server-sent events. A request is turned into
//! gRPC by the contract's descriptors and goes to the same handler, so nothing here knows any one RPC.

mod codec;
mod error;
mod events;
mod frames;

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
    routing::any,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use prost_reflect::MethodDescriptor;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

pub use self::error::HttpError;
use self::{
    codec::Codec,
    error::{timed_out, unsupported},
    frames::{END_OF_STREAM, Frames, MESSAGE, frame},
};
use super::{Gate, bearer, gate::Pass};
use crate::model::Refusal;

pub fn json_routes(gate: &Gate) -> Router {
    gate.paths().fold(Router::new(), |router, (path, method)| {
        let route = Route { gate: gate.clone(), method: method.clone() };
        router.route(path, any(move |request| route.answer(request)))
    })
}

#[derive(Clone)]
struct Route {
    gate: Gate,
    method: MethodDescriptor,
}

impl Route {
    async fn answer(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let streams = self.method.is_server_streaming();
        let has_events = streams && !self.method.is_client_streaming();
        if head.method == Method::GET && has_events {
            return Box::pin(self.events(head)).await;
        }
        if head.method != Method::POST {
            let allowed = [(header::ALLOW, if has_events { "GET, POST" } else { "POST" })];
            let error = HttpError(unsupported("This RPC takes a POST."));
            return (StatusCode::METHOD_NOT_ALLOWED, allowed, error).into_response();
        }
        // No form can send any of these types, so a page elsewhere must ask first.
        let Some(codec) = Codec::of(&head.headers, streams) else {
            let message =
                format!("Send this RPC with `content-type: {}`.", Codec::Json.content_type(streams));
            return (StatusCode::UNSUPPORTED_MEDIA_TYPE, HttpError(unsupported(&message))).into_response();
        };
        let body = if streams {
            Box::pin(self.stream(codec, head, body)).await
        } else {
            match self.unary(codec, head, body).await {
                Ok(body) => body,
                Err(status) => return HttpError(status).into_response(),
            }
        };
        let mut response = Response::new(body);
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static(codec.content_type(streams)));
        response
    }

    async fn unary(&self, codec: Codec, head: Parts, body: Body) -> Result<Body, Status> {
        let deadline = deadline(&head.headers)?;
        let call = async {
            let pass = self.admit(&head.headers).await?;
            let request = codec.read(self.method.input(), &frames::whole(body).await?)?;
            let reply = self.call(pass, head, request.into()).await?.next().await?;
            let reply = reply.ok_or_else(|| Status::internal("The handler gave no reply."))?;
            Ok(codec.write(self.method.output(), reply)?.into())
        };
        before(deadline, call).await
    }

    /// Whatever goes wrong, the HTTP status is 200 and the last frame has the error.
    async fn stream(&self, codec: Codec, head: Parts, body: Body) -> Body {
        let (input, output) = (self.method.input(), self.method.output());
        let opening = async {
            let (deadline, pass) = (deadline(&head.headers)?, self.admit(&head.headers).await?);
            let mut requests = Box::pin(
                Frames::new(body)
                    .stream()
                    .and_then(move |it| std::future::ready(codec.read(input.clone(), &it))),
            );
            let body = if self.method.is_client_streaming() {
                Body::from_stream(requests)
            } else {
                let first = before(deadline, requests.try_next()).await?;
                first.ok_or_else(frames::cut_short)?.into()
            };
            Ok::<_, Status>((before(deadline, self.call(pass, head, body)).await?, deadline))
        };
        let replies = stream::unfold(Some((opening.await, output)), move |state| async move {
            let (opened, output) = state?;
            let next = async {
                let (mut replies, deadline): (Frames, _) = opened?;
                let Some(reply) = before(deadline, replies.next()).await? else { return Ok(None) };
                Ok(Some((codec.write(output.clone(), reply)?, (replies, deadline))))
            };
            let end = match next.await {
                Ok(Some((reply, rest))) => return Some((frame(MESSAGE, &reply), Some((Ok(rest), output)))),
                Ok(None) => json!({}),
                Err::<_, Status>(status) => json!({ "error": error::to_json(&status) }),
            };
            Some((frame(END_OF_STREAM, end.to_string().as_bytes()), None))
        });
        Body::from_stream(replies.map(Ok::<_, Infallible>))
    }

    async fn admit(&self, headers: &HeaderMap) -> Result<Pass, Status> {
        let encodings = ["content-encoding", "connect-content-encoding"].map(|name| headers.get(name));
        if encodings.into_iter().flatten().any(|encoding| encoding != "identity") {
            return Err(unsupported("Compressed requests are not read. Send it as it is."));
        }
        Ok(self.gate.admit(bearer(headers)).await?)
    }

    /// `body` is in gRPC's frames, and so are the replies.
    async fn call(&self, pass: Pass, head: Parts, body: Body) -> Result<Frames, Status> {
        let response = self.gate.call(&self.method, pass, Request::from_parts(head, body)).await;
        match Status::from_header_map(response.headers()) {
            Some(status) if status.code() != Code::Ok => Err(status),
            Some(_) | None => Ok(Frames::new(response.into_body())),
        }
    }
}

fn deadline(headers: &HeaderMap) -> Result<Option<Instant>, Refusal> {
    let Some(header) = headers.get("connect-timeout-ms") else { return Ok(None) };
    let millis = header.to_str().ok().filter(|digits| digits.len() <= 10).and_then(|it| it.parse().ok());
    let millis = millis.ok_or_else(|| {
        Refusal::invalid(
            "MALFORMED_FIELD",
            "connect-timeout-ms is not a number of up to 10 digits. Correct it.",
        )
    })?;
    Ok(Some(Instant::now() + Duration::from_millis(millis)))
}

async fn before<T>(
    deadline: Option<Instant>,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let call = std::pin::pin!(call);
    match deadline {
        None => call.await,
        // A busy stream is always ready, so the timer alone would never get its turn.
        Some(deadline) if deadline <= Instant::now() => Err(timed_out()),
        Some(deadline) => timeout_at(deadline, call).await.map_err(|_| timed_out())?,
    }
}
