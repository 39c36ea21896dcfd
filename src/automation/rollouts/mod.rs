//! Starts, shows and steers rollouts.

mod driver;
mod pace;
mod pages;

use std::{collections::BTreeSet, time::Duration};

use self::pages::{PAGE, Page};
use super::{
    Answered, Automation, Bookmark, Document, Listed,
    documents::{Stored, Versioned, until_won, won},
};
use crate::model::{
    Code, DeviceFilter, DeviceId, Fleet, Reach, Refusal, RunId,
    automation::{Errand, Rollout, RolloutPlan, RolloutState, Source, Steering, Target, Verdict},
    catalog::Catalog,
    outside_limits,
};

/// One look at a rollout takes in the late evidence on at most this many pages.
const REVISED_PAGES: usize = 16;

/// A rollout that is not stored, and its devices.
pub struct Preview {
    pub rollout: Rollout,
    pub devices: Vec<DeviceId>,
}

impl Preview {
    /// The rollout and its pages, as they are to be stored.
    pub(super) fn freeze(self) -> (Versioned<Rollout>, Vec<Document>) {
        let (Self { mut rollout, devices }, mut documents) = (self, Vec::new());
        for page in Page::all_of(&rollout.id.clone(), &devices) {
            rollout.index_page(&page);
            documents.push(page.unguarded());
        }
        (Versioned::new(rollout), documents)
    }
}

fn unknown_rollout(id: &RunId) -> Refusal {
    let message = format!("No rollout has the ID {id}. List them with `actonce rollout list`.");
    Refusal::new(Code::NotFound, "UNKNOWN_ROLLOUT", message)
}

impl Automation {
    /// What starting it would come to. Devices that are out of reach are left out.
    pub async fn preview_rollout(
        &self,
        fleet: &Fleet,
        id: &RunId,
        plan: &RolloutPlan,
        source: &Source,
    ) -> Result<Preview, Refusal> {
        let catalog = self.edition(fleet).await?.catalog;
        let preview = self.draft_rollout(fleet, &catalog, id, plan, source).await?;
        Ok(Preview { rollout: preview.rollout.redacted(), ..preview })
    }

    pub(super) async fn draft_rollout(
        &self,
        fleet: &Fleet,
        catalog: &Catalog,
        id: &RunId,
        plan: &RolloutPlan,
        source: &Source,
    ) -> Result<Preview, Refusal> {
        plan.check()?;
        if !source.reach.admits_type(&plan.type_name) {
            return Err(outside_limits(format_args!("The type {}", plan.type_name)));
        }
        let sensitive_params = catalog.vet(&plan.type_name, &plan.params)?.sensitive_params.clone();
        let filter = DeviceFilter {
            labels: plan.labels.clone(),
            reach: source.reach.clone(),
            ..DeviceFilter::default()
        };
        let mut devices = Vec::new();
        self.each_device(fleet, &filter, |view| {
            devices.push(view.id);
            if devices.len() > RolloutPlan::MOST_TARGETS as usize {
                let message = format!(
                    "A rollout reaches at most {} devices. Split it by another label.",
                    RolloutPlan::MOST_TARGETS
                );
                return Err(Refusal::invalid("TOO_MANY_TARGETS", message));
            }
            Ok(())
        })
        .await?;
        if devices.is_empty() {
            let message =
                "No device has all of these labels, so nothing was sent. Check them with `actonce devices`.";
            return Err(Refusal::new(Code::FailedPrecondition, "NO_TARGETS", message));
        }
        let rollout =
            Rollout::new(id.clone(), plan.clone(), source.clone(), devices.len() as u32, self.now());
        Ok(Preview { rollout: Rollout { sensitive_params, ..rollout }, devices })
    }

    pub async fn start_rollout(
        &self,
        fleet: &Fleet,
        id: &RunId,
        plan: &RolloutPlan,
        source: &Source,
    ) -> Result<Answered<Rollout>, Refusal> {
        until_won(|| async {
            if let Some(Versioned { value: rollout, .. }) = self.load::<Rollout>(fleet, id).await? {
                if rollout.plan != *plan || !rollout.source.is_within(&source.reach) {
                    let message = format!(
                        "The ID {id} already belongs to a rollout with another plan. This request stored and sent \
                         nothing. Look that one up, or use a new ID for a new intent."
                    );
                    return Err(Refusal::new(Code::AlreadyExists, "ID_REUSED", message));
                }
                return Ok(Some(Answered { value: rollout.redacted(), duplicate: true }));
            }
            self.check_room()?;
            let catalog = self.edition(fleet).await?.catalog;
            let (saved, pages) = self.draft_rollout(fleet, &catalog, id, plan, source).await?.freeze();
            self.save_rollout(fleet, saved, pages).await
        })
        .await
    }

    /// `None` if another has written it since it was read.
    async fn save_rollout(
        &self,
        fleet: &Fleet,
        mut saved: Versioned<Rollout>,
        pages: Vec<Document>,
    ) -> Result<Option<Answered<Rollout>>, Refusal> {
        saved.value.update_time = self.now();
        if !won(self.save(fleet, &mut saved, pages).await)? {
            return Ok(None);
        }
        self.take_over(fleet, saved.clone());
        Ok(Some(Answered { value: saved.value.redacted(), duplicate: false }))
    }

    /// With `wait`, it answers once the rollout is done. It never sends anything.
    pub async fn rollout(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        id: &RunId,
        wait: Duration,
    ) -> Result<Rollout, Refusal> {
        let saved = self.settled(fleet, reach, id, wait).await?.ok_or_else(|| unknown_rollout(id))?;
        self.shown_rollout(fleet, saved).await
    }

