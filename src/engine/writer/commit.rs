//! One batch: read, decide, write. Nothing leaves here on a commit that was not confirmed.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{
    Writer,
    gather::{self, Share},
};
use crate::{
    engine::{Batch, Head, StoreError, StoreResult, Written, ticket::Patience},
    machine::{self, Decision, Named, Verdict, View, World},
    model::{Disposition, Entry, JournalId},
};

/// A page of the log holds this many entries, or ends once it passes this many bytes.
const PAGE_ENTRIES: usize = 64;
const PAGE_BYTES: usize = 256 * 1024;
/// How long to go on asking what became of a write whose reply was lost.
const SETTLE_FOR: Duration = Duration::from_secs(2);
pub const RACES_IN_A_ROW: u32 = 100;
/// A wrong guess costs a whole batch and a line in Postgres's log, so after a copy there is none for this long.
const WARY_FOR: Duration = Duration::from_secs(5);

pub struct Decided {
    pub share: Share,
    pub view: Box<View>,
    pub decision: Decision,
    /// For each changed command, in the view's order, the page with its new transitions.
    pub pages: Vec<Option<usize>>,
}

impl Decided {
    fn changes_anything(&self) -> bool {
        self.decision.device_changed || !self.pages.is_empty() || !self.decision.joins.is_empty()
    }
}

#[derive(Default)]
struct Pages {
    pages: Vec<Vec<Entry>>,
    last_bytes: usize,
}

impl Pages {
    fn add(&mut self, entry: Entry) -> usize {
        let has_room = self.last_bytes < PAGE_BYTES;
        let bytes = entry.bytes();
        match self.pages.last_mut().filter(|last| has_room && last.len() < PAGE_ENTRIES) {
            Some(last) => {
                last.push(entry);
                self.last_bytes += bytes;
            }
            None => {
                self.pages.push(vec![entry]);
                self.last_bytes = bytes;
            }
        }
        self.pages.len() - 1
    }
}

impl Writer {
    pub(super) async fn process(&mut self, mut shares: Vec<Share>) -> StoreResult<()> {
        let is_wary = Instant::now() < self.wary_until;
        let must_read = shares.is_empty()
            || self.own.is_some()
            || shares.iter().any(|share| !share.can_guess() || (is_wary && share.names_strangers()))
            || Instant::now() >= self.follow_at().max(self.followed_at + Duration::from_millis(50));
        let named = match self.prepare(&mut shares, must_read).await {
            Ok(Some(named)) => named,
            unread => {
                self.requeue(shares);
                return unread.map(drop);
            }
        };
        // A view that turned out stale may have lost a command that its inputs name.
        self.requeue(
            shares.extract_if(.., |share| must_read && !share.names_read && share.names_strangers()),
        );

        let (decided, pages, head) = self.decide(shares, &named);
        // A refusal inserts nothing, so nothing would tell us if it hid a copy.
        let answers = || decided.iter().flat_map(|each| &each.decision.answers);
        if !must_read && answers().any(Result::is_err) {
            return self
                .recover(decided.into_iter().map(|decided| decided.share).collect(), StoreError::Raced);
        }
        if answers().any(|it| {
            it.as_ref().map_or(true, |answer| answer.verdict == Verdict::Submitted(Disposition::Duplicate))
        }) {
            self.wary_until = Instant::now() + WARY_FOR;
        }
        let id = Uuid::new_v4();
        let written = if must_read && !decided.iter().any(Decided::changes_anything) {
            // The read has just shown that these decisions rest on current state.
            Ok(Written { previous: head.position, position: head.position, lost: Vec::new() })
        } else {
            self.write(&batch(id, head, &decided, &pages)).await
        };
        match written {
            Ok(written) => {
                (self.races_in_a_row, self.batch_limit) = (0, (self.batch_limit * 2).min(gather::INPUTS));
                self.publish(id, head, decided, pages, written);
                Ok(())
            }
            Err(error) => self.recover(decided.into_iter().map(|decided| decided.share).collect(), error),
        }
    }

    async fn prepare(&mut self, shares: &mut [Share], must_read: bool) -> StoreResult<Option<Named>> {
        let named = match self.head.filter(|_| must_read) {
            Some(head) => self.read(shares, head).await?,
            None => Some(Named::default()),
        };
        if self.settings.is_none() {
            self.settings = Some(self.engine.store.settings(&self.fleet).await?.0);
        }
        Ok(named)
    }

