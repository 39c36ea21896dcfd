//! Runs one statement in bounded time, and says of a failure whether it can have committed.

use std::{error::Error, time::Duration};

use bytes::BytesMut;
use deadpool_postgres::{Object, Pool};
use tokio::time::timeout;
use tokio_postgres::{
    Row,
    error::{Severity, SqlState},
    types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked},
};
use uuid::Uuid;

use super::{Postgres, prepared::Prepared};
use crate::{
    engine::{StoreError, StoreResult},
    model::Timestamp,
};

/// A connection that is silent for this long is dropped.
const SILENCE: Duration = Duration::from_secs(8);
/// For statements whose work grows with the fleet.
const LONG_SILENCE: Duration = Duration::from_secs(120);

/// A parameter whose SQL type is known, so that a statement needs no round trip to be prepared.
pub trait Param: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! params {
    ($($rust:ty => $one:ident $many:ident,)+) => {$(
        impl Param for $rust {
            fn sql_type(&self) -> Type { Type::$one }
        }
        impl Param for Option<$rust> {
            fn sql_type(&self) -> Type { Type::$one }
        }
        impl Param for Vec<$rust> {
            fn sql_type(&self) -> Type { Type::$many }
        }
        impl Param for Vec<Option<$rust>> {
            fn sql_type(&self) -> Type { Type::$many }
        }
        impl Param for Option<Vec<$rust>> {
            fn sql_type(&self) -> Type { Type::$many }
        }
    )+};
}

params! {
    &str => TEXT TEXT_ARRAY,
    String => TEXT TEXT_ARRAY,
    &[u8] => BYTEA BYTEA_ARRAY,
    Vec<u8> => BYTEA BYTEA_ARRAY,
    bool => BOOL BOOL_ARRAY,
    i32 => INT4 INT4_ARRAY,
    i64 => INT8 INT8_ARRAY,
    Uuid => UUID UUID_ARRAY,
    Timestamp => TIMESTAMPTZ TIMESTAMPTZ_ARRAY,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// On the write path, changing nothing.
    Follow,
    Write,
    /// A write that may take long.
    BulkWrite,
    Lookup,
    /// A lookup that may take long.
    Scan,
}

impl Postgres {
    pub(super) async fn call(&self, call: Call, sql: &str, params: &[&dyn Param]) -> StoreResult<Vec<Row>> {
        let (pool, patience, prepared) = match call {
            Call::Follow | Call::Write => (&self.writers, SILENCE, Some(&self.prepared)),
            Call::Lookup => (&self.readers, SILENCE, None),
            Call::BulkWrite | Call::Scan => (&self.readers, LONG_SILENCE, None),
        };
        let mut busy = Busy(None);
        let client = busy.0.insert(connect(pool).await?);
        let answer = timeout(patience, query(client, prepared, sql, params)).await;
        let error = match answer {
            Ok(Ok(rows)) => return Ok(busy.done(rows)),
            Ok(Err(error)) => {
                if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) {
                    // If this fails, the next call to wait for the lock tries again.
                    let _ = timeout(SILENCE, client.batch_execute(include_str!("sql/evict.sql"))).await;
                }
                classify(&error)
            }
            Err(_) => StoreError::ReplyLost(format!("no answer in {} seconds", patience.as_secs())),
        };
        match error {
            StoreError::Raced | StoreError::Refused(_) => return Err(busy.done(error)),
            // The others are likely to be as dead, or to lead to the same former primary.
            StoreError::Unavailable(_) | StoreError::ReplyLost(_) => {
                self.writers.retain(|_, _| false);
                self.readers.retain(|_, _| false);
            }
        }
        Err(match (error, call) {
            (StoreError::ReplyLost(cause), Call::Follow | Call::Lookup | Call::Scan) => {
                StoreError::Unavailable(cause)
            }
            (error, _) => error,
        })
    }

    pub(super) async fn call_one(&self, call: Call, sql: &str, params: &[&dyn Param]) -> StoreResult<Row> {
        self.call(call, sql, params)
            .await?
            .pop()
            .ok_or_else(|| StoreError::Unavailable("a row is missing".into()))
    }
}

/// Where transactions default to a stricter isolation, a statement that waited for a lock can fail only
/// because its snapshot is older than the lock. Run again, it has a new one.
async fn query(
    client: &Object,
    prepared: Option<&Prepared>,
    sql: &str,
    params: &[&dyn Param],
) -> Result<Vec<Row>, tokio_postgres::Error> {
    let (values, types): (Vec<&(dyn ToSql + Sync)>, Vec<Type>) =
        params.iter().map(|it| (*it as &(dyn ToSql + Sync), it.sql_type())).unzip();
    let statement = match prepared {
        Some(prepared) => prepared.statement(client, sql, &types).await?,
        None => None,
    };
    loop {
        let answer = match &statement {
            Some(statement) => client.query(statement, &values).await,
            None => {
                client.query_typed(sql, &values.iter().copied().zip(types.clone()).collect::<Vec<_>>()).await
            }
        };
        match answer {
            Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {}
            answer => return answer,
        }
    }
}

/// A connection with a statement on it. Dropped like this, it is closed and not pooled.
struct Busy(Option<Object>);

impl Busy {
    fn done<T>(&mut self, answer: T) -> T {
        self.0 = None;
        answer
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

pub async fn connect(pool: &Pool) -> StoreResult<Object> {
    match timeout(SILENCE, pool.get()).await {
        Ok(connected) => connected.map_err(|error| match error {
            deadpool_postgres::PoolError::Backend(error) => StoreError::Unavailable(describe(&error)),
            other => StoreError::Unavailable(describe(&other)),
        }),
        Err(_) => Err(StoreError::Unavailable("no connection came free in time".into())),
    }
}

/// Only an error that Postgres itself raised in the statement proves that nothing committed.
pub fn classify(error: &tokio_postgres::Error) -> StoreError {
    let Some(raised) = error.as_db_error() else { return StoreError::ReplyLost(describe(error)) };
    // The detail is left out, since it can quote a row, and a row can hold a secret.
    let (cause, class) = (raised.message().to_owned(), &raised.code().code()[..2]);
    match class {
        _ if raised.parsed_severity() != Some(Severity::Error) || class == "08" => {
            StoreError::ReplyLost(cause)
        }
        _ if *raised.code() == SqlState::UNIQUE_VIOLATION => StoreError::Raced,
        "40" => StoreError::Raced,
        "22" | "23" | "54" | "P0" => StoreError::Refused(cause),
        _ => StoreError::Unavailable(cause),
    }
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Postgres counts microseconds from the year 2000.
const YEAR_2000: i64 = 946_684_800_000_000;

impl ToSql for Timestamp {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        (self.0 - YEAR_2000).to_sql(&Type::INT8, out)
    }
    accepts!(TIMESTAMPTZ);
    to_sql_checked!();
}

impl FromSql<'_> for Timestamp {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(i64::from_sql(&Type::INT8, raw)?.saturating_add(YEAR_2000)))
    }
    accepts!(TIMESTAMPTZ);
}
