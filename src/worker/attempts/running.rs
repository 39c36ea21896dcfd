//! Starts a handler once "begun" is durable, and reports its outcome once that is durable too.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Attempts, CROWD, Claim, Conclusion, Input, Order, Then, rules,
    supervise::{Afterwards, Ended, Notice},
};
use crate::{
    model::{Fence, ReportStatus},
    wire::pb,
    worker::{
        Handler, Journal,
        execution::Signals,
        journal::Key,
        outbox::Outgoing,
        reports::{
            self, BEGUN_NOT_SAVED, EXECUTION_TIMEOUT, JOURNAL_FAILED, NEVER_BEGUN, START_DEADLINE,
            WORKER_STOPPING,
        },
    },
};

/// An attempt that ends within this is reported in one request, which is one commit at the server.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(25);
/// One that has ended gets that long again, this many times, for its outcome to be saved. Otherwise a busy worker
/// would double the server's work.
const POSTPONEMENTS: u8 = 4;

pub struct Running {
    pub(super) claim: Box<Claim>,
    signals: Arc<Signals>,
}

impl Running {
    pub fn fence(&self) -> Fence {
        self.claim.attempt.fence
    }

    pub fn status(&self) -> pb::Report {
        if self.signals.timed_out.initialized() {
            EXECUTION_TIMEOUT.unknown()
        } else {
            reports::plain(ReportStatus::Executing)
        }
    }

    pub fn cancel(&self) {
        // A second cancel changes nothing.
        let _ = self.signals.cancelled.set(());
    }
}

impl<J: Journal, H: Handler> Attempts<J, H> {
    pub(super) fn after_save(&mut self, durable: bool, thens: Vec<Then>) {
        for then in thens {
            match then {
                Then::Start(order, claim) if durable => {
                    self.unsaved.insert(claim.record.key.clone(), claim.record.clone());
                    self.start(order, claim);
                }
                Then::Start(order, claim) => self.withdraw(&order, claim, BEGUN_NOT_SAVED),
                Then::Report(conclusion) => self.report(*conclusion, durable),
            }
        }
        // Each would wake the worker for nothing.
        while self.announcements.pop_front_if(|(_, _, key)| !self.busy.contains_key(key)).is_some() {}
    }

    fn start(&mut self, order: Box<Order>, claim: Box<Claim>) {
        let key = claim.record.key.clone();
        let current = self.sample.filter(|_| self.sample_is_current);
        let late = current.is_none() && self.now() >= order.start_before;
        let Some(busy) = self.busy.get_mut(&key) else { return };
        let cancels =
            |input: &Input| matches!(input, Input::Cancel(cancel) if cancel.fence >= claim.attempt.fence);
        if busy.deferred.iter().any(cancels) {
            return self.withdraw(&order, claim, NEVER_BEGUN);
        } else if self.stopping {
            return self.withdraw(&order, claim, WORKER_STOPPING);
        } else if late {
            return self.withdraw(&order, claim, START_DEADLINE);
        }
        let Some(sample) = current else { return self.held.push((order, claim)) };

        let signals = Arc::<Signals>::default();
        self.handlers.spawn(self.supervisor.clone().run(order, sample, signals.clone()));
        busy.unannounced = Some(claim.attempt.fence);
        busy.running = Some(Running { claim, signals });
        self.announcements.push_back((Instant::now() + ANNOUNCE_AFTER, 0, key));
        for input in mem::take(&mut busy.deferred) {
            self.take(input);
        }
    }

    pub(super) fn release_held(&mut self) {
        for (order, claim) in mem::take(&mut self.held) {
            self.start(order, claim);
        }
    }

    /// Gives up an attempt that holds its lane and that no handler has seen.
    fn withdraw(&mut self, order: &Order, claim: Box<Claim>, finding: reports::Finding) {
        let (command_id, correlation_id) =
            (claim.attempt.command_id.as_str(), &order.delivery.correlation_id);
        tracing::info!(command_id, correlation_id, reason = finding.0, "{}", finding.1);
        self.finish(*claim, finding.report(ReportStatus::NotSent), Afterwards::default());
    }

