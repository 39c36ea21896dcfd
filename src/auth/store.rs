//! What tokens need from a database. Expiry goes by the database's clock.

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::{Digest, Grant};
use crate::model::{Actor, Fleet, Hello, Refusal, Timestamp};

/// A named token, without its secret.
#[derive(Clone, Debug)]
pub struct Token {
    pub grant: Grant,
    pub creator: Actor,
    pub create_time: Timestamp,
    pub expire_time: Option<Timestamp>,
}

/// What a live secret stands for.
#[derive(Clone, Debug)]
pub struct Found {
    pub digest: Digest,
    pub id: Uuid,
    pub fleet: Fleet,
    /// The named token's.
    pub grant: Grant,
    /// Its own, if it was minted.
    pub minted: Option<Grant>,
    /// `None` if it never expires.
    pub remaining: Option<Duration>,
}

#[async_trait]
pub trait SecretStore: Send + Sync + 'static {
    /// Those of these secrets that are live.
    async fn find(&self, digests: &[Digest]) -> Result<Vec<Found>, Refusal>;
    /// The same, with only the time that each has left.
    async fn remaining(&self, digests: &[Digest]) -> Result<Vec<(Digest, Option<Duration>)>, Refusal>;
    async fn forget_expired_secrets(&self) -> Result<(), Refusal>;
}

#[async_trait]
pub trait TokenStore: SecretStore {
    /// `None` if the name is taken.
    async fn create_token(
        &self,
        fleet: &Fleet,
        grant: &Grant,
        digest: Digest,
        ttl: Option<Duration>,
        creator: &Actor,
    ) -> Result<Option<Token>, Refusal>;
    /// By name.
    async fn tokens(&self, fleet: &Fleet, after: &str, limit: usize) -> Result<Vec<Token>, Refusal>;
    /// Adds a secret, and ends the others after `overlap`. Without `ttl`, the token keeps its expiry.
    async fn rotate_token(
        &self,
        fleet: &Fleet,
        name: &str,
        digest: Digest,
        overlap: Duration,
        ttl: Option<Duration>,
    ) -> Result<Option<Token>, Refusal>;
    /// Deletes it with its secrets, its minted tokens and its workers' names. False if there was none.
    async fn revoke_token(&self, fleet: &Fleet, name: &str) -> Result<bool, Refusal>;
    /// Gives the expiry, which is no later than the parent's. `None` if the parent has ended or has `most`.
    async fn mint_token(
        &self,
        parent: Digest,
        grant: &Grant,
        digest: Digest,
        ttl: Duration,
        most: usize,
    ) -> Result<Option<Timestamp>, Refusal>;

    /// Makes a worker's ID and its journal's ID this token's, unless either is another live token's.
    async fn claim_worker(&self, fleet: &Fleet, hello: &Hello, token: Uuid) -> Result<bool, Refusal>;
}
