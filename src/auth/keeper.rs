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
    Digest, Principal, SecretStore,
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
    store: Arc<dyn SecretStore>,
    cache: Arc<Cache>,
    budgets: HashMap<Uuid, Weak<Budget>>,
    is_failing: bool,
}

impl Keeper {
    pub fn new(store: Arc<dyn SecretStore>, cache: Arc<Cache>) -> Self {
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::{
        auth::{Found, Grant, Quota, Role},
        model::{Actor, Fleet, Reach},
    };

    const GOOD: Digest = Digest([255; 32]);

    #[derive(Default)]
    struct OneToken {
        lookups: AtomicUsize,
    }

    #[async_trait::async_trait]
    impl SecretStore for OneToken {
        async fn find(&self, digests: &[Digest]) -> Result<Vec<Found>, Refusal> {
            self.lookups.fetch_add(1, Relaxed);
            let (actor, reach) = (Actor::default(), Reach::default());
            let grant = Grant { actor, role: Role::Caller, reach, quota: Quota::DEFAULT };
            let found = Found {
                digest: GOOD,
                id: Uuid::nil(),
                fleet: Fleet::default(),
                grant,
                minted: None,
                remaining: None,
            };
            Ok(digests.contains(&GOOD).then_some(found).into_iter().collect())
        }

        async fn remaining(&self, _: &[Digest]) -> Result<Vec<(Digest, Option<Duration>)>, Refusal> {
            Ok(vec![(GOOD, None)])
        }

        async fn forget_expired_secrets(&self) -> Result<(), Refusal> {
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn bad_tokens_cost_twenty_lookups_a_second_and_only_tokens_in_use_stay_cached() {
        let (store, cache) = (Arc::new(OneToken::default()), Arc::new(Cache::default()));
        let (errands, inbox) = mpsc::channel(WAITING);
        tokio::spawn(Keeper::new(store.clone(), cache.clone()).run(inbox));
        for millisecond in 0..1000u32 {
            let digest = if millisecond == 500 { GOOD } else { Digest::of(&millisecond.to_string()) };
            errands.send(Errand { digest: Some(digest), done: oneshot::channel().0 }).await.unwrap();
            sleep(Duration::from_millis(1)).await;
        }
        assert!(store.lookups.load(Relaxed) <= 21);
        assert_eq!(cache.read().len(), 1);

        let of_a_stream = cache.get(&GOOD).unwrap();
        sleep(TIDY * 3).await;
        assert_eq!(cache.read().len(), 1);
        drop(of_a_stream);
        sleep(TIDY * 2).await;
        assert!(cache.read().is_empty());
    }
}
