//! The newest pages of a fleet's log, kept in memory so that readers that keep up cost no query.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::{Arc, Weak},
};

use tokio::sync::oneshot;

use super::{Head, Shared};
use crate::model::{DeviceId, Entry, Epoch, Page, Position};

/// A reader that is further behind than this reads from the database, and slows nobody.
const BYTES: usize = 16 * 1024 * 1024;
const PAGES_PER_READ: usize = 64;

/// The devices that changed since a reader last looked. `None` when any may have.
pub type Changed = Shared<Option<BTreeSet<DeviceId>>>;

#[derive(Default)]
pub struct Tail {
    ring: Shared<Ring>,
    /// Each reader holds a clone.
    readers: Arc<()>,
    device_readers: Shared<Vec<Weak<Changed>>>,
}

#[derive(Default)]
struct Ring {
    /// It has every page after `start`, up to and including `head`.
    start: Position,
    head: Head,
    pages: VecDeque<(Arc<Page>, usize)>,
    bytes: usize,
    sleepers: BTreeMap<u64, Sleeper>,
    next_sleeper: u64,
}

/// A reader at the head of the log, which need not wake for a commit that has none of its keys.
struct Sleeper {
    keys: Option<Arc<[String]>>,
    /// Gets the last position that had nothing for it.
    wake: oneshot::Sender<Position>,
}

/// Shows that someone reads the fleet's log, for as long as it is kept.
pub type Interest = Arc<()>;

/// Takes a sleeper off the list, however its wait ends.
struct Asleep<'a>(&'a Tail, u64);

impl Drop for Asleep<'_> {
    fn drop(&mut self) {
        self.0.ring.lock().sleepers.remove(&self.1);
    }
}

impl Ring {
    /// Wakes the readers that may want these pages, or all if the pages are not known.
    fn wake(&mut self, pages: Option<&[Page]>) {
        let entries = pages.filter(|_| self.sleepers.values().any(|sleeper| sleeper.keys.is_some()));
        let present: Option<HashSet<&str>> =
            entries.map(|pages| pages.iter().flat_map(|page| &page.entries).flat_map(Entry::keys).collect());
        let may_want = |_: &u64, sleeper: &mut Sleeper| match (&sleeper.keys, &present) {
            (Some(keys), Some(present)) => keys.iter().any(|key| present.contains(key.as_str())),
            _ => true,
        };
        for (_, sleeper) in self.sleepers.extract_if(.., may_want) {
            let _ = sleeper.wake.send(self.head.position);
        }
    }
}

impl Tail {
    pub fn subscribe(&self) -> Interest {
        self.readers.clone()
    }

    /// Waits for `until`, or for a commit after `position` with one of these keys. Gives the position up to
    /// which there was nothing with them.
    pub async fn pass(
        &self,
        (epoch, position): (Epoch, Position),
        keys: Option<Arc<[String]>>,
        until: impl Future,
    ) -> Position {
        let (wake, mut woken) = oneshot::channel();
        let asleep = {
            let mut ring = self.ring.lock();
            // An epoch that is behind the reader's is one that the writer has yet to leave.
            if (ring.head.epoch, ring.head.position) > (epoch, position) {
                return position;
            }
            ring.next_sleeper += 1;
            let (id, keys) = (ring.next_sleeper, keys.filter(|_| ring.head.epoch == epoch));
            ring.sleepers.insert(id, Sleeper { keys, wake });
            (Asleep(self, id), ring.head.epoch)
        };
        let passed = tokio::select! {
            biased;
            passed = &mut woken => passed.ok(),
            _ = until => {
                let ring = self.ring.lock();
                woken.try_recv().ok().or(Some(ring.head.position))
            }
        };
        passed.filter(|_| asleep.1 == epoch).unwrap_or_default().max(position)
    }

    pub fn has_readers(&self) -> bool {
        Arc::strong_count(&self.readers) > 1
    }

    /// Moves to `head`. `pages` are all that lie between, or `None` if they are not known.
    pub fn advance(&self, head: Head, pages: Option<Vec<Page>>) {
        let ring = &mut *self.ring.lock();
        if (ring.head.epoch, ring.head.position) == (head.epoch, head.position) {
            return;
        }
        let pages = pages.filter(|_| self.has_readers() && ring.head.epoch == head.epoch);
        ring.wake(pages.as_deref());
        match pages {
            Some(pages) => {
                for page in pages {
                    let bytes = page.entries.iter().map(Entry::bytes).sum();
                    ring.bytes += bytes;
                    ring.pages.push_back((Arc::new(page), bytes));
                }
                while ring.bytes > BYTES
                    && let Some((page, bytes)) = ring.pages.pop_front()
                {
                    ring.bytes -= bytes;
                    ring.start = page.position;
                }
                ring.head = head;
            }
            None => {
                (ring.start, ring.head, ring.pages, ring.bytes) = (head.position, head, VecDeque::new(), 0)
            }
        }
    }

    /// Some of the next pages and the position that they reach, unless the reader is too far behind.
    pub fn after(&self, epoch: Epoch, position: Position) -> Option<(Vec<Arc<Page>>, Position)> {
        let ring = self.ring.lock();
        if ring.head.epoch != epoch || position < ring.start {
            return None;
        }
        let first = ring.pages.partition_point(|(page, _)| page.position <= position);
        let pages: Vec<_> =
            ring.pages.range(first..).take(PAGES_PER_READ).map(|(page, _)| page.clone()).collect();
        let last = pages.last().filter(|_| pages.len() == PAGES_PER_READ).map(|page| page.position);
        Some((pages, last.unwrap_or(ring.head.position.max(position))))
    }

    pub fn watch_devices(&self) -> Arc<Changed> {
        let changed = Arc::new(Changed::from(None));
        self.device_readers.lock().push(Arc::downgrade(&changed));
        changed
    }

    /// `None` when any device may have changed.
    pub fn devices_changed(&self, devices: Option<&[DeviceId]>) {
        self.device_readers.lock().retain(|reader| {
            let Some(reader) = reader.upgrade() else { return false };
            let mut changed = reader.lock();
            match (changed.as_mut(), devices) {
                (Some(changed), Some(devices)) => changed.extend(devices.iter().cloned()),
                _ => *changed = None,
            }
            true
        });
    }
}
