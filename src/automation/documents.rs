//! Reads and writes typed documents.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;

use super::{Automation, Bookmark, Document, Found, Kind, Listed, Query};
use crate::{
    engine::{StoreError, StoreResult},
    model::{Fleet, Policy, Refusal, SideEffect, Timestamp, json, limits},
};

/// A change is decided anew this often when others keep getting in first.
const TRIES: usize = 50;
const HOUSEKEEPING: Duration = Duration::from_secs(60);

pub trait Stored: Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;

    fn key(&self) -> String;

    fn parent(&self) -> &str {
        ""
    }

    fn time(&self) -> Option<Timestamp> {
        None
    }

    fn due(&self) -> Option<Timestamp> {
        None
    }

    /// It replaces whatever is stored, so it goes in a write that another document guards.
    fn unguarded(&self) -> Document {
        Document {
            kind: Self::KIND,
            key: self.key(),
            parent: self.parent().to_owned(),
            version: None,
            time: self.time(),
            due: self.due(),
            driver: None,
            body: json::to_text(self),
        }
    }
}

/// A value, and the version that it was read at.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub version: i64,
    pub value: T,
}

impl<T: Stored> Versioned<T> {
    pub fn new(value: T) -> Self {
        Self { version: 0, value }
    }

    pub fn read(found: &Found) -> StoreResult<Self> {
        // Serde's own words can quote a value, which may be secret.
        let unreadable =
            |_| StoreError::Unavailable(format!("the stored {} {} cannot be read", T::KIND, found.key));
        Ok(Self { version: found.version, value: serde_json::from_str(&found.body).map_err(unreadable)? })
    }

    /// Its next version. If that is not stored, this copy is of no more use.
    pub fn revise(&mut self) -> Document {
        self.version += 1;
        Document { version: Some(self.version - 1), ..self.value.unguarded() }
    }
}

/// False if another writer got there first.
pub fn won(written: StoreResult<()>) -> Result<bool, Refusal> {
    match written {
        Err(StoreError::Raced) => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// Repeats a round of reading, deciding and writing until one gives an answer.
pub async fn until_won<T, Round>(round: impl Fn() -> Round) -> Result<T, Refusal>
where
    Round: Future<Output = Result<Option<T>, Refusal>>,
{
    for _ in 0..TRIES {
        if let Some(answer) = round().await? {
            return Ok(answer);
        }
    }
    Err(StoreError::Raced.into())
}

impl Automation {
    pub(super) async fn find<T: Stored>(
        &self,
        fleet: &Fleet,
        query: Query<'_>,
    ) -> StoreResult<Vec<Versioned<T>>> {
        if matches!(query, Query::Keys([])) {
            return Ok(Vec::new());
        }
        self.inner.store.find(fleet, T::KIND, query).await?.iter().map(Versioned::read).collect()
    }

    pub(super) async fn load<T: Stored>(
        &self,
        fleet: &Fleet,
        key: &str,
    ) -> StoreResult<Option<Versioned<T>>> {
        Ok(self.find(fleet, Query::Keys(&[key.to_owned()])).await?.pop())
    }

    /// As many as fit in a reply.
    pub(super) async fn newest<T: Stored>(
        &self,
        fleet: &Fleet,
        parent: Option<&str>,
        before: Option<&Bookmark>,
        limit: usize,
    ) -> StoreResult<Listed<Versioned<T>>> {
        let found =
            self.inner.store.find(fleet, T::KIND, Query::Newest { parent, before, limit: limit + 1 }).await?;
        let (mut items, mut bytes) = (Vec::<Versioned<T>>::new(), 0);
        for each in &found {
            // A one-digit number takes two bytes in JSON and eleven in protobuf.
            bytes += each.body.len() * 6;
            if items.len() == limit || (bytes > limits::REPLY_BYTES && !items.is_empty()) {
                let next = items.last().and_then(|last| Some(Bookmark(last.value.time()?, last.value.key())));
                return Ok(Listed { items, next });
            }
            items.push(Versioned::read(each)?);
        }
        Ok(Listed { items, next: None })
    }

    pub(super) async fn write(
        &self,
        fleet: &Fleet,
        settings: Option<i64>,
        documents: &[Document],
    ) -> StoreResult<()> {
        let _turn = self.inner.writes.acquire().await;
        self.inner.store.save(fleet, settings, documents).await
    }

    pub(super) async fn keep_retention(self, fleet: Fleet) {
        let Some(retention) = self.engine.options().history_retention else { return };
        loop {
            if let Err(error) = self.forget(&fleet, retention).await {
                tracing::warn!(%fleet, %error, "Old runs could not be deleted, and will be later");
            }
            sleep(HOUSEKEEPING).await;
        }
    }

    /// A copy of a request is recognised by its document, so that stays for as long as any receipt would.
    async fn forget(&self, fleet: &Fleet, retention: Duration) -> Result<(), Refusal> {
        let catalog = self.edition(fleet).await?.catalog;
        let least = retention.max(Policy::defaults(SideEffect::None).dedup_retention);
        let kept = catalog.types.values().map(|kind| kind.policy.dedup_retention).fold(least, Ord::max);
        for kind in [Kind::Slot, Kind::Run, Kind::Rollout] {
            while self.inner.store.forget(fleet, kind, self.now() - kept).await? {}
        }
        Ok(())
    }
}
