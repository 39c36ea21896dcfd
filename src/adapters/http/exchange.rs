//! One request on a connection of its own. Nothing here can retry, redirect or go through a proxy.

use std::error::Error;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use minijinja::Value;

use crate::adapters::{
    config::{Scope, received},
    net::Stream,
};

/// The rest of a longer body is not read.
const BODY_BYTES: usize = 1024 * 1024;
const XML_DEPTH: usize = 8;

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: BytesMut,
}

/// After an error, the request may have arrived.
pub(super) async fn exchange(stream: Stream, request: Request<Bytes>) -> Result<Response, String> {
    let describe =
        |error: hyper::Error| error.source().map_or_else(|| error.to_string(), ToString::to_string);
    // Some devices match header names by case.
    let opening =
        hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = opening.await.map_err(describe)?;
    let asking = async {
        let (head, mut incoming) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let mut body = BytesMut::new();
        while body.len() < BODY_BYTES
            && let Some(frame) = incoming.frame().await
        {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Ok(Response { status: head.status, headers: head.headers, body })
    };
    let driving = async {
        // Its error reaches `asking` too.
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = asking => response.map_err(describe),
        never = driving => never,
    }
}

impl Response {
    pub fn in_scope(&self, device: &Scope) -> Value {
        let mut event = received(&self.body);
        let document =
            str::from_utf8(&self.body).ok().and_then(|text| roxmltree::Document::parse(text.trim()).ok());
        event.extend(document.map(|document| ("xml", element(document.root_element(), XML_DEPTH))));
        device.with(event)
    }

    pub fn summary(&self) -> String {
        format!("{} {:.200}", self.status, String::from_utf8_lossy(&self.body).trim()).trim_end().into()
    }
}

/// Its attributes, its first child of each name, and its `text`.
fn element(node: roxmltree::Node, depth: usize) -> Value {
    let children = node.children().rev().filter(|child| child.is_element() && depth > 0);
    let children = children.map(|child| (child.tag_name().name(), element(child, depth - 1)));
    let attributes = node.attributes().map(|attribute| (attribute.name(), attribute.value().into()));
    Value::from_pairs(
        children.chain(attributes).chain([("text", node.text().unwrap_or_default().trim().into())]),
    )
}
