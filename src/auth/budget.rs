//! How much of one replica a token may use.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::model::{Code, Refusal};

/// About the KiB of params and payload that one token may have in flight, where a small command counts as
/// one. It is a quarter of what the engine takes from all callers.
const ROOM: usize = 16 * 1024;
/// The listings that one token may run at once. It is half of the connections that readers share.
const LISTINGS: usize = 4;
/// An idle token may spend this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    /// Calls a second, where each command of a batch counts as one.
    pub rate: u32,
    /// Open calls and streams.
    pub concurrency: u32,
}

impl Quota {
    pub const DEFAULT: Self = Self { rate: 100_000, concurrency: 10_000 };
    /// Enough for a person at a page. The minting token's quota is charged as well.
    pub const MINTED: Self = Self { rate: 100, concurrency: 100 };
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub requests: u32,
    pub calls: u32,
    pub room: usize,
}

pub(super) struct Budget {
    quota: Quota,
    used: Mutex<Used>,
    listings: Semaphore,
    /// The minting token's.
    parent: Option<Arc<Budget>>,
}

struct Used {
    /// When the requests so far will have been earned.
    paid_at: Instant,
    calls: u32,
    room: usize,
}

/// A part of a token's budget, given back when it is dropped.
#[must_use]
#[derive(Default)]
pub struct Share(Option<(Arc<Budget>, Cost)>);

impl Budget {
    pub fn new(quota: Quota, parent: Option<Arc<Self>>) -> Arc<Self> {
        let used = Mutex::new(Used { paid_at: Instant::now(), calls: 0, room: 0 });
        Arc::new(Self { quota, used, listings: Semaphore::new(LISTINGS), parent })
    }

    pub fn take(self: &Arc<Self>, cost: Cost) -> Result<Share, Refusal> {
        self.charge(cost, Instant::now()).map_err(|(reason, limit)| {
            let message = format!(
                "This token is at its limit of {limit}. This request stored and sent nothing. Send it again shortly."
            );
            Refusal::new(Code::ResourceExhausted, reason, message)
        })?;
        Ok(Share(Some((self.clone(), cost))))
    }

    pub async fn turn_to_list(&self) -> Option<SemaphorePermit<'_>> {
        self.parent.as_deref().unwrap_or(self).listings.acquire().await.ok()
    }

    /// A batch is never too large by itself: it runs into debt, which the next calls wait out.
    fn charge(&self, cost: Cost, now: Instant) -> Result<(), (&'static str, String)> {
        let Quota { rate, concurrency } = self.quota;
        let mut used = self.used();
        if cost.calls > 0 && used.paid_at >= now + BURST {
            return Err(("RATE_LIMITED", format!("{rate} requests a second")));
        }
        if used.calls + cost.calls > concurrency {
            return Err(("TOO_MANY_CALLS", format!("{concurrency} open calls")));
        }
        if cost.room > 0 && used.room > 0 && used.room + cost.room > ROOM {
            return Err(("TOO_MUCH_IN_FLIGHT", format!("{ROOM} commands or {} MiB in flight", ROOM / 1024)));
        }
        if let Some(parent) = &self.parent {
            parent.charge(cost, now)?;
        }
        used.paid_at = used.paid_at.max(now) + Duration::from_secs(cost.requests.into()) / rate.max(1);
        used.calls += cost.calls;
        used.room += cost.room;
        Ok(())
    }

    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let Some((budget, cost)) = &self.0 else { return };
        for budget in std::iter::successors(Some(budget), |budget| budget.parent.as_ref()) {
            let mut used = budget.used();
            used.calls -= cost.calls;
            used.room -= cost.room;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: Cost = Cost { requests: 1, calls: 1, room: 0 };

    fn refusal(budget: &Arc<Budget>, cost: Cost) -> Option<String> {
        budget.take(cost).err().map(|refusal| refusal.reason.into())
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_allows_one_second_at_once_and_a_batch_is_paid_for_afterwards() {
        let budget = Budget::new(Quota { rate: 10, concurrency: 1 }, None);
        let admitted = || (0..100).filter(|_| budget.take(CALL).is_ok()).count();
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(admitted(), 10);
        tokio::time::advance(Duration::from_millis(500)).await;
        assert_eq!(admitted(), 5);

        assert_eq!(refusal(&budget, Cost { requests: 30, calls: 0, room: 30 }), None);
        tokio::time::advance(Duration::from_secs(3)).await;
        assert_eq!(refusal(&budget, CALL).as_deref(), Some("RATE_LIMITED"));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(admitted(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn minted_tokens_share_the_budget_of_the_one_that_minted_them() {
        let parent = Budget::new(Quota { rate: 1000, concurrency: 2 }, None);
        let [first, second] =
            [(); 2].map(|()| Budget::new(Quota { rate: 1000, concurrency: 1 }, Some(parent.clone())));
        let held = first.take(CALL).unwrap();
        assert_eq!(refusal(&first, CALL).as_deref(), Some("TOO_MANY_CALLS"));
        let _held_too = parent.take(CALL).unwrap();
        assert_eq!(refusal(&second, CALL).as_deref(), Some("TOO_MANY_CALLS"));
        drop(held);
        assert_eq!(refusal(&second, CALL), None);
    }

    #[tokio::test(start_paused = true)]
    async fn listings_past_the_fourth_wait_their_turn() {
        use futures_util::FutureExt;
        let parent = Budget::new(Quota::DEFAULT, None);
        let minted = Budget::new(Quota::MINTED, Some(parent.clone()));
        let mut turns: Vec<_> = (0..5).filter_map(|_| parent.turn_to_list().now_or_never()).collect();
        assert!(turns.len() == LISTINGS && minted.turn_to_list().now_or_never().is_none());
        turns.pop();
        assert!(minted.turn_to_list().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_larger_than_the_room_goes_alone() {
        let budget = Budget::new(Quota::DEFAULT, None);
        let room = |room| Cost { room, ..Cost::default() };
        let held = budget.take(room(2 * ROOM)).unwrap();
        assert_eq!(refusal(&budget, room(1)).as_deref(), Some("TOO_MUCH_IN_FLIGHT"));
        assert_eq!(refusal(&budget, CALL), None);
        drop(held);
        assert_eq!(refusal(&budget, room(1)), None);
    }
}
