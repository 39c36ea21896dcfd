//! Brings each reply to the one attempt that it answers, even late.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
};

use tokio::sync::{mpsc, oneshot};

use super::gateway::lock;
use crate::worker::{Attempt, Outcome, Setback, Succeeded};

/// The unanswered attempts that are remembered. Beyond this, the oldest stays unknown.
pub(super) const OVERDUE: usize = 10_000;

pub(super) struct Replies {
    book: Mutex<Book>,
    late: mpsc::Sender<(Attempt, Outcome)>,
}

#[derive(Default)]
struct Book {
    awaited: HashMap<u64, oneshot::Sender<Outcome>>,
    overdue: HashMap<u64, Attempt>,
    oldest_first: VecDeque<u64>,
}

impl Replies {
    pub fn new(late: mpsc::Sender<(Attempt, Outcome)>) -> Self {
        Self { book: Mutex::default(), late }
    }

    /// Follow with `forget` or `give_up`.
    pub fn expect(&self, request: u64) -> oneshot::Receiver<Outcome> {
        let (tell, reply) = oneshot::channel();
        lock(&self.book).awaited.insert(request, tell);
        reply
    }

    pub fn forget(&self, request: u64) {
        lock(&self.book).awaited.remove(&request);
    }

    /// From now on its reply is a late outcome.
    pub fn give_up(&self, request: u64, attempt: &Attempt) {
        let mut book = lock(&self.book);
        if book.awaited.remove(&request).is_some() {
            book.overdue.insert(request, attempt.clone());
            book.oldest_first.push_back(request);
            if book.oldest_first.len() > OVERDUE {
                book.oldest_first.pop_front().map(|oldest| book.overdue.remove(&oldest));
            }
        }
    }

    pub fn answer(&self, request: u64, outcome: Outcome) {
        let mut book = lock(&self.book);
        if let Some(tell) = book.awaited.remove(&request) {
            let _ = tell.send(outcome);
        } else if let Some(attempt) = book.overdue.remove(&request) {
            // If it is full, the command stays unknown.
            let _ = self.late.try_send((attempt, without_device_text(outcome)));
        }
    }
}

/// The params are gone by now, so a sensitive one that the device echoes could not be masked.
fn without_device_text(outcome: Outcome) -> Outcome {
    outcome.map(|_| Succeeded::replied()).map_err(|mut setback| {
        if let Setback::Rejected(cause) | Setback::Failed { cause, .. } = &mut setback {
            cause.message = "The device answered late, with an error.".into();
        }
        setback
    })
}
