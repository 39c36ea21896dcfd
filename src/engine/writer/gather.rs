//! Takes the next batch off the queue and groups it by device.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::Writer;
use crate::{
    engine::{Read, ticket::Work, weight},
    machine::{Input, View},
    model::{CommandId, DeviceId, IntentKey},
};

/// A batch takes at most this many inputs, this many KiB of them, and this many poked devices.
pub const INPUTS: usize = 4096;
const KIBIBYTES: usize = 16 * 1024;
const POKES: usize = 1024;
/// Below this many inputs, a second commit would cost more than it could gain.
const UNSPLIT: usize = 128;

/// What a batch has taken so far.
#[derive(Default)]
pub struct Size {
    pub inputs: usize,
    kibibytes: usize,
}

/// Whether the input needs no read. A submission is guessed to be new, and the insert then checks the guess.
pub fn can_guess(view: &View, input: &Input, is_wary: bool) -> bool {
    match input {
        Input::Submit(submission) if submission.spec.intent_key.is_some() => false,
        Input::Submit(_) if !is_wary => true,
        other => other.command_id().is_none_or(|id| view.commands.contains_key(id)),
    }
}

/// One device's part of a batch.
pub struct Share {
    pub device: DeviceId,
    /// Each with its place in the batch.
    pub work: Vec<(usize, Work)>,
    /// `None` until it has been read.
    pub view: Option<Box<View>>,
    /// The commands that its inputs name have been read, so one that is absent does not exist.
    pub names_read: bool,
}

impl Share {
    /// Whether an input names a command that only the database can tell about.
    pub fn names_strangers(&self) -> bool {
        self.strangers().next().is_some()
    }

    pub fn can_guess(&self, is_wary: bool) -> bool {
        let Some(view) = &self.view else { return false };
        self.work.iter().all(|(_, work)| can_guess(view, &work.input, is_wary))
    }

    fn strangers(&self) -> impl Iterator<Item = &CommandId> {
        let named = self.work.iter().filter_map(|(_, work)| work.input.command_id());
        named.filter(|id| self.view.as_ref().is_none_or(|view| !view.commands.contains_key(*id)))
    }

    /// Adds what this share lacks to `read`.
    pub fn ask_for<'a>(&'a self, read: &mut Read<'a>) {
        if self.view.is_some() { &mut read.cached } else { &mut read.missing }.push(&self.device);
        if self.names_strangers() {
            read.ids.extend(self.work.iter().filter_map(|(_, work)| work.input.command_id()));
            read.intents.extend(self.work.iter().filter_map(|(_, work)| work.input.intent_key()));
        }
    }
}

/// The IDs and keys that a batch may claim, and for which device.
#[derive(Default)]
struct Claims {
    ids: HashMap<CommandId, DeviceId>,
    intents: HashMap<IntentKey, DeviceId>,
}

impl Claims {
    /// A device can lose a race and drop out of the commit, so no other device's answer may rest on its claims.
    fn admit(&mut self, work: &Work) -> bool {
        if !matches!(work.input, Input::Submit(_) | Input::Cancel(_) | Input::Withdraw(_)) {
            return true;
        }
        let claim = || work.device.clone();
        work.input
            .command_id()
            .is_none_or(|id| *self.ids.entry(id.clone()).or_insert_with(claim) == work.device)
            && (work.input.intent_key())
                .is_none_or(|key| *self.intents.entry(key.clone()).or_insert_with(claim) == work.device)
    }
}

impl Writer {
    /// How many more inputs a batch may take, beside a commit of `in_flight`. It has at most half of all that are
    /// here. Otherwise callers fall into step, and the database, the server and the workers take turns to be idle.
    pub(super) fn room(&self, size: &Size, in_flight: usize) -> usize {
        let half = (in_flight + size.inputs + self.queue.len()).div_ceil(2);
        half.max(UNSPLIT).min(self.batch_limit).saturating_sub(size.inputs)
    }

    /// Takes at most this many more inputs into a batch of this size.
    pub(super) fn gather(&mut self, most: usize, size: &mut Size) -> Vec<Share> {
        let limit = size.inputs + most;
        let expected = self.queue.len().min(most);
        let mut shares: Vec<Share> = Vec::with_capacity(expected);
        let mut places: HashMap<DeviceId, usize> = HashMap::with_capacity(expected);
        let mut share_of = |device: &DeviceId, shares: &mut Vec<Share>| {
            *places.entry(device.clone()).or_insert_with(|| {
                let view = self.cache.take(device);
                let work = Vec::with_capacity(1);
                shares.push(Share { device: device.clone(), work, view, names_read: false });
                shares.len() - 1
            })
        };

        let (mut claims, mut deferred, mut deferred_devices) = (
            Claims { ids: HashMap::with_capacity(expected), ..Claims::default() },
            Vec::new(),
            HashSet::new(),
        );
        while size.inputs + deferred.len() < limit
            && size.kibibytes < KIBIBYTES
            && let Some(work) = self.queue.pop_front()
        {
            if deferred_devices.contains(&work.device) || !claims.admit(&work) {
                deferred_devices.insert(work.device.clone());
                deferred.push(work);
                continue;
            }
            size.kibibytes += weight(&work.input);
            let place = share_of(&work.device, &mut shares);
            shares[place].work.push((size.inputs, work));
            size.inputs += 1;
        }
        for work in deferred.into_iter().rev() {
            self.queue.push_front(work);
        }
        let pokes =
            if self.batch_limit == INPUTS || size.inputs == 0 { POKES.min(self.batch_limit) } else { 0 };
        for device in std::iter::from_fn(|| self.pokes.pop_first()).take(pokes) {
            share_of(&device, &mut shares);
        }
        shares
    }

    /// Puts shares that were not stored back at the front, in their order of arrival.
    pub(super) fn requeue(&mut self, shares: impl IntoIterator<Item = Share>) {
        let mut work = Vec::new();
        for share in shares {
            if share.work.is_empty() || self.links.serves(&share.device) {
                self.pokes.insert(share.device);
            }
            work.extend(share.work);
        }
        work.sort_by_key(|(index, _)| std::cmp::Reverse(*index));
        for (_, work) in work {
            self.queue.push_front(work);
        }
    }
}
