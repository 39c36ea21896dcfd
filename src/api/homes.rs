//! Where each fleet lives, and whose request this is.

use http::{HeaderMap, header::AUTHORIZATION};

use crate::{
    auth::{self, Principal, Tokens},
    automation::Automation,
    engine::{Engine, Within},
    model::{Code, Refusal},
};

/// One database's engine and tokens.
#[derive(Clone)]
pub struct Home {
    pub engine: Engine,
    pub automation: Automation,
    pub tokens: Tokens,
}

#[derive(Clone)]
pub struct Homes {
    home: Home,
    /// Who a request without a token is from, on a server that asks for none.
    anonymous: Option<Principal>,
}

impl Homes {
    pub fn new(home: Home, asks_for_tokens: bool) -> Self {
        Self { home, anonymous: (!asks_for_tokens).then(Principal::anonymous) }
    }

    /// The one place that maps a fleet to its database.
    pub fn of(&self, _fleet: &str) -> &Home {
        &self.home
    }

    /// The caller's fleet, as far as its limits go.
    pub fn within(&self, caller: &Principal) -> Within {
        self.of(&caller.fleet).engine.within(&caller.fleet, &caller.reach)
    }

    /// A token that is given counts even where none is needed, so that its fleet and limits can be tried out.
    pub async fn authenticate(&self, token: Option<&str>) -> Result<Principal, Refusal> {
        match token {
            Some(text) => self.of(auth::fleet_of(text).unwrap_or_default()).tokens.check(text).await,
            None => self.anonymous.clone().ok_or_else(|| {
                let message = "This server needs a token. Pass --token, set ACTONCE_TOKEN, or send the header \
                               `authorization: Bearer TOKEN`. `actonce token create` makes one.";
                Refusal::new(Code::Unauthenticated, "TOKEN_MISSING", message)
            }),
        }
    }
}

/// The token in `authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
