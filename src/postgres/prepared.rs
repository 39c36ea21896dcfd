//! Prepares the write path's statements, on connections that are proven to be a session of Postgres itself.
//!
//! Behind a pooler, the next call may reach another session, where the same name could be another statement.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use deadpool_postgres::Object;
use tokio::io::{empty, join};
use tokio_postgres::{Error, NoTls, Statement, types::Type};

#[derive(Default)]
pub struct Prepared {
    /// One connection was not proven direct, so no more are asked.
    has_given_up: AtomicBool,
}

impl Prepared {
    pub async fn statement(
        &self,
        client: &Object,
        sql: &str,
        types: &[Type],
    ) -> Result<Option<Statement>, Error> {
        if client.statement_cache.size() == 0
            && (self.has_given_up.load(Relaxed) || !is_direct(client).await?)
        {
            self.has_given_up.store(true, Relaxed);
            return Ok(None);
        }
        client.prepare_typed_cached(sql, types).await.map(Some)
    }
}

/// Postgres greets a client with its process ID, and a pooler with one of its own making. The driver shows that ID
/// only in a request to cancel, so one is written to memory. Where TLS is required, it declines.
async fn is_direct(client: &Object) -> Result<bool, Error> {
    let mut request = Vec::new();
    if client.cancel_token().cancel_query_raw(join(empty(), &mut request), NoTls).await.is_err() {
        return Ok(false);
    }
    let process: i32 = client.query_typed_one("select pg_backend_pid()", &[]).await?.get(0);
    Ok(request.get(8..12) == Some(&process.to_be_bytes()))
}
