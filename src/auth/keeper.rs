//! The one task that reads tokens from the database: new ones in batches, and known ones every second.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};
use uuid::Uuid;

use super::{
    Digest, Principal, TokenStore,
    budget::Budget,
    tokens::{Cache, Cached, WAITING},
};
use crate::model::Refusal;

/// How soon a revocation on another replica counts here.
const REFRESH: Duration = Duration::from_secs(1);
/// The pause after a lookup that met a bad token. However many come, they cost 20 queries a second.
const PAUSE: Duration = Duration::from_millis(50);
const TIDY: Duration = Duration::from_secs(60);

/// `done` is dropped if the database fails.
pub(super) struct Errand {
    /// The secret to look up. `None` asks for the known ones to be read again.
    pub digest: Option<Digest>,
    pub done: oneshot::Sender<()>,
}

pub(super) struct Keeper {
    store: Arc<dyn TokenStore>,
    cache: Arc<Cache>,
    budgets: HashMap<Uuid, Weak<Budget>>,
    is_failing: bool,
}

impl Keeper {
    pub fn new(store: Arc<dyn TokenStore>, cache: Arc<Cache>) -> Self {
        Self { store, cache, budgets: HashMap::new(), is_failing: false }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Errand>) {
        let (mut refresh_at, mut tidy_at) = (Instant::now() + REFRESH, Instant::now());
        let mut errands = Vec::new();
        while timeout_at(refresh_at, inbox.recv_many(&mut errands, WAITING)).await != Ok(0) {
            if Instant::now() >= refresh_at || errands.iter().any(|errand| errand.digest.is_none()) {
                let refreshed = self.refresh().await;
                self.note(&refreshed);
                refresh_at = Instant::now() + REFRESH;
            }
            let loaded = self.load(errands.iter().filter_map(|errand| errand.digest).collect()).await;
            self.note(&loaded);
            for errand in errands.drain(..).filter(|_| loaded.is_ok()) {
                let _ = errand.done.send(());
            }
            if loaded != Ok(true) {
                sleep(PAUSE).await;
            }
            if Instant::now() >= tidy_at && !self.is_failing {
                self.tidy().await;
                tidy_at = Instant::now() + TIDY;
            }
        }
    }

    /// Whether all were found.
    async fn load(&mut self, mut digests: HashSet<Digest>) -> Result<bool, Refusal> {
        digests.retain(|digest| !self.cache.read().contains_key(digest));
        if digests.is_empty() {
            return Ok(true);
        }
        let digests = Vec::from_iter(digests);
        let all_found = self.store.find(&digests).await?;
        let is_complete = all_found.len() == digests.len();
        for found in all_found {
            let shared = self.budgets.entry(found.id).or_default();
            let budget = shared.upgrade().unwrap_or_else(|| Budget::new(found.grant.quota, None));
            *shared = Arc::downgrade(&budget);
            let digest = found.digest;
            let cached = Cached { principal: Principal::new(found, budget), was_used: true.into() };
            self.cache.write().insert(digest, cached);
        }
        self.is_failing = false;
        Ok(is_complete)
    }

    /// While the database is away, known tokens stay as they were: nothing can be read or stored with them.
    async fn refresh(&mut self) -> Result<(), Refusal> {
        let digests: Vec<_> = self.cache.read().keys().copied().collect();
        if digests.is_empty() {
            return Ok(());
        }
        let live: HashMap<_, _> = self.store.remaining(&digests).await?.into_iter().collect();
        self.cache.write().retain(|digest, cached| {
            cached.principal.end_in(live.get(digest).copied().unwrap_or(Some(Duration::ZERO)));
            live.contains_key(digest)
        });
        self.is_failing = false;
        Ok(())
    }

    async fn tidy(&mut self) {
        self.cache
            .write()
            .retain(|_, cached| cached.was_used.swap(false, Relaxed) || cached.principal.is_held());
        self.budgets.retain(|_, budget| budget.strong_count() > 0);
        // The next round tries again.
        let _ = self.store.forget_expired_secrets().await;
    }

    fn note<T>(&mut self, result: &Result<T, Refusal>) {
        if let Err(error) = result
            && !std::mem::replace(&mut self.is_failing, true)
        {
            tracing::warn!(%error, "Tokens cannot be read");
        }
    }
}
