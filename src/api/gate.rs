//! What every call passes, in any protocol: its token is checked and charged, and its stream ends with it.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use hyper::body::Frame;
use prost_reflect::{DescriptorError, DescriptorPool, MethodDescriptor};
use tonic::Status;
use tower::Service;

use super::{Homes, bearer, services, undecodable};
use crate::{
    auth::{Principal, Share},
    model::Refusal,
    wire::DESCRIPTORS,
};

/// Clones share it.
#[derive(Clone)]
pub struct Gate(Arc<Inner>);

struct Inner {
    homes: Homes,
    /// By path.
    methods: HashMap<String, MethodDescriptor>,
    services: axum::Router,
}

impl Gate {
    pub fn new(homes: Homes) -> Result<Self, DescriptorError> {
        let mut methods = HashMap::new();
        for service in DescriptorPool::decode(DESCRIPTORS)?.services() {
            methods
                .extend(service.methods().map(|it| (format!("/{}/{}", service.full_name(), it.name()), it)));
        }
        Ok(Self(Arc::new(Inner { services: services(&homes).prepare().into_axum_router(), homes, methods })))
    }

    /// The RPC of ours that has this path.
    pub fn method(&self, path: &str) -> Option<&MethodDescriptor> {
        self.0.methods.get(path)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = (&String, &MethodDescriptor)> {
        self.0.methods.iter()
    }

    pub async fn grpc(&self, method: &MethodDescriptor, request: Request) -> Response {
        match self.admit(bearer(request.headers())).await {
            Ok(pass) => self.call(method, pass, request).await,
            Err(refusal) => Status::from(refusal).into_http(),
        }
    }

    /// Comes before the body is read, so a stranger's costs nothing.
    pub(super) async fn admit(&self, token: Option<&str>) -> Result<Pass, Refusal> {
        let caller = self.0.homes.admit(token).await?;
        Ok(Pass { _share: caller.enter()?, caller })
    }

    /// Takes a gRPC request to its handler.
    pub(super) async fn call(&self, method: &MethodDescriptor, pass: Pass, mut request: Request) -> Response {
        request.extensions_mut().insert(pass.caller.clone());
        let turn = if method.name().starts_with("List") { pass.caller.turn_to_list().await } else { None };
        let answering = self.0.services.clone().call(request);
        let Ok(response) = answering.await;
        drop(turn);
        let response = undecodable::say_nothing_was_stored(response);
        if !method.is_server_streaming() || response.headers().contains_key(Status::GRPC_STATUS) {
            return response;
        }
        let ended = Box::pin(async move {
            let pass = pass;
            pass.caller.ended().await
        });
        response.map(|messages| Body::new(UntilEnded(Some((messages, ended)))))
    }
}

/// One admitted call. It counts against the caller's quota until it is dropped.
pub(super) struct Pass {
    pub caller: Principal,
    _share: Share,
}

/// A stream's body, cut off when its token ends. tonic's frames hold whole messages, so none is cut in two.
struct UntilEnded(Option<(Body, BoxFuture<'static, Refusal>)>);

impl hyper::body::Body for UntilEnded {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some((messages, ended)) = &mut self.0 else { return Poll::Ready(None) };
        let Poll::Ready(refusal) = ended.as_mut().poll(context) else {
            return Pin::new(messages).poll_frame(context);
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        let written = Status::from(refusal).add_header(&mut trailers);
        Poll::Ready(Some(written.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }
}
