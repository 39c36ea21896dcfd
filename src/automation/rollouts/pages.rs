//! A rollout's devices, in pages, and the counts that are kept of them.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{
    automation::{Automation, Kind, Query, documents::Stored},
    engine::{StoreError, StoreResult},
    model::{
        DeviceId, Fleet, RunId,
        automation::{Errand, Rollout, Verdict},
    },
};

/// Also the most that is submitted at once, which is what another caller's command may wait behind.
pub const PAGE: usize = 250;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub rollout: RunId,
    pub number: u32,
    pub errands: Vec<Errand>,
}

fn key(rollout: &RunId, number: u32) -> String {
    format!("{rollout}/{number}")
}

impl Stored for Page {
    const KIND: Kind = Kind::Targets;

    fn key(&self) -> String {
        key(&self.rollout, self.number)
    }

    fn parent(&self) -> &str {
        &self.rollout
    }
}

impl Page {
    pub fn all_of<'a>(rollout: &'a RunId, devices: &'a [DeviceId]) -> impl Iterator<Item = Self> {
        devices.chunks(PAGE).zip(0..).map(|(some, number)| Self {
            rollout: rollout.clone(),
            number,
            errands: some.iter().cloned().map(Errand::to).collect(),
        })
    }

    /// Where one of its devices is in the whole rollout.
    pub fn index(&self, offset: usize) -> usize {
        self.number as usize * PAGE + offset
    }

    pub fn offsets(&self, verdict: Verdict) -> impl Iterator<Item = usize> {
        (0..self.errands.len()).filter(move |offset| self.errands[*offset].verdict() == verdict)
    }
}

impl Rollout {
    /// Changes one errand, and keeps the counts true.
    pub(super) fn change(&mut self, errand: &mut Errand, change: impl FnOnce(&mut Errand)) {
        self.tally(errand, -1);
        change(errand);
        self.tally(errand, 1);
    }

    fn tally(&mut self, errand: &Errand, by: i32) {
        let add = |count: &mut u32| *count = count.saturating_add_signed(by);
        add(self.verdicts.entry(errand.verdict()).or_default());
        if let Some(outcome) = &errand.outcome {
            add(self.outcomes.entry(outcome.state).or_default());
            self.outcomes.retain(|_, count| *count > 0);
        }
    }

    /// Call it for each page that has changed.
    pub(super) fn index_page(&mut self, page: &Page) {
        for verdict in Verdict::VARIANTS {
            let numbers = self.pages.entry(*verdict).or_default();
            match page.offsets(*verdict).next() {
                Some(_) => numbers.insert(page.number),
                None => numbers.remove(&page.number),
            };
        }
    }
}

impl Automation {
    pub(super) async fn page(&self, fleet: &Fleet, rollout: &RunId, number: u32) -> StoreResult<Page> {
        let found = self.find(fleet, Query::Keys(&[key(rollout, number)])).await?.pop();
        found
            .map(|it| it.value)
            .ok_or_else(|| StoreError::Unavailable(format!("a page of {rollout} is missing")))
    }
}
