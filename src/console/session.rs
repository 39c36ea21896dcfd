//! Who is looking: the login, its cookie, and the guard against requests from other sites.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequestParts, RawQuery, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use serde_json::json;

use super::{
    Console, Entrance, live,
    query::Fields,
    render::{self, Problem},
};
use crate::{
    auth::{Permission, Principal, Role, Share, named_fleet},
    engine::Within,
    model::{Bounds, Code, Patterns, Reach, Refusal},
};

const COOKIE: &str = "actonce_token";
/// Longer than one press can last.
const REMOTE_TOKEN_TTL: Duration = Duration::from_secs(300);

const SAFETY_HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, browsers would leave the origin off our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// One request, by someone who may read. It counts against their token's quota until it is dropped.
pub struct Visit {
    pub(super) console: Console,
    pub who: Principal,
    pub within: Within,
    pub query: Fields,
    _share: Share,
}

impl FromRequestParts<Entrance> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, entrance: &Entrance) -> Result<Self, Response> {
        let admit = async {
            let (console, who) = authenticate(entrance, &request.headers).await?;
            who.may(Permission::Read)?;
            Ok::<_, Refusal>(Self {
                within: console.engine.within(&who.fleet, &who.reach),
                query: Fields::parse(request.uri.query().unwrap_or_default().as_bytes()),
                _share: who.enter()?,
                who,
                console,
            })
        };
        admit.await.map_err(|refusal| match refusal.code {
            _ if live::is_asked_for(&request.headers) => live::refuse(&refusal),
            Code::Unauthenticated if request.method.is_safe() => {
                let here = request.uri.path_and_query().map_or("/", |path| path.as_str());
                let problem = if refusal.reason == "TOKEN_MISSING" { "" } else { &refusal.message };
                (StatusCode::UNAUTHORIZED, login_form(here, problem)).into_response()
            }
            _ => Problem(refusal).into_response(),
        })
    }
}

async fn authenticate(entrance: &Entrance, headers: &HeaderMap) -> Result<(Console, Principal), Refusal> {
    let bearer =
        text(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
    let cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
    let mut ours = cookies
        .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    // Cookies do not go by port, so without a login one can only be another server's.
    match bearer.or(ours.next().filter(|_| entrance.asks_for_tokens)) {
        None if entrance.asks_for_tokens => {
            Err(Refusal::new(Code::Unauthenticated, "TOKEN_MISSING", "Sign in first."))
        }
        token => enter(entrance, token).await,
    }
}

async fn enter(entrance: &Entrance, token: Option<&str>) -> Result<(Console, Principal), Refusal> {
    let console = (entrance.console_of)(named_fleet(token))?;
    let who = match token {
        Some(text) => console.tokens.check(text).await?,
        None => Principal::anonymous(),
    };
    Ok((console, who))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Refuses a change that another site asks for, and adds the headers that every answer has.
pub async fn guard(request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || is_from_here(&request) {
        next.run(request).await
    } else {
        let message = "This request came from another site, so nothing was done. Use the console's own page. \
                       Behind a proxy, pass the Host header on.";
        Problem(Refusal::new(Code::PermissionDenied, "FOREIGN_ORIGIN", message)).into_response()
    };
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Browsers send `Sec-Fetch-Site` only to secure origins, and `Origin` with every POST. A request with
/// neither is from a program, which cannot borrow anyone's cookie.
fn is_from_here(request: &Request) -> bool {
    let headers = request.headers();
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin";
    }
    let host = request.uri().authority().map(|host| host.as_str()).or(text(headers, "host"));
    let origin = text(headers, "origin").and_then(|origin| origin.split_once("://"));
    !headers.contains_key(header::ORIGIN) || origin.is_some_and(|(_, origin)| Some(origin) == host)
}

fn login_form(next: &str, problem: &str) -> Response {
    render::page("login", json!({ "next": next, "problem": problem }))
}

pub(super) async fn login_page(State(entrance): State<Entrance>, RawQuery(query): RawQuery) -> Response {
    if !entrance.asks_for_tokens {
        return Redirect::to("/").into_response();
    }
    login_form(Fields::parse(query.unwrap_or_default().as_bytes()).text("next"), "")
}

pub(super) async fn login(State(entrance): State<Entrance>, headers: HeaderMap, form: Bytes) -> Response {
    let form = Fields::parse(&form);
    let (token, next) = (form.text("token").trim(), local_path(form.text("next")));
    let admit = async {
        let (_, who) = enter(&entrance, Some(token)).await?;
        if who.is_minted() {
            let message = "That token was minted for a page. Sign in with one from `actonce token create`.";
            return Err(Refusal::new(Code::PermissionDenied, "CANNOT_MINT", message));
        }
        who.may(Permission::Read)
    };
    match admit.await {
        Ok(()) => (cookie(token, &headers), Redirect::to(next)).into_response(),
        Err(refusal) => (render::status(&refusal), login_form(next, &refusal.message)).into_response(),
    }
}

pub async fn logout(headers: HeaderMap) -> Response {
    (cookie("; Max-Age=0", &headers), Redirect::to("/login")).into_response()
}

/// It lasts until the browser closes. `Lax` lets a link in an alert open its page.
fn cookie(value: &str, request: &HeaderMap) -> [(header::HeaderName, String); 1] {
    let is_secure = text(request, "origin").is_some_and(|origin| origin.starts_with("https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    [(header::SET_COOKIE, format!("{COOKIE}={value}; Path=/; HttpOnly; SameSite=Lax{secure}"))]
}

/// A login leads only to one of the console's own pages.
fn local_path(next: &str) -> &str {
    let path = next.split('?').next().unwrap_or_default();
    if super::paths().contains(&path) && next.bytes().all(|byte| byte.is_ascii_graphic()) {
        next
    } else {
        "/"
    }
}

/// Scripts never see the login's token. A remote control gets a brief one, for its device alone.
pub async fn remote_token(visit: Visit) -> Result<String, Problem> {
    visit.who.may(Permission::Send)?;
    if !visit.console.asks_for_tokens {
        return Ok(String::new());
    }
    let device = visit.within.device(&visit.query.text("device").parse()?).await?.id;
    // A name with a `*` is no pattern, so such a device gets the login's own reach.
    let names = if device.contains('*') { Vec::new() } else { vec![device.to_string()] };
    let reach = Reach::new(Bounds { devices: Patterns::parse("device", names)?, ..Bounds::default() })?;
    Ok(visit.console.tokens.mint(&visit.who, "", Role::Caller, &reach, Some(REMOTE_TOKEN_TTL)).await?.text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_never_leads_to_another_site() {
        assert_eq!(local_path("/command?id=a%2Fb"), "/command?id=a%2Fb");
        for next in ["", "//example.test", "/\\example.test", "https://example.test/", "/?a\r\nb: c"] {
            assert_eq!(local_path(next), "/", "{next}");
        }
    }
}