    fn decide(&mut self, shares: Vec<Share>, named: &Named) -> (Vec<Decided>, Vec<Vec<Entry>>, Head) {
        let head = self.head.unwrap_or_default();
        let mut world = World {
            now: self.engine.clock.now(),
            epoch: head.epoch,
            settings: self.settings.get_or_insert_default(),
            named,
            outlets: &mut self.links.outlets,
            roster: self.roster.as_ref(),
            fence: head.fence,
            next_index: gather::INPUTS,
            server: self.server.clone(),
        };
        let mut pages = Pages::default();
        let decided = shares.into_iter().map(|mut share| {
            let mut view = share.view.take().unwrap_or_default();
            let inputs: Vec<_> = share.work.iter().map(|(index, work)| (*index, &work.input)).collect();
            let decision = machine::decide(&share.device, &mut view, &inputs, &mut world);
            let changed = view.commands.values_mut().filter(|tracked| tracked.changed);
            let pages = changed.map(|tracked| tracked.take_entry().map(|entry| pages.add(entry))).collect();
            Decided { share, view, decision, pages }
        });
        let decided = decided.collect();
        (decided, pages.pages, Head { fence: world.fence, ..head })
    }

    /// Writes, and after a lost reply finds out whether the write committed.
    async fn write(&self, batch: &Batch<'_>) -> StoreResult<Written> {
        let store = &self.engine.store;
        let cause = match store.write(&self.fleet, batch).await {
            Err(StoreError::ReplyLost(cause)) => cause,
            answered => return answered,
        };
        let give_up_at = Instant::now() + SETTLE_FOR;
        loop {
            match store.settle(&self.fleet, batch).await {
                Ok(Some(written)) => return Ok(written),
                Ok(None) => return Err(StoreError::Unavailable(cause)),
                Err(_) if Instant::now() < give_up_at => sleep(super::RETRY_PAUSE).await,
                Err(_) => return Err(StoreError::ReplyLost(cause)),
            }
        }
    }

    /// The views were changed by a batch that is not known to be stored, so they are dropped.
    fn recover(&mut self, mut shares: Vec<Share>, error: StoreError) -> StoreResult<()> {
        let inputs: usize = shares.iter().map(|share| share.work.len()).sum();
        let mut refuse = |is_refused: fn(&Patience) -> bool| {
            for share in &mut shares {
                for (_, work) in share.work.extract_if(.., |(_, work)| is_refused(&work.ticket.patience)) {
                    work.ticket.answer(work.slot, Err(error.clone().into()), false);
                }
            }
        };
        let is_outage = match &error {
            StoreError::Raced => {
                self.wary_until = Instant::now() + WARY_FOR;
                self.races_in_a_row += 1;
                self.races_in_a_row > RACES_IN_A_ROW
            }
            // Halve the batch until the input at fault stands alone, so that it fails no neighbour.
            StoreError::Refused(_) if inputs > 1 => {
                self.batch_limit = inputs / 2;
                false
            }
            StoreError::Refused(_) => {
                tracing::error!(fleet = %self.fleet, %error, "The database refused a write");
                refuse(|_| true);
                inputs == 0
            }
            StoreError::ReplyLost(_) => {
                refuse(|patience| *patience != Patience::Endless);
                true
            }
            StoreError::Unavailable(_) => true,
        };
        self.requeue(shares);
        if is_outage { Err(error) } else { Ok(()) }
    }
}

fn batch<'a>(id: Uuid, after: Head, decided: &'a [Decided], pages: &'a [Vec<Entry>]) -> Batch<'a> {
    let (guarded, devices, commands, joins, marks) = Default::default();
    let mut batch = Batch { id, after, guarded, devices, commands, joins, pages, marks };
    let mut marks: BTreeMap<&JournalId, u64> = BTreeMap::new();
    for each in decided {
        let device = &each.share.device;
        batch.guarded.push((device, each.changes_anything()));
        if each.decision.device_changed {
            batch.devices.push((device, each.view.device.as_ref()));
        }
        let changed = each.view.commands.values().filter(|tracked| tracked.changed);
        batch.commands.extend(changed.map(Box::as_ref).zip(each.pages.iter().copied()));
        batch.joins.extend(each.decision.joins.iter().map(|join| (device, join)));
        for (journal, position) in each.share.work.iter().filter_map(|(_, work)| work.ticket.mark.as_ref()) {
            let highest = marks.entry(journal).or_default();
            *highest = (*highest).max(*position);
        }
    }
    batch.marks.extend(marks);
    batch
}
