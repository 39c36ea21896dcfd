//! Basic and SHA-256 digest authentication.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, Request, header};
use sha2::{Digest, Sha256};
use url::Url;
use uuid::Uuid;

use super::rules::Auth;
use crate::adapters::net::credentials;

pub(super) struct Login {
    username: String,
    password: String,
    /// It comes from a read, so that a command is never sent just to be challenged.
    challenge: Mutex<Option<Challenge>>,
}

struct Challenge {
    realm: String,
    nonce: String,
    opaque: Option<String>,
    uses: u32,
}

impl Login {
    pub fn of(url: &Url) -> Option<Self> {
        let (username, password) = credentials(url);
        Some(Self {
            username: username?,
            password: password.unwrap_or_default(),
            challenge: Mutex::default(),
        })
    }

    /// Whether these headers of a 401 hold a challenge that we can meet.
    pub fn take_challenge(&self, headers: &HeaderMap) -> bool {
        let found = headers
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .find_map(|it| Challenge::parse(it.to_str().ok()?));
        let mut challenge = self.challenge.lock().unwrap_or_else(PoisonError::into_inner);
        *challenge = found;
        challenge.is_some()
    }

    pub fn sign<B>(&self, auth: Auth, request: &mut Request<B>) {
        let value = match auth {
            Auth::Basic => Some(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password))
            )),
            Auth::Digest => self.digest(
                request.method().as_str(),
                &request.uri().to_string(),
                &Uuid::new_v4().simple().to_string(),
            ),
        };
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
    }

    fn digest(&self, method: &str, uri: &str, cnonce: &str) -> Option<String> {
        let mut challenge = self.challenge.lock().unwrap_or_else(PoisonError::into_inner);
        let Challenge { realm, nonce, opaque, uses } = challenge.as_mut()?;
        *uses = uses.wrapping_add(1);
        let (Self { username, password, .. }, count) = (self, format!("{uses:08x}"));
        let (secret, target) = (hash(&[username, realm, password]), hash(&[method, uri]));
        let response = hash(&[&secret, nonce, &count, cnonce, "auth", &target]);
        let opaque = opaque.as_ref().map(|opaque| format!(", opaque={opaque:?}")).unwrap_or_default();
        Some(format!(
            "Digest username={username:?}, realm={realm:?}, nonce={nonce:?}, uri={uri:?}, algorithm=SHA-256, \
             qop=auth, nc={count}, cnonce={cnonce:?}, response={response:?}{opaque}"
        ))
    }
}

impl Challenge {
    fn parse(header: &str) -> Option<Self> {
        let (mut fields, mut rest) = (HashMap::new(), header.strip_prefix("Digest ")?);
        while let Some((key, after)) = rest.split_once('=') {
            let (value, after) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            fields.insert(key.trim_matches([',', ' ']), value.to_owned());
            rest = after;
        }
        fields.get("algorithm").filter(|it| it.eq_ignore_ascii_case("SHA-256"))?;
        Some(Self {
            realm: fields.remove("realm")?,
            nonce: fields.remove("nonce")?,
            opaque: fields.remove("opaque"),
            uses: 0,
        })
    }
}

fn hash(parts: &[&str]) -> String {
    Sha256::digest(parts.join(":")).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_that_of_the_example_in_rfc_7616() {
        let login = Login::of(&Url::parse("http://Mufasa:Circle%20of%20Life@example.org").unwrap()).unwrap();
        let challenge = r#"Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm=SHA-256, nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v""#;
        assert!(
            login.take_challenge(&HeaderMap::from_iter([(
                header::WWW_AUTHENTICATE,
                challenge.parse().unwrap()
            )]))
        );
        let digest =
            login.digest("GET", "/dir/index.html", "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ").unwrap();
        assert!(
            digest.contains("753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"),
            "{digest}"
        );
    }
}
