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

use super::origins::Origins;
use crate::api::{Gate, HttpError};

pub struct Front {
    pub gate: Gate,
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
        if let Err(refusal) = self.origins.check(&request, is_grpc) {
            return Ok(if is_grpc {
                Status::from(refusal).into_http()
            } else {
                HttpError::from(refusal).into_response()
            });
        }
        let answering = match self.gate.method(request.uri().path()) {
            Some(method) if is_grpc => return Ok(self.gate.grpc(method, request).await),
            None if is_grpc => self.open_services.clone().call(request),
            Some(_) | None => self.web.clone().call(request),
        };
        answering.await
    }
}
