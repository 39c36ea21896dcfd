//! Reads what a batch lacks, and in the same snapshot learns what other replicas have committed.

use tokio::time::Instant;

use super::{Writer, cache::Cache, gather::Share};
use crate::{
    engine::{Head, News, Read, StoreResult},
    machine::{Input, Named},
    model::{Epoch, Timestamp},
};

impl Writer {
    /// Starts from the head of the log, trusting nothing that was known before.
    pub(super) async fn open(&mut self, rewound: Option<Epoch>) -> StoreResult<()> {
        let mut head = self.engine.store.open(&self.fleet, rewound).await?;
        // Epochs only grow, so this is a backup from before the one that we were in.
        if self.head.is_some_and(|before| head.epoch.0 < before.epoch.0) {
            head = self.engine.store.open(&self.fleet, Some(head.epoch)).await?;
        }
        if self.head.replace(head).is_some_and(|before| before.epoch != head.epoch) {
            tracing::warn!(fleet = %self.fleet, "The database was rewound. Live unsafe commands become unknown");
            // The restored rows know nothing of these streams.
            self.links.close_all();
        }
        self.own = None;
        self.hear(head, News { skipped: true, ..News::default() });
        Ok(())
    }

    /// Gives each share a view as of the log's head. `None` if the shares must be gathered again.
    pub(super) async fn read(&mut self, shares: &mut [Share], after: Head) -> StoreResult<Option<Named>> {
        let with_pages = !self.waiters.is_empty() || self.tail.has_readers();
        for share in shares.iter_mut() {
            share.names_read = share.names_strangers();
        }
        let (missing, cached, ids, intents) = Default::default();
        let mut read = Read { after, own: self.own, with_pages, missing, cached, ids, intents };
        for share in shares.iter() {
            share.ask_for(&mut read);
        }
        let asked = Instant::now();
        let mut snapshot = self.engine.store.read(&self.fleet, read).await?;
        self.engine.clock.sample(snapshot.now, asked);
        self.followed_at = Instant::now();
        if snapshot.news.rewound {
            self.open(Some(after.epoch).filter(|_| snapshot.head.position < after.position)).await?;
            return Ok(None);
        }

        (self.head, self.own) = (Some(snapshot.head), None);
        let pages = std::mem::take(&mut snapshot.news.pages);
        let done = pages.iter().flat_map(|page| &page.entries).filter(|entry| entry.is_done());
        let awaited = done.filter(|entry| self.waiters.awaits(&entry.command_id));
        let looks =
            awaited.map(|entry| (entry.device_id.clone(), Input::Look(entry.command_id.clone()))).collect();
        self.feed(looks);
        self.tail.advance(snapshot.head, Some(pages).filter(|_| with_pages && !snapshot.news.skipped));
        self.hear(snapshot.head, snapshot.news);

        for share in shares.iter_mut() {
            if let Some(view) = snapshot.views.remove(&share.device) {
                share.view = Some(Box::new(view));
            }
            // It is being decided on now.
            self.pokes.remove(&share.device);
        }
        Ok(Some(snapshot.named))
    }

    fn hear(&mut self, head: Head, news: News) {
        if news.skipped || news.barrier {
            self.cache = Cache::default();
            self.settings = None;
            self.pokes.append(&mut self.links.blocked);
            self.tail.devices_changed(None);
        }
        if news.skipped {
            self.tail.advance(head, None);
            self.sweeper.expect(Timestamp::default());
            self.pokes.extend(self.links.outlets.values().flat_map(|outlet| outlet.devices()).cloned());
            self.feed(self.waiters.looks());
        }
        if let Some(due) = news.due {
            self.sweeper.expect(due);
        }
        if !news.touched.is_empty() {
            if !self.has_peers() {
                self.tidy_at = Instant::now();
            }
            self.heard_peer_at = Some(Instant::now());
            self.tail.devices_changed(Some(&news.touched));
        }
        for device in news.touched {
            self.cache.take(&device);
            if self.links.serves(&device) {
                self.pokes.insert(device);
            }
        }
    }
}
