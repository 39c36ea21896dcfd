//! Where each fleet lives, and whose request this is.

use std::sync::Arc;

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

/// Maps fleets to their databases.
pub trait Directory: Send + Sync + 'static {
    /// Once this has succeeded for a fleet it always does, so no call is refused half way.
    fn home(&self, fleet: &str) -> Result<&Home, Refusal>;

    /// Whether a call of this fleet may begin now.
    fn admit(&self, _fleet: &str) -> Result<(), Refusal> {
        Ok(())
    }
}

impl Directory for Home {
    fn home(&self, _: &str) -> Result<&Home, Refusal> {
        Ok(self)
    }
}

#[derive(Clone)]
pub struct Homes {
    directory: Arc<dyn Directory>,
    /// Who a request without a token is from, on a server that asks for none.
    anonymous: Option<Principal>,
}

impl Homes {
    pub fn new(directory: impl Directory, asks_for_tokens: bool) -> Self {
        Self { directory: Arc::new(directory), anonymous: (!asks_for_tokens).then(Principal::anonymous) }
    }

    pub fn of(&self, fleet: &str) -> Result<&Home, Refusal> {
        self.directory.home(fleet)
    }

    /// The same, unless the fleet's calls are being refused.
    pub fn serving(&self, fleet: &str) -> Result<&Home, Refusal> {
        self.directory.admit(fleet).and_then(|()| self.of(fleet))
    }

    /// The caller's fleet, as far as its limits go.
    pub fn within(&self, caller: &Principal) -> Result<Within, Refusal> {
        Ok(self.of(&caller.fleet)?.engine.within(&caller.fleet, &caller.reach))
    }

    /// The caller, if its fleet can be served. That is asked first, since the wrong database would call a good
    /// token invalid.
    pub async fn admit(&self, token: Option<&str>) -> Result<Principal, Refusal> {
        if token.is_some() || self.anonymous.is_some() {
            self.directory.admit(auth::named_fleet(token))?;
        }
        self.authenticate(token).await
    }

    /// A token that is given counts even where none is needed, so that its fleet and limits can be tried out.
    pub async fn authenticate(&self, token: Option<&str>) -> Result<Principal, Refusal> {
        match token {
            Some(text) => self.of(auth::named_fleet(token))?.tokens.check(text).await,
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