    pub(super) fn end(&mut self, Ended { key, report, afterwards }: Ended) {
        let Some(busy) = self.busy.get_mut(&key) else { return };
        if !afterwards.called || report.status() == pb::ReportStatus::NotSent {
            busy.unannounced = None;
        }
        if let Some(running) = busy.running.take() {
            self.finish(*running.claim, report, afterwards);
        }
    }

    fn finish(&mut self, claim: Claim, report: pb::Report, afterwards: Afterwards) {
        let Claim { attempt, record, earlier } = claim;
        let record = match report.status() {
            pb::ReportStatus::NotSent => rules::with_bar(&record, &attempt, earlier, report.clone().into()),
            _ => rules::with_outcome(&record, &report),
        };
        let (fence, ran) = (attempt.fence, Some((attempt, afterwards)));
        self.conclude(Conclusion { record: Arc::new(record), fence, report, ran });
    }

    /// Saves the record, and then reports.
    pub(super) fn conclude(&mut self, conclusion: Conclusion) {
        self.busy.entry(conclusion.record.key.clone()).or_default();
        self.commits.stage(conclusion.record.clone(), Then::Report(Box::new(conclusion)));
    }

    fn report(&mut self, Conclusion { record, fence, report, ran }: Conclusion, durable: bool) {
        let key = &record.key;
        let busy = self.busy.remove(key).unwrap_or_default();
        let (report, on_disk) = if durable {
            self.unsaved.insert(key.clone(), record.clone());
            if record.run.as_ref().is_some_and(|run| !run.is_unknown()) {
                self.supervisor.handler.recorded(&key.device, &key.command, fence);
            }
            let report = match &record.bar {
                Some(bar) => self.witness().vouched(report, &bar.journal),
                None => report,
            };
            (report, Some(record.clone()))
        } else {
            // The record may be stored all the same, and marking an older one as saved would overwrite it.
            if let Some(stored) = self.journal().find(key).ok().flatten().filter(|stored| !stored.saved) {
                self.unsaved.insert(key.clone(), stored);
            }
            (JOURNAL_FAILED.unknown(), self.unsaved.get(key).filter(|older| older.is_begun()).cloned())
        };
        let report =
            pb::Report { with_steps: busy.unannounced.is_some(), ..reports::addressed(report, key, fence) };
        self.outbox.push(Outgoing { report, record: on_disk });

        let waiting = ran.map(|(attempt, afterwards)| {
            self.supervisor.devices.table().report(&key.device, fence, afterwards.observed);
            if afterwards.probe {
                self.probes.ask(key.device.clone());
            }
            self.lanes.free(&attempt)
        });
        for input in busy.deferred.into_iter().chain(waiting.into_iter().flatten().map(Input::Deliver)) {
            self.take(input);
        }
    }

    pub(super) fn notice(&mut self, Notice { key, fence, report }: Notice) {
        let running = self.busy.get(&key).and_then(|busy| busy.running.as_ref());
        let progress = report.status() == pb::ReportStatus::Executing;
        if running.is_none_or(|running| running.fence() != fence)
            || (progress && self.outbox.waiting() > CROWD)
        {
            return;
        }
        self.announce(&key);
        self.answer(&key, fence, report);
    }

    pub fn next_announcement(&self) -> Option<Instant> {
        self.announcements.front().map(|(time, ..)| *time)
    }

    pub fn announce_due(&mut self, now: Instant) {
        while let Some((_, postponed, key)) = self.announcements.pop_front_if(|(time, ..)| *time <= now) {
            if postponed < POSTPONEMENTS && self.busy.get(&key).is_some_and(|busy| busy.running.is_none()) {
                self.announcements.push_back((now + ANNOUNCE_AFTER, postponed + 1, key));
            } else {
                self.announce(&key);
            }
        }
    }

    fn announce(&mut self, key: &Key) {
        if let Some(fence) = self.busy.get_mut(key).and_then(|busy| busy.unannounced.take()) {
            self.answer(key, fence, reports::plain(ReportStatus::Accepted));
            self.answer(key, fence, reports::plain(ReportStatus::Executing));
        }
    }

    /// Begins nothing more, and tells every handler that its time is up.
    pub fn stop(&mut self) {
        self.stopping = true;
        for running in self.busy.values().filter_map(|busy| busy.running.as_ref()) {
            // It may have timed out already.
            let _ = running.signals.timed_out.set(());
        }
        self.tidy();
    }
}
