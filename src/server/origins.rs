//! Which web pages may call. Without tokens, this is all that keeps any page in a local browser out.

use std::{net::IpAddr, str::FromStr, time::Duration};

use axum::{
    extract::Request,
    http::{
        HeaderValue, Method,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
};
use tower_http::cors::{AllowHeaders, CorsLayer};
use url::Url;

use crate::model::{Code, Refusal};

/// A scheme, a host and a port, as a browser writes them.
#[derive(Clone, Debug)]
pub struct Origin(HeaderValue);

impl FromStr for Origin {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.origin().is_tuple();
        let url = Url::parse(text).ok().filter(|url| is_bare(url) && !text.contains('*'));
        url.and_then(|url| url.origin().ascii_serialization().parse().ok()).map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not an origin. Write one like https://app.example.com, with no path and no *."
            )
        })
    }
}

pub struct Origins {
    allowed: Vec<HeaderValue>,
    asks_for_tokens: bool,
}

impl Origins {
    pub fn new(allowed: Vec<Origin>, asks_for_tokens: bool) -> Self {
        Self { allowed: allowed.into_iter().map(|origin| origin.0).collect(), asks_for_tokens }
    }

    /// Credentials are never allowed, so another page cannot ride on a cookie.
    pub fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(self.allowed.clone())
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .max_age(Duration::from_secs(600))
    }

    /// A browser adds no token by itself, so a server that asks for one has nothing to check.
    pub fn check(&self, request: &Request, is_grpc: bool) -> Result<(), Refusal> {
        let origin = request.headers().get(ORIGIN);
        // A browser names the host in every request, and its origin in every POST.
        let has_host = request.uri().authority().is_some() || request.headers().contains_key(HOST);
        let is_program = origin.is_none() && (!has_host || (is_grpc && request.method() == Method::POST));
        if self.asks_for_tokens || is_program {
            return Ok(());
        }
        let header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let Some(host) = request.uri().authority().cloned().or_else(header).filter(is_loopback) else {
            let message = "This server asks for no token, so it answers only to localhost or a loopback \
                           address. Use one of those, or run `actonce serve` with tokens.";
            return Err(Refusal::new(Code::PermissionDenied, "FOREIGN_HOST", message));
        };
        let is_own = |origin: &HeaderValue| {
            let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            authority.is_some_and(|(_, authority)| host == authority)
        };
        if origin.is_none_or(|origin| is_own(origin) || self.allowed.contains(origin)) {
            return Ok(());
        }
        let message = "This server asks for no token, so it refuses pages from other origins. Name yours \
                       with --allow-origin.";
        Err(Refusal::new(Code::PermissionDenied, "FOREIGN_ORIGIN", message))
    }
}

/// Any other name may have been pointed at this machine by whoever owns it.
fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
