//! Carries one rollout forward. It holds only the pages that have a command in flight.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};

use super::{
    pace::is_reachable,
    pages::{PAGE, Page},
};
use crate::{
    automation::{
        Automation, BEAT, Kind,
        documents::{Stored, Versioned, won},
        drivers::Driven,
        errands::{spent, submission},
    },
    model::{
        Command, CommandId, Fleet, Refusal, Timestamp,
        automation::{Rollout, RolloutState, Source, Verdict},
        catalog::Catalog,
    },
};

/// A wait ends only when all of its commands have ended, so one slow device hides the others for this long.
const SHARED_WAIT: Duration = Duration::from_millis(250);
const LONE_WAIT: Duration = Duration::from_secs(30);
/// The fewest devices whose presence is read at once.
const CANDIDATES: usize = 32;
/// Devices that were passed over are looked at again at about this pace.
const REVISIT: Duration = Duration::from_micros(200);

impl Stored for Rollout {
    const KIND: Kind = Kind::Rollout;

    fn key(&self) -> String {
        self.id.to_string()
    }

    fn time(&self) -> Option<Timestamp> {
        Some(self.create_time)
    }

    fn due(&self) -> Option<Timestamp> {
        Some(self.expire_time).filter(|_| self.state < RolloutState::Finished)
    }
}

impl Driven for Rollout {
    fn is_done(&self) -> bool {
        Rollout::is_done(self)
    }

    fn source(&self) -> &Source {
        &self.source
    }

    async fn drive(saved: Versioned<Self>, automation: &Automation, fleet: &Fleet) -> Result<(), Refusal> {
        let (pages, changed, flights) = Default::default();
        let next_pass = Instant::now();
        Driver { automation, fleet, saved, pages, changed, flights, cursor: 0, next_pass }.run().await
    }
}

/// Some commands of one page, each with its offset there.
struct Flight {
    page: u32,
    offsets: Vec<usize>,
    receipts: Vec<Command>,
}

struct Driver<'a> {
    automation: &'a Automation,
    fleet: &'a Fleet,
    saved: Versioned<Rollout>,
    pages: BTreeMap<u32, Page>,
    changed: BTreeSet<u32>,
    flights: FuturesUnordered<BoxFuture<'a, Result<Flight, Refusal>>>,
    /// The next device of this pass.
    cursor: usize,
    next_pass: Instant,
}

fn patience(commands: usize) -> Duration {
    if commands == 1 { LONE_WAIT } else { SHARED_WAIT }
}

