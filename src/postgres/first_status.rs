//! The status of a command that went out as it was created. Nearly every command's row keeps one for good, and packed
//! whole it would be a quarter of that row.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{
    Attempt, Cause, Command, Effect, Epoch, Fence, JournalId, State, Status, Timestamp, WorkerId, reason,
};

#[derive(Serialize, Deserialize)]
pub struct FirstStatus {
    epoch: Epoch,
    /// Fences follow the clock, so this is small.
    fence_past_creation: u64,
    worker: WorkerId,
    /// The SDK's journals have UUIDs.
    journal: [u8; 16],
}

impl FirstStatus {
    /// `None` unless the whole status follows from it.
    pub fn of(Command { terms, status, .. }: &Command) -> Option<Self> {
        let attempt = status.attempts.first()?;
        let first = Self {
            epoch: status.epoch,
            fence_past_creation: attempt.fence.0.checked_sub(terms.create_time.0.unsigned_abs())?,
            worker: attempt.worker.clone(),
            journal: Uuid::try_parse(&attempt.journal).ok()?.into_bytes(),
        };
        (first.status(terms.create_time) == *status).then_some(first)
    }

    /// Stored rows rest on this, so it must never give another status.
    pub fn status(&self, create_time: Timestamp) -> Status {
        let fence = Fence(create_time.0.unsigned_abs().saturating_add(self.fence_past_creation));
        let journal = Uuid::from_bytes(self.journal).hyphenated();
        let journal = JournalId::trusted(journal.encode_lower(&mut Uuid::encode_buffer()));
        Status {
            state: State::Dispatched,
            effect: Effect::Possible,
            step: 2,
            attempts: vec![Attempt::new(fence, self.worker.clone(), journal, create_time)],
            ..Status::created(Cause::server(reason::DISPATCHED), create_time, self.epoch)
        }
    }
}
