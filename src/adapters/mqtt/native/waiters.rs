//! Hands news to the tasks that wait for it, and keeps nothing once they have gone.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

pub struct Waiters<K, V>(Mutex<HashMap<K, watch::Sender<Option<V>>>>);

pub struct Waiter<'a, K: Eq + Hash, V> {
    all: &'a Waiters<K, V>,
    key: K,
    news: watch::Receiver<Option<V>>,
}

impl<K, V> Default for Waiters<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Waiters<K, V> {
    fn lock(&self) -> MutexGuard<'_, HashMap<K, watch::Sender<Option<V>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wait_for(&self, key: K) -> Waiter<'_, K, V>
    where
        K: Clone,
    {
        let news = self.lock().entry(key.clone()).or_default().subscribe();
        Waiter { all: self, key, news }
    }

    /// Replaces any news that is still unread. Gives it back if nobody waits.
    pub fn tell(&self, key: &K, news: V) -> Option<V> {
        let all = self.lock();
        let Some(waiting) = all.get(key) else { return Some(news) };
        waiting.send_replace(Some(news));
        None
    }
}

impl<K: Eq + Hash, V: Clone> Waiter<'_, K, V> {
    pub async fn next(&mut self) -> V {
        // The sender lives as long as any waiter does, and sends only `Some`.
        if self.news.changed().await.is_ok()
            && let Some(news) = self.news.borrow_and_update().clone()
        {
            return news;
        }
        std::future::pending().await
    }
}

impl<K: Eq + Hash, V> Drop for Waiter<'_, K, V> {
    fn drop(&mut self) {
        let mut all = self.all.lock();
        // Under the lock, so that of two who leave at once, one sees that it is the last.
        self.news = watch::Sender::default().subscribe();
        if all.get(&self.key).is_some_and(watch::Sender::is_closed) {
            all.remove(&self.key);
        }
    }
}
