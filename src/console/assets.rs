//! The files that are embedded in the binary. They hold no data, so they need no token.

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};

const SCRIPT: &str = "text/javascript; charset=utf-8";

const ASSETS: [(&str, &str, &str); 8] = [
    ("/actonce.js", SCRIPT, include_str!("assets/actonce.js")),
    ("/actonce.d.ts", "text/plain; charset=utf-8", include_str!("assets/actonce.d.ts")),
    ("/console.js", SCRIPT, include_str!("assets/console.js")),
    ("/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/remote.js", SCRIPT, include_str!("assets/remote.js")),
    ("/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/pages.css", "text/css; charset=utf-8", include_str!("assets/pages.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> impl Iterator<Item = (&'static str, MethodRouter<S>)> {
    ASSETS.into_iter().map(|(path, content_type, text)| {
        let tag = format!("\"{}\"", URL_SAFE_NO_PAD.encode(&Sha256::digest(text)[..12]));
        let serve = async move |request: HeaderMap| {
            let is_known = request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
            let headers = [
                (header::CONTENT_TYPE, content_type),
                (header::CACHE_CONTROL, "no-cache"),
                (header::ETAG, &tag),
                // A page of another origin can import a module only with this.
                (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            ];
            if is_known { (StatusCode::NOT_MODIFIED, headers, "") } else { (StatusCode::OK, headers, text) }
                .into_response()
        };
        (path, get(serve))
    })
}
