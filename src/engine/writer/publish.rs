//! Carries out a committed batch: deliveries first, then answers, then the stream.

use std::collections::HashSet;

use super::{
    Writer,
    draft::{Decided, Draft},
    gather, let_others_run_beside,
};
use crate::{
    engine::{Head, Written, ticket::Patience},
    machine::{Answer, Input},
    model::Page,
};

impl Writer {
    pub(super) fn publish(&mut self, draft: Draft, written: Written) {
        let Draft { id, after: head, decided: mut stored, pages, .. } = draft;
        (self.races_in_a_row, self.batch_limit) = (0, (self.batch_limit * 2).min(gather::INPUTS));
        let_others_run_beside(stored.len());
        let lost: HashSet<_> = written.lost.iter().collect();
        self.requeue(stored.extract_if(.., |each| lost.contains(&each.share.device)).map(|each| each.share));
        self.links.instruct(stored.iter_mut().flat_map(|each| each.decision.instructions.drain(..)));
        let_others_run_beside(stored.len());

        let changed = stored.iter().filter(|each| each.decision.device_changed);
        self.tail.devices_changed(Some(&changed.map(|each| each.share.device.clone()).collect::<Vec<_>>()));
        let commands = stored.iter().flat_map(|each| each.view.commands.values()).map(Box::as_ref);
        self.engine.tallies.count(&self.fleet, self.engine.clock.now(), commands);
        for each in stored {
            self.keep(each, &written);
        }

        let pages = pages.into_iter().enumerate().map(|(index, mut entries)| {
            entries.retain(|entry| !lost.contains(&entry.device_id));
            self.engine.metrics.record(&self.fleet, &entries);
            Page { position: written.page(index), entries }
        });
        let pages = pages.collect();
        if written.previous == head.position {
            let head = Head { position: written.position, ..head };
            self.head = Some(head);
            self.tail.advance(head, Some(pages));
        } else {
            // Others committed first, and readers must get their pages before ours.
            self.own = Some(id);
        }
    }

    /// Answers one device's inputs and caches its view as the database now has it.
    fn keep(&mut self, Decided { share, mut view, decision, pages }: Decided, written: &Written) {
        let changed = view.commands.values_mut().filter(|tracked| tracked.changed);
        for (tracked, page) in changed.zip(pages) {
            tracked.has_first_job = tracked.starts_dispatched();
            let command = &mut tracked.command;
            command.number = command.number.index().map_or(command.number, |index| written.number(index));
            command.status.positions.extend(page.map(|index| written.page(index)));
            (tracked.stored_job, tracked.stored_outcome) =
                (tracked.job.is_some(), command.status.state.is_done());
            tracked.changed = false;
            if let Some(job) = tracked.job {
                self.sweeper.expect(job.due);
            }
        }
        for command in view.commands().filter(|command| command.status.state.is_done()) {
            self.waiters.finish(command);
        }
        for ((_, work), mut answer) in share.work.into_iter().zip(decision.answers) {
            // A lookup goes on to read the audit trail, whose newest page has only now got its position.
            if let (Input::Look(id), Ok(Answer { command: Some(receipt), .. })) = (&work.input, &mut answer)
                && let Some(tracked) = view.commands.get(id)
            {
                receipt.status.positions.clone_from(&tracked.command.status.positions);
            }
            let command = answer.as_ref().ok().and_then(|answer| answer.command.as_ref());
            let live =
                command.filter(|it| work.ticket.patience == Patience::Outcome && !it.status.state.is_done());
            let is_live = live.inspect(|command| self.waiters.add(command, &work)).is_some();
            work.ticket.answer(work.slot, answer, is_live);
        }
        for signal in decision.signals {
            self.engine.metrics.signal(&self.fleet, signal);
        }

        self.links.remember(&share.device, decision.blocked, decision.look_again);
        if decision.reload {
            self.pokes.insert(share.device);
        } else {
            view.trim(decision.flowing);
            self.cache.put(share.device, view);
        }
    }
}
