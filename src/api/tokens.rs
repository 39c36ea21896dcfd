//! `TokenService`.

use std::time::Duration;

use strum::VariantArray;
use tonic::{Request, Response};

use super::{Homes, Reply, open};
use crate::{
    auth::{Grant, Issued, Permission, Principal, Quota, Role, Token, Tokens},
    model::{Actor, Bounds, Code, Patterns, Reach, Refusal, limits},
    wire::{
        pb::{self, token_service_server::TokenService},
        service::request::{self, missing},
        time::duration_field,
    },
};

/// With limits of 2,000 long names each, a page still fits in a reply.
const TOKENS_PER_PAGE: usize = 10;

/// The service, on whatever keeps a caller's tokens. `actonce token` also calls it with no server between.
#[derive(Clone)]
pub struct TokenApi<T>(pub T);

pub trait Keeps: Send + Sync + 'static {
    fn tokens_of(&self, caller: &Principal) -> Result<&Tokens, Refusal>;
}

impl Keeps for Homes {
    fn tokens_of(&self, caller: &Principal) -> Result<&Tokens, Refusal> {
        Ok(&self.of(&caller.fleet)?.tokens)
    }
}

impl Keeps for Tokens {
    fn tokens_of(&self, _: &Principal) -> Result<&Self, Refusal> {
        Ok(self)
    }
}

#[tonic::async_trait]
impl<T: Keeps> TokenService for TokenApi<T> {
    async fn create_token(&self, request: Request<pb::CreateTokenRequest>) -> Reply<pb::CreateTokenResponse> {
        let (caller, request) = open(request, Permission::Administer)?;
        check_fleet(&caller, &request.fleet)?;
        let or = |given, default| if given == 0 { default } else { given };
        let grant = Grant {
            actor: Actor::trusted(&request.name),
            role: role(request.role)?.ok_or_else(|| missing("role"))?,
            reach: reach(request.limits)?,
            quota: Quota {
                rate: or(request.rate, Quota::DEFAULT.rate),
                concurrency: or(request.concurrency, Quota::DEFAULT.concurrency),
            },
        };
        let Issued { text, token } =
            self.0.tokens_of(&caller)?.create(&caller, grant, ttl(request.ttl)?).await?;
        Ok(Response::new(pb::CreateTokenResponse { secret: text, token: Some(to_wire(&caller, token)) }))
    }

    async fn list_tokens(&self, request: Request<pb::ListTokensRequest>) -> Reply<pb::ListTokensResponse> {
        let (caller, request) = open(request, Permission::Administer)?;
        check_fleet(&caller, &request.fleet)?;
        let after: Option<Actor> =
            request::optional(&request.page_token).map_err(|_| request::malformed_page_token())?;
        let found =
            self.0.tokens_of(&caller)?.list(&caller, &after.unwrap_or_default(), TOKENS_PER_PAGE + 1).await?;
        let mut rest = found.into_iter().map(|token| to_wire(&caller, token));
        let tokens: Vec<_> = rest.by_ref().take(TOKENS_PER_PAGE).collect();
        let next_page_token =
            rest.next().and(tokens.last()).map(|last| last.name.clone()).unwrap_or_default();
        Ok(Response::new(pb::ListTokensResponse { tokens, next_page_token }))
    }

    async fn rotate_token(&self, request: Request<pb::RotateTokenRequest>) -> Reply<pb::RotateTokenResponse> {
        let (caller, request) = open(request, Permission::Administer)?;
        check_fleet(&caller, &request.fleet)?;
        let overlap = duration_field("overlap", request.overlap, limits::DURATION)?.unwrap_or_default();
        let Issued { text, token } = self
            .0
            .tokens_of(&caller)?
            .rotate(&caller, &name(&request.name)?, overlap, ttl(request.ttl)?)
            .await?;
        Ok(Response::new(pb::RotateTokenResponse { secret: text, token: Some(to_wire(&caller, token)) }))
    }

