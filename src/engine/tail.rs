//! The newest pages of a fleet's log, kept in memory so that readers that keep up cost no query.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Weak},
};

use tokio::sync::Notify;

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
    /// Each reader holds a clone. A `watch` would wake them in a random order, which no seed can replay.
    moved: Arc<Notify>,
    device_readers: Shared<Vec<Weak<Changed>>>,
}

#[derive(Default)]
struct Ring {
    /// It has every page after `start`, up to and including `head`.
    start: Position,
    head: Head,
    pages: VecDeque<(Arc<Page>, usize)>,
    bytes: usize,
}

impl Tail {
    pub fn subscribe(&self) -> Arc<Notify> {
        self.moved.clone()
    }

    pub fn has_readers(&self) -> bool {
        Arc::strong_count(&self.moved) > 1
    }

    /// Moves to `head`. `pages` are all that lie between, or `None` if they are not known.
    pub fn advance(&self, head: Head, pages: Option<Vec<Page>>) {
        let mut ring = self.ring.lock();
        if (ring.head.epoch, ring.head.position) == (head.epoch, head.position) {
            return;
        }
        match pages.filter(|_| self.has_readers() && ring.head.epoch == head.epoch) {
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
            None => *ring = Ring { start: head.position, head, ..Ring::default() },
        }
        drop(ring);
        self.moved.notify_waiters();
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
