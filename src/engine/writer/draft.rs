//! A batch that has been decided and not yet stored.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Writer,
    gather::{self, Share, Size},
    let_others_run_beside,
};
use crate::{
    engine::{Batch, Head},
    machine::{self, Decision, Named, Verdict, View, World},
    model::{Disposition, Entry, JournalId},
};

/// A page of the log holds this many entries, or ends once it passes this many bytes.
const PAGE_ENTRIES: usize = 64;
const PAGE_BYTES: usize = 256 * 1024;
/// A wrong guess costs a whole batch and a line in Postgres's log, so after a copy there is none for this long.
pub const WARY_FOR: Duration = Duration::from_secs(5);

pub struct Draft {
    pub id: Uuid,
    /// Its views are true as of here. The fence is the highest that it gives out.
    pub after: Head,
    pub decided: Vec<Decided>,
    pub pages: Vec<Vec<Entry>>,
    pub size: Size,
    /// A refusal inserts nothing, so if it rests on a guess, nothing would tell us that it hid a copy.
    pub has_refusal: bool,
    last_page_bytes: usize,
    next_index: usize,
}

pub struct Decided {
    pub share: Share,
    pub view: Box<View>,
    pub decision: Decision,
    /// For each changed command, in the view's order, the page with its new transitions.
    pub pages: Vec<Option<usize>>,
}

impl Decided {
    pub fn changes_anything(&self) -> bool {
        self.decision.device_changed || !self.pages.is_empty() || !self.decision.joins.is_empty()
    }
}

impl Draft {
    pub fn after(after: Head) -> Self {
        Self {
            id: Uuid::new_v4(),
            after,
            decided: Vec::new(),
            pages: Vec::new(),
            size: Size::default(),
            has_refusal: false,
            last_page_bytes: 0,
            next_index: gather::INPUTS,
        }
    }

    /// Drops the decisions, and the views that they changed.
    pub fn into_shares(self) -> Vec<Share> {
        self.decided.into_iter().map(|decided| decided.share).collect()
    }

    pub fn batch(&self) -> Batch<'_> {
        let (guarded, devices, commands, joins, marks) = Default::default();
        let (id, after, pages) = (self.id, self.after, &self.pages[..]);
        let mut batch = Batch { id, after, guarded, devices, commands, joins, pages, marks };
        let mut marks: BTreeMap<&JournalId, u64> = BTreeMap::new();
        for each in &self.decided {
            let device = &each.share.device;
            batch.guarded.push((device, each.changes_anything()));
            if each.decision.device_changed {
                batch.devices.push((device, each.view.device.as_ref()));
            }
            let changed = each.view.commands.values().filter(|tracked| tracked.changed);
            batch.commands.extend(changed.map(Box::as_ref).zip(each.pages.iter().copied()));
            batch.joins.extend(each.decision.joins.iter().map(|join| (device, join)));
            for (journal, position) in
                each.share.work.iter().filter_map(|(_, work)| work.ticket.mark.as_ref())
            {
                let highest = marks.entry(journal).or_default();
                *highest = (*highest).max(*position);
            }
        }
        batch.marks.extend(marks);
        batch
    }

    /// Gives the index of the entry's page.
    fn log(&mut self, entry: Entry) -> usize {
        let (has_room, bytes) = (self.last_page_bytes < PAGE_BYTES, entry.bytes());
        match self.pages.last_mut().filter(|last| has_room && last.len() < PAGE_ENTRIES) {
            Some(last) => {
                last.push(entry);
                self.last_page_bytes += bytes;
            }
            None => {
                let mut page = Vec::with_capacity(self.size.inputs.clamp(1, PAGE_ENTRIES));
                page.push(entry);
                self.pages.push(page);
                self.last_page_bytes = bytes;
            }
        }
        self.pages.len() - 1
    }
}

impl Writer {
    /// Adds devices that the draft does not have yet.
    pub(super) fn decide(&mut self, draft: &mut Draft, shares: Vec<Share>, named: &Named) {
        let_others_run_beside(shares.len());
        let mut world = World {
            now: self.engine.clock.now(),
            epoch: draft.after.epoch,
            settings: self.settings.get_or_insert_default(),
            named,
            outlets: &mut self.links.outlets,
            roster: self.roster.as_ref(),
            fence: draft.after.fence,
            next_index: draft.next_index,
            server: self.server.clone(),
        };
        let mut has_copy = false;
        draft.decided.reserve(shares.len());
        for mut share in shares {
            let mut view = share.view.take().unwrap_or_default();
            let inputs: Vec<_> = share.work.iter().map(|(index, work)| (*index, &work.input)).collect();
            let decision = machine::decide(&share.device, &mut view, &inputs, &mut world);
            for answer in &decision.answers {
                draft.has_refusal |= answer.is_err();
                has_copy |=
                    answer.as_ref().is_ok_and(|it| it.verdict == Verdict::Submitted(Disposition::Duplicate));
            }
            let changed = view.commands.values_mut().filter(|tracked| tracked.changed);
            let pages = changed.map(|tracked| tracked.take_entry().map(|entry| draft.log(entry))).collect();
            draft.decided.push(Decided { share, view, decision, pages });
        }
        (draft.after.fence, draft.next_index) = (world.fence, world.next_index);
        if has_copy || draft.has_refusal {
            self.wary_until = Instant::now() + WARY_FOR;
        }
    }
}
