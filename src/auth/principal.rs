//! Who is calling.

use std::{ops::Deref, sync::Arc, time::Duration};

use tokio::{
    sync::{SemaphorePermit, watch},
    time::{Instant, timeout_at},
};
use uuid::Uuid;

use super::{
    Digest, Found, Grant, Permission, Quota, Role, Share,
    budget::{Budget, Cost},
    invalid_token,
};
use crate::model::{Actor, Code, Fleet, Reach, Refusal, Submission};

/// Two readings of one expiry differ by the time that their answers took.
const JITTER: Duration = Duration::from_millis(250);

/// A checked token. Clones share it.
#[derive(Clone)]
pub struct Principal(Arc<Identity>);

pub struct Identity {
    pub fleet: Fleet,
    pub actor: Actor,
    pub role: Role,
    pub reach: Reach,
    /// `None` for a caller that needs no token.
    pub(super) token: Option<Credential>,
}

pub(super) struct Credential {
    /// For a minted token, the minting token's.
    pub id: Uuid,
    pub digest: Digest,
    pub is_minted: bool,
    budget: Arc<Budget>,
    /// When it expires, or was found to be revoked.
    end: watch::Sender<Option<Instant>>,
}

impl Deref for Principal {
    type Target = Identity;
    fn deref(&self) -> &Identity {
        &self.0
    }
}

impl Principal {
    /// Whoever reaches a server that asks for no token.
    pub fn anonymous() -> Self {
        Self::owner(Fleet::trusted(Fleet::DEFAULT), Actor::trusted("anonymous"))
    }

    /// Someone who may do anything without a token, such as the holder of the database's password.
    pub fn owner(fleet: Fleet, actor: Actor) -> Self {
        Self(Arc::new(Identity { fleet, actor, role: Role::Admin, reach: Reach::default(), token: None }))
    }

    /// `budget` is the named token's, which its secrets and its minted tokens share.
    pub(super) fn new(found: Found, budget: Arc<Budget>) -> Self {
        let is_minted = found.minted.is_some();
        let budget = if is_minted { Budget::new(Quota::MINTED, Some(budget)) } else { budget };
        let Grant { actor, role, reach, .. } = found.minted.unwrap_or(found.grant);
        let end = watch::Sender::new(found.remaining.map(|remaining| Instant::now() + remaining));
        let token = Some(Credential { id: found.id, digest: found.digest, is_minted, budget, end });
        Self(Arc::new(Identity { fleet: found.fleet, actor, role, reach, token }))
    }

    /// Whether its role allows this. What it may do it to is up to its `reach`.
    pub fn may(&self, permission: Permission) -> Result<(), Refusal> {
        if self.role.allows(permission) {
            return Ok(());
        }
        let message = format!(
            "The token {} has the role {}, which may not {permission}. Use a token with another role.",
            self.actor, self.role
        );
        Err(Refusal::new(Code::PermissionDenied, "ROLE_FORBIDS", message))
    }

    /// For what cannot be cut down to a token's limits, such as the fleet's counts.
    pub fn may_in_whole_fleet(&self, permission: Permission) -> Result<(), Refusal> {
        self.may(permission)?;
        if self.reach.is_limited() {
            return Err(crate::model::outside_limits("What concerns the whole fleet"));
        }
        Ok(())
    }

    pub fn is_minted(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.is_minted)
    }

    /// Counts one call against its quota. Hold the share for as long as the call or stream is open.
    pub fn enter(&self) -> Result<Share, Refusal> {
        self.take(Cost { requests: 1, calls: 1, room: 0 })
    }

    /// Counts an open call's commands. Hold the share until the engine has answered.
    pub fn carry(&self, submissions: &[Submission]) -> Result<Share, Refusal> {
        self.carry_weights(submissions.iter().map(|submission| submission.spec.body_bytes()))
    }

    /// The same for any inputs to the engine, by their bytes.
    pub fn carry_weights(&self, bytes: impl ExactSizeIterator<Item = usize>) -> Result<Share, Refusal> {
        let requests = bytes.len().saturating_sub(1) as u32;
        self.take(Cost { requests, calls: 0, room: bytes.map(|bytes| 1 + bytes / 1024).sum() })
    }

    /// Hold the turn during a query that may be slow. Its quota of open calls bounds those that wait.
    pub async fn turn_to_list(&self) -> Option<SemaphorePermit<'_>> {
        self.token.as_ref()?.budget.turn_to_list().await
    }

    fn take(&self, cost: Cost) -> Result<Share, Refusal> {
        self.token.as_ref().map_or_else(|| Ok(Share::default()), |token| token.budget.take(cost))
    }

    /// Waits until the token has expired or is revoked, and gives the error to end its stream with.
    pub async fn ended(&self) -> Refusal {
        let Some(token) = &self.token else { return std::future::pending().await };
        let mut end = token.end.subscribe();
        while !self.has_ended() {
            let known = *end.borrow_and_update();
            match known {
                Some(time) => drop(timeout_at(time, end.changed()).await),
                None => drop(end.changed().await),
            }
        }
        invalid_token()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.token.as_ref().and_then(|token| *token.end.borrow()).is_some_and(|end| end <= Instant::now())
    }

    pub(super) fn end_in(&self, remaining: Option<Duration>) {
        let Some(token) = &self.token else { return };
        let new = remaining.map(|remaining| Instant::now() + remaining);
        token.end.send_if_modified(|end| {
            let is_same = match (*end, new) {
                (Some(old), Some(new)) => old.max(new) - old.min(new) < JITTER,
                (old, new) => old == new,
            };
            *end = new;
            !is_same
        });
    }

    /// Whether anything but the cache has it, as an open stream does.
    pub(super) fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}
