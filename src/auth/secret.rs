//! A token's text, `actonce_FLEET_SECRET`, of which only a digest is stored.

use sha2::{Digest as _, Sha256};

use crate::model::{Code, Fleet, Refusal};

const PREFIX: &str = "actonce_";
const SECRET_DIGITS: usize = 64;
const NAME_CHARACTERS: usize = 63;

/// A secret has 256 random bits, so a fast hash is enough, and comparing digests gives nothing away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub(super) fn of(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }
}

pub(super) fn generate(fleet: &Fleet) -> Result<String, Refusal> {
    let mut random = [0; SECRET_DIGITS / 2];
    getrandom::fill(&mut random).map_err(|error| {
        Refusal::new(Code::Internal, "NO_RANDOMNESS", format!("The system gave no random bytes: {error}."))
    })?;
    Ok(format!("{PREFIX}{fleet}_{}", random.map(|byte| format!("{byte:02x}")).concat()))
}

/// The fleet that this text names, if it has the form of a token. Nothing is checked yet.
pub fn fleet_of(text: &str) -> Option<&str> {
    let (fleet, secret) = text.strip_prefix(PREFIX)?.rsplit_once('_')?;
    (secret.len() == SECRET_DIGITS).then_some(fleet)
}

/// The fleet whose database is to judge a request with this token, or with none.
pub fn named_fleet(token: Option<&str>) -> &str {
    token.and_then(fleet_of).unwrap_or(Fleet::DEFAULT)
}

/// The names of fleets and tokens stand in headers, URLs and metrics as they are.
pub fn check_plain_name(what: &str, name: &str) -> Result<(), Refusal> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
    if is_plain && (1..=NAME_CHARACTERS).contains(&name.len()) {
        return Ok(());
    }
    let message =
        format!("{what} needs 1 to {NAME_CHARACTERS} letters, digits or any of - _ . @. Choose another.");
    Err(Refusal::invalid("MALFORMED_FIELD", message))
}