    /// Newest first.
    pub async fn rollouts(
        &self,
        fleet: &Fleet,
        before: Option<&Bookmark>,
        limit: usize,
    ) -> Result<Listed<Rollout>, Refusal> {
        let found = self.newest::<Rollout>(fleet, None, before, limit).await?;
        Ok(Listed {
            items: found.items.into_iter().map(|it| it.value.redacted()).collect(),
            next: found.next,
        })
    }

    async fn shown_rollout(&self, fleet: &Fleet, mut saved: Versioned<Rollout>) -> Result<Rollout, Refusal> {
        let rollout = &mut saved.value;
        let doubted: Vec<_> = rollout.pages_with(Verdict::InDoubt).filter(|_| rollout.is_done()).collect();
        // Pages that stay in doubt must not hide the others for ever, so each look begins elsewhere.
        let first = self.now().0.unsigned_abs() as usize % doubted.len().max(1);
        let mut documents = Vec::new();
        for number in doubted[first..].iter().chain(&doubted[..first]).take(REVISED_PAGES) {
            let mut page = self.page(fleet, &rollout.id, *number).await?;
            if self.revise_page(fleet, rollout, &mut page).await? {
                documents.push(page.unguarded());
            }
        }
        if !documents.is_empty() && !won(self.save(fleet, &mut saved, documents).await)? {
            saved = self.load(fleet, &saved.value.id).await?.unwrap_or(saved);
        }
        Ok(saved.value.redacted())
    }

    /// Takes in the late evidence and rulings on those that did not succeed. False if there are none.
    async fn revise_page(
        &self,
        fleet: &Fleet,
        rollout: &mut Rollout,
        page: &mut Page,
    ) -> Result<bool, Refusal> {
        let (mut offsets, mut ended) = (Vec::new(), Vec::new());
        for (offset, errand) in page.errands.iter().enumerate() {
            if errand.verdict() > Verdict::Succeeded {
                offsets.push(offset);
                ended.push((rollout.command_id(page.index(offset), errand), errand));
            }
        }
        let mut is_revised = false;
        for (outcome, offset) in
            self.revised_outcomes(fleet, &rollout.source, &ended).await?.into_iter().zip(offsets)
        {
            if outcome.is_some() {
                rollout.change(&mut page.errands[offset], |errand| errand.outcome = outcome);
                is_revised = true;
            }
        }
        rollout.index_page(page);
        Ok(is_revised)
    }

    /// Its devices with one of these verdicts, or with any if none is given, from the one at index `from`.
    pub async fn rollout_targets(
        &self,
        fleet: &Fleet,
        rollout: &Rollout,
        verdicts: &BTreeSet<Verdict>,
        from: usize,
        limit: usize,
    ) -> Result<Listed<Target, usize>, Refusal> {
        let is_wanted = |verdict: &Verdict| verdicts.is_empty() || verdicts.contains(verdict);
        let numbers: BTreeSet<u32> =
            rollout.pages.iter().filter(|it| is_wanted(it.0)).flat_map(|it| it.1).copied().collect();
        let mut items = Vec::new();
        for number in numbers {
            if (number as usize) < from / PAGE {
                continue;
            }
            let page = self.page(fleet, &rollout.id, number).await?;
            for (errand, index) in page.errands.iter().zip(page.index(0)..) {
                if index >= from && is_wanted(&errand.verdict()) {
                    if items.len() == limit {
                        return Ok(Listed { items, next: Some(index) });
                    }
                    items.push(Target {
                        command_id: rollout.command_id(index, errand),
                        errand: errand.clone(),
                    });
                }
            }
        }
        Ok(Listed { items, next: None })
    }

    pub async fn steer_rollout(
        &self,
        fleet: &Fleet,
        reach: &Reach,
        id: &RunId,
        steering: Steering,
    ) -> Result<Answered<Rollout>, Refusal> {
        until_won(|| async {
            let mut saved =
                self.load_within::<Rollout>(fleet, reach, id).await?.ok_or_else(|| unknown_rollout(id))?;
            saved.value.settle(self.now());
            let may_retry = !matches!(saved.value.state, RolloutState::Running | RolloutState::Cancelled);
            if steering == Steering::Retry
                && may_retry
                && !self.renew_without_effect(fleet, &mut saved).await?
            {
                return Ok(None);
            }
            if saved.value.steer(steering, self.now())? {
                return self.save_rollout(fleet, saved, Vec::new()).await;
            }
            Ok(Some(Answered { value: saved.value.redacted(), duplicate: true }))
        })
        .await
    }

    /// Makes unsent the devices whose receipts, as they are now, say that nothing acted. False if it lost a race.
    async fn renew_without_effect(
        &self,
        fleet: &Fleet,
        saved: &mut Versioned<Rollout>,
    ) -> Result<bool, Refusal> {
        if !saved.value.is_done() {
            return Err(saved.value.refuse("still has commands in flight. Retry it once they have ended."));
        }
        let unsuccessful = [Verdict::DidNotAct, Verdict::FailedAfterActing, Verdict::InDoubt];
        let numbers: BTreeSet<_> =
            unsuccessful.into_iter().flat_map(|it| saved.value.pages_with(it)).collect();
        for number in numbers {
            let mut page = self.page(fleet, &saved.value.id, number).await?;
            self.revise_page(fleet, &mut saved.value, &mut page).await?;
            for offset in page.offsets(Verdict::DidNotAct).collect::<Vec<_>>() {
                saved.value.change(&mut page.errands[offset], Errand::renew);
            }
            saved.value.index_page(&page);
            if !won(self.save(fleet, saved, vec![page.unguarded()]).await)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