    async fn revoke_token(&self, request: Request<pb::RevokeTokenRequest>) -> Reply<pb::RevokeTokenResponse> {
        let (caller, request) = open(request, Permission::Administer)?;
        check_fleet(&caller, &request.fleet)?;
        self.0.tokens_of(&caller)?.revoke(&caller, &name(&request.name)?).await?;
        Ok(Response::new(pb::RevokeTokenResponse {}))
    }

    async fn mint_token(&self, request: Request<pb::MintTokenRequest>) -> Reply<pb::MintTokenResponse> {
        let (caller, request) = open(request, Permission::Mint)?;
        let usual = if caller.role == Role::Viewer { Role::Viewer } else { Role::Caller };
        let (role, reach) = (role(request.role)?.unwrap_or(usual), reach(request.limits)?);
        let minted = self
            .0
            .tokens_of(&caller)?
            .mint(&caller, &request.subject, role, &reach, ttl(request.ttl)?)
            .await?;
        Ok(Response::new(pb::MintTokenResponse {
            secret: minted.text,
            expire_time: Some(minted.expire_time.into()),
        }))
    }
}

fn check_fleet(caller: &Principal, named: &str) -> Result<(), Refusal> {
    if named.is_empty() || named == caller.fleet.as_str() {
        return Ok(());
    }
    let message = format!(
        "This caller belongs to the fleet {}. For another, use that fleet's admin token, or `actonce token \
         --database-url`.",
        caller.fleet
    );
    Err(Refusal::new(Code::PermissionDenied, "OTHER_FLEET", message))
}

fn name(text: &str) -> Result<Actor, Refusal> {
    crate::model::check_name("name", text).map(|()| Actor::trusted(text))
}

fn ttl(wire: Option<prost_types::Duration>) -> Result<Option<Duration>, Refusal> {
    match duration_field("ttl", wire, limits::DURATION)? {
        Some(Duration::ZERO) => {
            Err(Refusal::invalid("DURATION_OUT_OF_RANGE", "With a ttl of 0 it would never work. Raise it."))
        }
        ttl => Ok(ttl),
    }
}

impl From<Role> for pb::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Viewer => Self::Viewer,
            Role::Caller => Self::Caller,
            Role::Worker => Self::Worker,
            Role::Operator => Self::Operator,
            Role::Admin => Self::Admin,
        }
    }
}

fn role(wire: i32) -> Result<Option<Role>, Refusal> {
    match Role::VARIANTS.iter().find(|role| i32::from(pb::Role::from(**role)) == wire) {
        None if wire != 0 => {
            Err(Refusal::invalid("MALFORMED_FIELD", "role has an unknown value. Correct it."))
        }
        known => Ok(known.copied()),
    }
}

fn reach(wire: Option<pb::TokenLimits>) -> Result<Reach, Refusal> {
    let pb::TokenLimits { device_ids, labels, types } = wire.unwrap_or_default();
    let (devices, types) = (Patterns::parse("device_ids", device_ids)?, Patterns::parse("types", types)?);
    Reach::new(Bounds { devices, labels, types })
}

fn to_wire(caller: &Principal, token: Token) -> pb::Token {
    let Grant { actor, role, reach, quota } = token.grant;
    pb::Token {
        name: actor.to_string(),
        fleet: caller.fleet.to_string(),
        role: pb::Role::from(role).into(),
        limits: reach.bounds().map(|bounds| pb::TokenLimits {
            device_ids: bounds.devices.iter().map(Into::into).collect(),
            labels: bounds.labels.clone(),
            types: bounds.types.iter().map(Into::into).collect(),
        }),
        rate: quota.rate,
        concurrency: quota.concurrency,
        create_time: Some(token.create_time.into()),
        expire_time: token.expire_time.map(Into::into),
        creator: token.creator.to_string(),
    }
}
