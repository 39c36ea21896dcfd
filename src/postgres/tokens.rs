//! The token stores, call by call.

use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{
    Postgres,
    call::{Call, Param},
    record,
};
use crate::{
    auth::{Digest, Found, Grant, SecretStore, Token, TokenStore},
    model::{Actor, Fleet, Hello, Refusal, Timestamp, json},
};

fn micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}

fn bytes(digests: &[Digest]) -> Vec<&[u8]> {
    digests.iter().map(|digest| &digest.0[..]).collect()
}

fn lifetime(row: &Row) -> (Digest, Option<Duration>) {
    let digest = Digest(row.get::<_, &[u8]>("digest").try_into().unwrap_or_default());
    let remaining = row.get::<_, Option<i64>>("remaining_micros");
    (digest, remaining.map(|micros| Duration::from_micros(micros.unsigned_abs())))
}

fn token(row: &Row) -> Result<Token, Refusal> {
    Ok(Token {
        grant: record::parse(row.get("terms"))?,
        creator: Actor::trusted(row.get("creator")),
        create_time: row.get("create_time"),
        expire_time: row.get("expire_time"),
    })
}

#[async_trait]
impl SecretStore for Postgres {
    // Checks go by the write path's connections, so that slow readers cannot put off a revocation.
    async fn find(&self, digests: &[Digest]) -> Result<Vec<Found>, Refusal> {
        let sql = "select digest, remaining_micros, token_id, fleet, t.terms, s.terms as minted \
                   from actonce.live_secrets s join actonce.tokens t using (token_id) where digest = any($1)";
        let found = |row: &Row| {
            let (digest, remaining) = lifetime(row);
            Ok(Found {
                digest,
                remaining,
                id: row.get("token_id"),
                fleet: Fleet::trusted(row.get("fleet")),
                grant: record::parse(row.get("terms"))?,
                minted: row.get::<_, Option<&str>>("minted").map(record::parse).transpose()?,
            })
        };
        self.call(Call::Follow, sql, &[&bytes(digests)]).await?.iter().map(found).collect()
    }

    async fn remaining(&self, digests: &[Digest]) -> Result<Vec<(Digest, Option<Duration>)>, Refusal> {
        let sql = "select digest, remaining_micros from actonce.live_secrets where digest = any($1)";
        Ok(self.call(Call::Follow, sql, &[&bytes(digests)]).await?.iter().map(lifetime).collect())
    }

    async fn forget_expired_secrets(&self) -> Result<(), Refusal> {
        let sql = "delete from actonce.token_secrets where digest = any(array(select digest from \
                   actonce.token_secrets where expire_time <= now() limit 50000 for update skip locked))";
        Ok(self.call(Call::Write, sql, &[]).await.map(drop)?)
    }
}

#[async_trait]
impl TokenStore for Postgres {
    async fn create_token(
        &self,
        fleet: &Fleet,
        grant: &Grant,
        digest: Digest,
        ttl: Option<Duration>,
        creator: &Actor,
    ) -> Result<Option<Token>, Refusal> {
        let (name, terms) = (grant.actor.as_str(), json::to_text(grant));
        let params: [&dyn Param; 6] =
            [&fleet.as_str(), &name, &terms, &creator.as_str(), &ttl.map(micros), &&digest.0[..]];
        let rows = self.call(Call::BulkWrite, include_str!("sql/create_token.sql"), &params).await?;
        rows.first().map(token).transpose()
    }

    async fn tokens(&self, fleet: &Fleet, after: &str, limit: usize) -> Result<Vec<Token>, Refusal> {
        let sql = "select * from actonce.tokens where fleet = $1 and name > $2 order by name limit $3";
        let rows = self.call(Call::Lookup, sql, &[&fleet.as_str(), &after, &(limit as i64)]).await?;
        rows.iter().map(token).collect()
    }

    async fn rotate_token(
        &self,
        fleet: &Fleet,
        name: &str,
        digest: Digest,
        overlap: Duration,
        ttl: Option<Duration>,
    ) -> Result<Option<Token>, Refusal> {
        let sql = "select * from actonce.rotate_token($1, $2, $3, $4, $5)";
        let params: [&dyn Param; 5] =
            [&fleet.as_str(), &name, &&digest.0[..], &micros(overlap), &ttl.map(micros)];
        self.call(Call::BulkWrite, sql, &params).await?.first().map(token).transpose()
    }

    async fn revoke_token(&self, fleet: &Fleet, name: &str) -> Result<bool, Refusal> {
        let sql = "delete from actonce.tokens where fleet = $1 and name = $2 returning name";
        Ok(!self.call(Call::BulkWrite, sql, &[&fleet.as_str(), &name]).await?.is_empty())
    }

    async fn mint_token(
        &self,
        parent: Digest,
        grant: &Grant,
        digest: Digest,
        ttl: Duration,
        most: usize,
    ) -> Result<Option<Timestamp>, Refusal> {
        let params: [&dyn Param; 5] =
            [&&parent.0[..], &&digest.0[..], &json::to_text(grant), &micros(ttl), &(most as i64)];
        let rows = self.call(Call::BulkWrite, include_str!("sql/mint_token.sql"), &params).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    async fn claim_worker(&self, fleet: &Fleet, hello: &Hello, token: Uuid) -> Result<bool, Refusal> {
        let params: [&dyn Param; 4] =
            [&fleet.as_str(), &hello.worker.as_str(), &hello.journal.as_str(), &token];
        Ok(self.call_one(Call::Lookup, "select actonce.claim_worker($1, $2, $3, $4)", &params).await?.get(0))
    }
}
