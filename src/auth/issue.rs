//! Creating, listing, rotating, revoking and minting tokens.

use std::time::Duration;

use strum::VariantArray;

use super::{
    Digest, Grant, Permission, Principal, Quota, Role, Token, Tokens,
    secret::{self, check_plain_name},
};
use crate::model::{Actor, Code, Reach, Refusal, Timestamp, outside_limits};

const MINTED_TTL: Duration = Duration::from_secs(15 * 60);
const LONGEST_MINTED_TTL: Duration = Duration::from_secs(24 * 3600);
/// The live tokens that one secret may have minted.
const MINTED: usize = 10_000;
/// These stand in the audit log already.
const RESERVED_NAMES: [&str; 3] = ["server", "anonymous", "database"];

/// The text is given this once.
pub struct Issued {
    pub text: String,
    pub token: Token,
}

pub struct Minted {
    pub text: String,
    pub expire_time: Timestamp,
}

impl Tokens {
    pub async fn create(
        &self,
        by: &Principal,
        grant: Grant,
        ttl: Option<Duration>,
    ) -> Result<Issued, Refusal> {
        by.may(Permission::Administer)?;
        let name = &grant.actor;
        check_plain_name("A fleet's name", &by.fleet)?;
        check_plain_name("A token's name", name)?;
        if RESERVED_NAMES.contains(&name.as_str()) {
            let message = format!("The name {name} has its own meaning in the audit log. Choose another.");
            return Err(Refusal::invalid("RESERVED_NAME", message));
        }
        if grant.role == Role::Admin && grant.reach.is_limited() {
            let message = "An admin could make itself a token with no limits. Use the role operator.";
            return Err(Refusal::invalid("LIMITED_ADMIN", message));
        }
        let text = secret::generate(&by.fleet)?;
        let created = self.store.create_token(&by.fleet, &grant, Digest::of(&text), ttl, &by.actor).await?;
        let token = created.ok_or_else(|| {
            let message =
                format!("There is a token named {name}. Rotate it for a new secret, or choose another name.");
            Refusal::new(Code::AlreadyExists, "TOKEN_EXISTS", message)
        })?;
        tracing::info!(fleet = %by.fleet, token = %name, role = %grant.role, by = %by.actor, "A token was created");
        Ok(Issued { text, token })
    }

    pub async fn list(&self, by: &Principal, after: &str, limit: usize) -> Result<Vec<Token>, Refusal> {
        by.may(Permission::Administer)?;
        self.store.tokens(&by.fleet, after, limit).await
    }

    /// The old secret, and what it minted, work on for `overlap`.
    pub async fn rotate(
        &self,
        by: &Principal,
        name: &Actor,
        overlap: Duration,
        ttl: Option<Duration>,
    ) -> Result<Issued, Refusal> {
        by.may(Permission::Administer)?;
        let text = secret::generate(&by.fleet)?;
        let rotated = self.store.rotate_token(&by.fleet, name, Digest::of(&text), overlap, ttl).await?;
        let token = rotated.ok_or_else(|| unknown_token(by, name, " An expired one needs a new ttl."))?;
        tracing::info!(fleet = %by.fleet, token = %name, by = %by.actor, "A token was rotated");
        self.refresh().await;
        Ok(Issued { text, token })
    }

    /// A mistyped name is an error, since the token that was meant still works.
    pub async fn revoke(&self, by: &Principal, name: &Actor) -> Result<(), Refusal> {
        by.may(Permission::Administer)?;
        if !self.store.revoke_token(&by.fleet, name).await? {
            return Err(unknown_token(by, name, ""));
        }
        tracing::info!(fleet = %by.fleet, token = %name, by = %by.actor, "A token was revoked");
        self.refresh().await;
        Ok(())
    }

    /// A short-lived token that can do no more than `by`. Its actor is `by`'s name, a slash and `subject`.
    pub async fn mint(
        &self,
        by: &Principal,
        subject: &str,
        role: Role,
        reach: &Reach,
        ttl: Option<Duration>,
    ) -> Result<Minted, Refusal> {
        by.may(Permission::Mint)?;
        let parent = by.token.as_ref().filter(|token| !token.is_minted).ok_or_else(|| {
            let message = "Only a token from `actonce token create` can mint. Send one with this request.";
            Refusal::new(Code::PermissionDenied, "CANNOT_MINT", message)
        })?;
        if matches!(role, Role::Worker | Role::Admin) {
            let message = "A minted token is a caller, a viewer or an operator. Choose one of these.";
            return Err(Refusal::invalid("MALFORMED_FIELD", message));
        }
        Permission::VARIANTS.iter().filter(|each| role.allows(**each)).try_for_each(|each| by.may(*each))?;
        let reach =
            by.reach.narrowed(reach).ok_or_else(|| outside_limits("Some of the new token's reach"))?;
        let ttl = ttl.unwrap_or(MINTED_TTL);
        if ttl > LONGEST_MINTED_TTL {
            let message = "A minted token lives for at most 24 hours. Shorten its ttl.";
            return Err(Refusal::invalid("DURATION_OUT_OF_RANGE", message));
        }
        let actor = if subject.is_empty() {
            by.actor.clone()
        } else {
            check_plain_name("A subject", subject)?;
            Actor::trusted(&format!("{}/{subject}", by.actor))
        };

        let (text, grant) =
            (secret::generate(&by.fleet)?, Grant { actor, role, reach, quota: Quota::MINTED });
        if let Some(expire_time) =
            self.store.mint_token(parent.digest, &grant, Digest::of(&text), ttl, MINTED).await?
        {
            return Ok(Minted { text, expire_time });
        }
        if self.store.remaining(&[parent.digest]).await?.is_empty() {
            return Err(super::invalid_token());
        }
        let message = format!(
            "This token has {MINTED} live minted tokens, the limit. Reuse them, or use a shorter ttl."
        );
        Err(Refusal::new(Code::ResourceExhausted, "TOO_MANY_MINTED", message))
    }
}

fn unknown_token(by: &Principal, name: &Actor, advice: &str) -> Refusal {
    let message = format!(
        "The fleet {} has no live token named {name}, so nothing changed. See `actonce token list`.{advice}",
        by.fleet
    );
    Refusal::new(Code::NotFound, "UNKNOWN_TOKEN", message)
}
