//! Device views kept between batches. The log says when one goes stale, and each write checks again.

use foldhash::HashMap;

use crate::{machine::View, model::DeviceId};

const BYTES: usize = 48 * 1024 * 1024;
/// Finding the first to drop means a search, so this many go at once.
const DROPPED_AT_ONCE: usize = 64;

/// Room is made by dropping views that have not been used since the generations last changed places, in no
/// particular order. So a fleet that goes round more devices than fit still finds some of them.
#[derive(Default)]
pub struct Cache {
    young: HashMap<DeviceId, (Box<View>, usize)>,
    old: HashMap<DeviceId, (Box<View>, usize)>,
    bytes: usize,
}

impl Cache {
    pub fn peek(&self, device: &DeviceId) -> Option<&View> {
        self.young.get(device).or_else(|| self.old.get(device)).map(|(view, _)| &**view)
    }

    pub fn take(&mut self, device: &DeviceId) -> Option<Box<View>> {
        let (view, bytes) = self.young.remove(device).or_else(|| self.old.remove(device))?;
        self.bytes -= bytes;
        Some(view)
    }

    /// Only a view that was taken, or read afresh, may be put.
    pub fn put(&mut self, device: DeviceId, view: Box<View>) {
        while self.bytes > BYTES {
            if self.old.is_empty() {
                std::mem::swap(&mut self.old, &mut self.young);
            }
            let dropped = self.old.extract_if(|_, _| true).take(DROPPED_AT_ONCE);
            self.bytes -= dropped.map(|(_, (_, bytes))| bytes).sum::<usize>();
        }
        let bytes = view.bytes();
        self.bytes += bytes;
        self.bytes -= self.young.insert(device, (view, bytes)).map_or(0, |(_, replaced)| replaced);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_within_its_bound_and_keeps_what_is_in_use() {
        let (mut cache, fit) = (Cache::default(), BYTES / View::default().bytes());
        let (busy, id) = (DeviceId::trusted("busy"), |index: usize| DeviceId::trusted(&index.to_string()));
        cache.put(busy.clone(), Box::default());
        let mut misses = 0;
        for index in 0..fit * 3 {
            cache.put(id(index), Box::default());
            misses += usize::from(cache.take(&busy).is_none());
            cache.put(busy.clone(), Box::default());
        }
        let kept = (0..fit * 3).filter(|index| cache.peek(&id(*index)).is_some()).count();
        assert!((fit - DROPPED_AT_ONCE..=fit).contains(&kept), "{kept} of {fit}");
        // It may be among the first to go as the generations change places.
        assert!(misses <= 3, "{misses}");
    }
}