impl Driver<'_> {
    async fn run(mut self) -> Result<(), Refusal> {
        let catalog = self.automation.edition(self.fleet).await?.catalog;
        for number in self.saved.value.pages_with(Verdict::Live).collect::<Vec<_>>() {
            self.open(number).await?;
        }
        let mut flying_as = None;
        loop {
            let has_moved = self.saved.value.settle(self.automation.now());
            let released = self.release(&catalog).await?;
            if (has_moved || !self.changed.is_empty()) && !self.save().await? || self.saved.value.is_done() {
                return Ok(());
            }
            let is_running = self.saved.value.state == RolloutState::Running;
            if flying_as.replace(is_running) != Some(is_running) {
                self.flights.clear();
                let live: Vec<_> =
                    self.pages.values().map(|it| (it.number, it.offsets(Verdict::Live).collect())).collect();
                live.into_iter().for_each(|(page, offsets)| self.launch(page, offsets));
            } else if let Some((page, offsets)) = released {
                self.launch(page, offsets);
            }
            self.land().await?;
        }
    }

    async fn open(&mut self, number: u32) -> Result<(), Refusal> {
        if !self.pages.contains_key(&number) {
            let page = self.automation.page(self.fleet, &self.saved.value.id, number).await?;
            self.pages.insert(number, page);
        }
        Ok(())
    }

    /// Releases the next devices of one page that can be reached, as far as the pace allows.
    async fn release(&mut self, catalog: &Catalog) -> Result<Option<(u32, Vec<usize>)>, Refusal> {
        let allowance = self.saved.value.allowance(self.automation.now());
        if allowance == 0 || Instant::now() < self.next_pass {
            return Ok(None);
        }
        let (rollout, cursor) = (&self.saved.value, self.cursor);
        let Some(number) =
            rollout.pages_with(Verdict::Unsent).find(|number| *number as usize >= cursor / PAGE)
        else {
            (self.cursor, self.next_pass) =
                (0, Instant::now() + BEAT + REVISIT * rollout.count(Verdict::Unsent));
            return Ok(None);
        };
        self.open(number).await?;
        let (rollout, Some(page)) = (&mut self.saved.value, self.pages.get_mut(&number)) else {
            return Ok(None);
        };
        let ahead = page.offsets(Verdict::Unsent).filter(|offset| page.index(*offset) >= cursor);
        let candidates: Vec<_> = ahead.take(allowance.max(CANDIDATES)).collect();
        let ids: Vec<_> = candidates.iter().map(|offset| page.errands[*offset].device.clone()).collect();
        let devices = self.automation.devices(self.fleet, &ids).await?;

        let (name, now, mut released) = (rollout.plan.type_name.clone(), self.automation.now(), Vec::new());
        let kind = catalog.command_type(&name)?;
        if candidates.is_empty() {
            self.cursor = page.index(PAGE);
        }
        for offset in candidates {
            if released.len() == allowance {
                break;
            }
            self.cursor = page.index(offset) + 1;
            let errand = &mut page.errands[offset];
            let timeout = match devices.get(&errand.device) {
                Some(view) if !is_reachable(view) => continue,
                Some(view) => catalog.policy(&name, kind, &view.id, &view.device.labels).dispatch_timeout,
                // It has been removed, and the engine's refusal will say so.
                None => kind.policy.dispatch_timeout,
            };
            rollout.release(errand, timeout, now);
            released.push(offset);
            self.changed.insert(number);
        }
        self.close_idle_pages();
        Ok(Some((number, released)))
    }

    fn close_idle_pages(&mut self) {
        let (current, changed) = (self.cursor / PAGE, &self.changed);
        let live = self.saved.value.pages.get(&Verdict::Live);
        self.pages.retain(|number, _| {
            *number as usize == current
                || changed.contains(number)
                || live.is_some_and(|live| live.contains(number))
        });
    }

    /// False if another has written the rollout, and so drives it now.
    async fn save(&mut self) -> Result<bool, Refusal> {
        let mut documents = Vec::new();
        for page in std::mem::take(&mut self.changed).iter().filter_map(|number| self.pages.get(number)) {
            self.saved.value.index_page(page);
            documents.push(page.unguarded());
        }
        self.saved.value.update_time = self.automation.now();
        won(self.automation.save(self.fleet, &mut self.saved, documents).await)
    }

    /// Submits what has been released, or takes it back if the rollout has stopped.
    fn launch(&mut self, page: u32, offsets: Vec<usize>) {
        let (automation, fleet, rollout) = (self.automation, self.fleet, &self.saved.value);
        let Some(open) = self.pages.get(&page).filter(|_| !offsets.is_empty()) else { return };
        let submissions: Vec<_> = (offsets.iter())
            .map(|offset| {
                let errand = &open.errands[*offset];
                let id = rollout.command_id(open.index(*offset), errand);
                submission(id, errand, &rollout.plan.type_name, &rollout.plan.params, &rollout.source)
            })
            .collect();
        let (is_running, actor) = (rollout.state == RolloutState::Running, rollout.source.actor.clone());
        self.flights.push(Box::pin(async move {
            if is_running {
                let receipts = automation.send(fleet, submissions, patience(offsets.len())).await?;
                return Ok(Flight { page, offsets, receipts });
            }
            let ids: Vec<CommandId> = submissions.iter().map(|it| it.spec.id.clone()).collect();
            let mut receipts =
                automation.send(fleet, submissions.into_iter().map(spent).collect(), Duration::ZERO).await?;
            automation.withdraw(fleet, &ids, &mut receipts, &actor).await?;
            Ok(Flight { page, offsets, receipts })
        }));
    }

    /// Waits until there is something to do, and takes in every flight that has answered by then.
    async fn land(&mut self) -> Result<(), Refusal> {
        let (rollout, now) = (&self.saved.value, self.automation.now());
        let pause = match rollout.room() {
            0 => BEAT,
            _ => rollout
                .next_release
                .since(now)
                .max(self.next_pass.saturating_duration_since(Instant::now()))
                .min(BEAT),
        };
        let mut landed = match (pause.is_zero(), self.flights.is_empty()) {
            (true, _) => self.flights.next().now_or_never().flatten(),
            (false, true) => sleep(pause).map(|()| None).await,
            (false, false) => timeout(pause, self.flights.next()).await.ok().flatten(),
        };
        while let Some(flight) = landed {
            self.take(flight?);
            landed = self.flights.next().now_or_never().flatten();
        }
        Ok(())
    }

    fn take(&mut self, Flight { page, offsets, receipts }: Flight) {
        let (rollout, Some(open)) = (&mut self.saved.value, self.pages.get_mut(&page)) else { return };
        let (ended, live): (Vec<_>, Vec<_>) =
            offsets.into_iter().zip(receipts).partition(|(_, receipt)| receipt.status.state.is_done());
        for (offset, receipt) in ended {
            let id = rollout.command_id(open.index(offset), &open.errands[offset]);
            rollout.take_outcome(&mut open.errands[offset], &id, &receipt);
            self.changed.insert(page);
        }
        let (offsets, live): (Vec<_>, Vec<_>) = live.into_iter().unzip();
        let (automation, fleet) = (self.automation, self.fleet);
        if !live.is_empty() {
            self.flights.push(Box::pin(async move {
                let receipts = automation.follow(fleet, &live, patience(live.len())).await?;
                Ok(Flight { page, offsets, receipts })
            }));
        }
    }
}
