//! Checks tokens. One that was seen lately costs a hash and no query.

use std::{
    collections::HashMap,
    sync::{
        Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    Digest, Principal, TokenStore, fleet_of,
    keeper::{Errand, Keeper},
};
use crate::model::{Code, Hello, Refusal};

/// Checks that may wait for the database. Past it they are refused.
pub(super) const WAITING: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(10);

/// The tokens of one database. Clones share them.
#[derive(Clone)]
pub struct Tokens {
    pub(super) store: Arc<dyn TokenStore>,
    cache: Arc<Cache>,
    errands: mpsc::Sender<Errand>,
}

/// Only live tokens get in, so bad ones cannot fill it.
#[derive(Default)]
pub(super) struct Cache(RwLock<HashMap<Digest, Cached>>);

pub(super) struct Cached {
    pub principal: Principal,
    pub was_used: AtomicBool,
}

impl Cache {
    pub fn read(&self) -> RwLockReadGuard<'_, HashMap<Digest, Cached>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, HashMap<Digest, Cached>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, digest: &Digest) -> Option<Principal> {
        let cache = self.read();
        let cached = cache.get(digest)?;
        cached.was_used.store(true, Relaxed);
        Some(cached.principal.clone())
    }
}

impl Tokens {
    /// Tokens can be checked while the future runs. It never ends by itself.
    pub fn new(store: Arc<dyn TokenStore>) -> (Self, impl Future<Output = ()> + Send) {
        let (errands, inbox) = mpsc::channel(WAITING);
        let tokens = Self { store: store.clone(), cache: Arc::default(), errands };
        let keeper = Keeper::new(store, tokens.cache.clone());
        (tokens, keeper.run(inbox))
    }

    /// `Unauthenticated` only when the token is known to be no good, and `Unavailable` when that is not known.
    pub async fn check(&self, text: &str) -> Result<Principal, Refusal> {
        if fleet_of(text).is_none() {
            let message = "That is not an actonce token, or it was cut short. Copy it again.";
            return Err(Refusal::new(Code::Unauthenticated, "TOKEN_MALFORMED", message));
        }
        let digest = Digest::of(text);
        let mut found = self.cache.get(&digest);
        if found.is_none() {
            // Boxed, so that the usual call's future stays small.
            Box::pin(self.send(Some(digest))).await.ok_or_else(uncheckable)?;
            found = self.cache.get(&digest);
        }
        found.filter(|principal| !principal.has_ended()).ok_or_else(invalid_token)
    }

    /// Ties a worker's ID and journal to the token that first attaches with them, for as long as that lives.
    pub async fn claim_worker(&self, caller: &Principal, hello: &Hello) -> Result<(), Refusal> {
        let Some(token) = &caller.token else { return Ok(()) };
        if self.store.claim_worker(&caller.fleet, hello, token.id).await? {
            return Ok(());
        }
        let message = format!(
            "The worker ID {} or its journal belongs to another token. Use that token, revoke it, or choose \
             another ID and journal.",
            hello.worker
        );
        Err(Refusal::new(Code::PermissionDenied, "WORKER_TAKEN", message))
    }

    /// Makes a change count on this replica before it is answered. Failing that, the next round does.
    pub(super) async fn refresh(&self) {
        self.send(None).await;
    }

    async fn send(&self, digest: Option<Digest>) -> Option<()> {
        let (done, waiting) = oneshot::channel();
        self.errands.try_send(Errand { digest, done }).ok()?;
        timeout(PATIENCE, waiting).await.ok()?.ok()
    }
}

pub fn invalid_token() -> Refusal {
    let message = "The token is unknown here, has expired or was revoked. Get a new one.";
    Refusal::new(Code::Unauthenticated, "TOKEN_INVALID", message)
}

/// The cause is only logged, since this caller is nobody yet.
fn uncheckable() -> Refusal {
    let message = "The token cannot be checked just now, as the database is down or busy. This request stored \
                   and sent nothing. Try again with the same token.";
    Refusal::new(Code::Unavailable, "TOKEN_UNCHECKED", message)
}
