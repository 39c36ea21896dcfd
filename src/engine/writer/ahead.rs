//! Decides the next batch while the database stores this one, so that neither waits for the other.
//!
//! It takes only devices whose views are in the cache, and those of a batch that is not yet published are not. So
//! no decision rests on one that may yet fail, and the write checks it like any other.

use std::{convert::Infallible, time::Duration};

use tokio::time::Instant;

use super::{Message, Writer, draft::Draft, gather::can_guess};
use crate::machine::Named;

/// The next batch, and its bounds.
pub struct Ahead {
    pub draft: Draft,
    /// The inputs of the commit that is in flight.
    in_flight: usize,
    /// Until then nothing calls for a turn of its own.
    until: Instant,
}

impl Writer {
    pub(super) fn ahead_of(&self, in_flight: &Draft) -> Ahead {
        // Beside a replica that writes, most drafts would be wasted.
        let is_free = self.pokes.is_empty() && !self.heard_peer_within(Duration::from_secs(1));
        Ahead {
            draft: Draft::after(in_flight.after),
            in_flight: in_flight.size.inputs,
            until: if is_free { self.next_alarm(self.read_at()) } else { Instant::now() },
        }
    }

    /// Adds inputs to the draft as they come. Safe to cancel.
    pub(super) async fn decide_ahead(&mut self, ahead: &mut Ahead) -> Infallible {
        while self.decide_queued(ahead)
            && let Some(message) = self.inbox.recv().await
        {
            self.receive_work(message);
        }
        std::future::pending().await
    }

    /// Takes the front of the queue, up to the first input that has to wait. False if that leaves no point in waiting for more.
    pub(super) fn decide_queued(&mut self, Ahead { draft, in_flight, until }: &mut Ahead) -> bool {
        let now = Instant::now();
        if now >= *until {
            return false;
        }
        while self.held.is_none()
            && let Ok(message) = self.inbox.try_recv()
        {
            self.receive_work(message);
        }
        if self.held.is_some() {
            return false;
        }
        let is_wary = now < self.wary_until;
        let ready = self.queue.iter().take(self.room(&draft.size, *in_flight)).take_while(|work| {
            self.cache.peek(&work.device).is_some_and(|view| can_guess(view, &work.input, is_wary))
        });
        if let ready @ 1.. = ready.count() {
            let shares = self.gather(ready, &mut draft.size);
            self.decide(draft, shares, &Named::default());
        }
        self.queue.is_empty()
    }

    /// A stream must not come or go between a decision and its instructions.
    fn receive_work(&mut self, message: Message) {
        match message {
            Message::Work(_) | Message::Wake => self.receive(message),
            Message::Attach(..) | Message::Drain(..) | Message::Detach(_) => self.held = Some(message),
        }
    }
}
