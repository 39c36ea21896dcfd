//! Device views kept between batches. The log says when one goes stale, and each write checks again.

use foldhash::HashMap;

use crate::{machine::View, model::DeviceId};

/// Of each of the two generations.
const BYTES: usize = 24 * 1024 * 1024;

/// When the young generation is full it becomes the old one, so what has not been used since is dropped.
#[derive(Default)]
pub struct Cache {
    young: HashMap<DeviceId, (Box<View>, usize)>,
    old: HashMap<DeviceId, (Box<View>, usize)>,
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
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        let bytes = view.bytes();
        self.young_bytes += bytes;
        self.young.insert(device, (view, bytes));
    }
}
