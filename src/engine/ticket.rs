//! Where the answers to one request's inputs gather.

use std::sync::Arc;

use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::Shared;
use crate::{
    machine::{Answer, Input},
    model::{Code, Command, DeviceId, JournalId, Refusal},
};

/// One input on its way to the machine.
pub struct Work {
    pub device: DeviceId,
    pub input: Input,
    pub ticket: Arc<Ticket>,
    pub slot: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patience {
    /// A caller that wants its answer, or a refusal if the database is down.
    Answer,
    /// The same, and then the outcome.
    Outcome,
    /// Nobody can be refused: the inputs are kept until they are stored.
    Endless,
}

pub struct Ticket {
    pub patience: Patience,
    /// The journal behind these reports, and how far it had got.
    pub mark: Option<(JournalId, u64)>,
    progress: Shared<Progress>,
    changed: Notify,
}

struct Progress {
    answers: Vec<Option<Result<Answer, Refusal>>>,
    unanswered: usize,
    /// Answered with a live command whose outcome is wanted.
    live: usize,
    awaits_outcomes: bool,
    /// Counts against the engine's memory until the ticket is over.
    room: Option<OwnedSemaphorePermit>,
}

impl Progress {
    fn is_over(&self) -> bool {
        self.unanswered == 0 && (self.live == 0 || !self.awaits_outcomes)
    }
}

impl Ticket {
    pub fn issue(
        inputs: Vec<(DeviceId, Input)>,
        patience: Patience,
        mark: Option<(JournalId, u64)>,
        room: Option<OwnedSemaphorePermit>,
    ) -> (Arc<Self>, Vec<Work>) {
        let progress = Progress {
            answers: inputs.iter().map(|_| None).collect(),
            unanswered: inputs.len(),
            live: 0,
            awaits_outcomes: patience == Patience::Outcome,
            room,
        };
        let ticket = Arc::new(Self { patience, mark, progress: progress.into(), changed: Notify::new() });
        let work = inputs.into_iter().enumerate();
        let work = work
            .map(|(slot, (device, input))| Work { device, input, ticket: ticket.clone(), slot })
            .collect();
        (ticket, work)
    }

    /// `live` promises a later call of `finish` for this slot.
    pub fn answer(&self, slot: usize, answer: Result<Answer, Refusal>, live: bool) {
        self.update(|progress| {
            progress.answers[slot] = Some(answer);
            progress.unanswered -= 1;
            progress.live += usize::from(live);
        });
    }

    pub fn finish(&self, slot: usize, outcome: Command) {
        self.update(|progress| {
            if let Some(Some(Ok(answer))) = progress.answers.get_mut(slot) {
                answer.command = Some(outcome);
            }
            progress.live -= 1;
        });
    }

    pub fn stop_awaiting_outcomes(&self) {
        self.progress.lock().awaits_outcomes = false;
    }

    pub fn is_over(&self) -> bool {
        self.progress.lock().is_over()
    }

    pub async fn over(&self) {
        while !self.is_over() {
            self.changed.notified().await;
        }
    }

    /// Call it once the ticket is over.
    pub fn take(&self) -> Vec<Result<Answer, Refusal>> {
        let lost =
            || Err(Refusal::new(Code::Internal, "NO_ANSWER", "The server dropped this request. Try again."));
        let answers = std::mem::take(&mut self.progress.lock().answers);
        answers.into_iter().map(|answer| answer.unwrap_or_else(lost)).collect()
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        change(&mut progress);
        if progress.is_over() {
            progress.room = None;
            self.changed.notify_one();
        }
    }
}
