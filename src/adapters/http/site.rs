//! Where one device is, and the requests that go there. No template has a say in the host.

use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use http::{HeaderValue, Request, header};
use minijinja::Value;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::{
    auth::Login,
    rules::{Address, Rules},
};
use crate::adapters::{
    InvalidSetting,
    config::{Body, Place, Profile, Scope},
    net::Endpoint,
};

pub(super) struct Site {
    pub scope: Scope,
    pub endpoint: Endpoint,
    pub login: Option<Login>,
    /// Whether the last probe failed, so that a lasting fault is logged once.
    pub is_failing: AtomicBool,
    authority: String,
    base_path: String,
}

impl Site {
    pub fn new(profile: &Profile, scope: Scope, tls: &TlsConnector) -> Result<Self, InvalidSetting> {
        // The URL may hold a password, so it is never quoted.
        let invalid = |problem: &str| {
            let id = profile.id.as_str();
            InvalidSetting(format!(
                "The URL of the device {id:?} {problem}. Write one like http://HOST:PORT."
            ))
        };
        let url = profile.get("url").ok_or_else(|| invalid("is missing"))?;
        let url = Url::parse(url.as_str().unwrap_or_default())
            .map_err(|error| invalid(&format!("cannot be read: {error}")))?;
        let (port, tls) = match url.scheme() {
            "http" => (80, None),
            "https" => (443, Some(tls.clone())),
            _ => return Err(invalid("starts with neither http:// nor https://")),
        };
        if url.query().or(url.fragment()).is_some() {
            return Err(invalid("goes on after its path"));
        }
        Ok(Self {
            scope,
            endpoint: Endpoint::new(&url, port, tls).ok_or_else(|| invalid("has no host"))?,
            login: Login::of(&url),
            is_failing: false.into(),
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            base_path: url.path().trim_end_matches('/').into(),
        })
    }

    pub fn request(
        &self,
        rules: &Rules,
        (address, body): (&Address, &Body),
        scope: &Value,
        payload: &Bytes,
    ) -> Result<Request<Bytes>, String> {
        let bytes = body.render(scope, payload)?;
        let mut request = Request::builder()
            .method(&address.method)
            .uri(format!("{}{}", self.base_path, address.path.render(scope, Place::Path)?))
            .header(header::HOST, &self.authority)
            .header(header::CONNECTION, "close")
            .header(header::USER_AGENT, concat!("actonce/", env!("CARGO_PKG_VERSION")));
        if address.method != http::Method::GET {
            // Small servers refuse a POST without it, even an empty one.
            request = request.header(header::CONTENT_LENGTH, bytes.len());
        }
        request = match body {
            Body::Json(_) => request.header(header::CONTENT_TYPE, "application/json"),
            Body::Form(_) => request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded"),
            Body::Text(_) | Body::Payload => request,
        };
        let mut request = request.body(bytes).map_err(|error| error.to_string())?;
        for (name, template) in rules.headers.iter().chain(&address.headers) {
            let value = HeaderValue::try_from(template.render(scope, Place::Text)?);
            request.headers_mut().insert(
                name,
                value.map_err(|_| format!("the header {name} cannot hold a control character"))?,
            );
        }
        Ok(request)
    }
}
