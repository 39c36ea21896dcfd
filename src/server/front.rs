//! Sends each request on the one port to whatever serves it.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use hyper::body::Incoming;
use tonic::Status;
use tower::Service;

use super::{intake::Intake, origins::Origins};
use crate::{
    api::{Gate, HttpError},
    model::Refusal,
};

pub struct Front {
    pub gate: Gate,
    pub intake: Intake,
    pub origins: Origins,
    /// Health and reflection, which need no token.
    pub open_services: Router,
    /// All that is not gRPC.
    pub web: Router,
}

impl Front {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let request = request.map(Body::new);
        let content_type = request.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
        // A web page cannot send this type without asking first, or read gRPC's trailers.
        let is_grpc = matches!(content_type, Some(b"application/grpc" | b"application/grpc+proto"));
        let refuse = |refusal: Refusal| match is_grpc {
            true => Status::from(refusal).into_http(),
            false => HttpError::from(refusal).into_response(),
        };
        if let Err(refusal) = self.origins.check(&request, is_grpc) {
            return Ok(refuse(refusal));
        }
        let method = self.gate.method(request.uri().path());
        // A worker's stream has no end. The engine slows it instead.
        let is_endless = method.is_some_and(|method| method.is_client_streaming());
        let (request, share) = if is_endless { (request, None) } else { self.intake.meter(request) };
        let Ok(response) = match method {
            Some(method) if is_grpc => Ok(self.gate.grpc(method, request).await),
            None if is_grpc => self.open_services.clone().call(request).await,
            Some(_) | None => self.web.clone().call(request).await,
        };
        Ok(if share.is_some_and(|share| share.has_overflowed()) {
            refuse(Refusal::overloaded())
        } else {
            response
        })
    }
}
