//! Device views kept between batches. The log says when one goes stale, and each write checks again.

use std::{collections::hash_map::IntoValues, mem::replace};

use foldhash::{HashMap, HashMapExt};

use crate::{machine::View, model::DeviceId};

/// Of each of the two generations.
const BYTES: usize = 24 * 1024 * 1024;

/// When the young generation is full it becomes the old one, so what has not been used since is dropped.
#[derive(Default)]
pub struct Cache {
    young: HashMap<DeviceId, (Box<View>, usize)>,
    old: HashMap<DeviceId, (Box<View>, usize)>,
    /// Freed a little at each `put`, since all at once would stall a commit.
    dropped: IntoValues<DeviceId, (Box<View>, usize)>,
    young_bytes: usize,
}

impl Cache {
    pub fn take(&mut self, device: &DeviceId) -> Option<Box<View>> {
        let young = self.young.remove(device).inspect(|(_, bytes)| self.young_bytes -= bytes);
        young.or_else(|| self.old.remove(device)).map(|(view, _)| view)
    }

    /// Only a view that was taken, or read afresh, may be put.
    pub fn put(&mut self, device: DeviceId, view: Box<View>) {
        if self.young_bytes > BYTES {
            let young = HashMap::with_capacity(self.young.len());
            self.dropped = replace(&mut self.old, replace(&mut self.young, young)).into_values();
            self.young_bytes = 0;
        }
        self.dropped.nth(1);
        let bytes = view.bytes();
        self.young_bytes += bytes;
        self.young.insert(device, (view, bytes));
    }
}
