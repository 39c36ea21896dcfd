//! Reads for a batch, and writes it. Nothing leaves here on a commit that was not confirmed.

use std::{pin::pin, time::Duration};

use futures_util::future::poll_immediate;
use tokio::time::{Instant, sleep};

use super::{
    Writer,
    draft::{Draft, WARY_FOR},
    gather::{Share, Size},
    let_others_run_beside,
};
use crate::{
    engine::{Store, StoreError, StoreResult, Written, ticket::Patience},
    machine::Named,
    model::Fleet,
};

/// How long to go on asking what became of a write whose reply was lost.
const SETTLE_FOR: Duration = Duration::from_secs(2);
pub const RACES_IN_A_ROW: u32 = 100;

impl Writer {
    pub(super) async fn process(&mut self, mut shares: Vec<Share>, size: Size) -> StoreResult<()> {
        let is_wary = Instant::now() < self.wary_until;
        let must_read = shares.is_empty()
            || self.own.is_some()
            || shares.iter().any(|share| !share.can_guess(is_wary))
            || Instant::now() >= self.read_at();
        let named = match self.prepare(&mut shares, must_read).await {
            Ok(Some(named)) => named,
            unread => {
                self.requeue(shares);
                return unread.map(drop);
            }
        };
        // A view that turned out stale may have lost a command that its inputs name.
        self.requeue(
            shares.extract_if(.., |share| must_read && !share.names_read && share.names_strangers()),
        );

        let mut draft = Draft::after(self.head.unwrap_or_default());
        draft.size = size;
        self.decide(&mut draft, shares, &named);
        if !must_read && draft.has_refusal {
            return self.recover(draft.into_shares(), StoreError::Raced);
        }
        if must_read && !draft.decided.iter().any(|each| each.changes_anything()) {
            // The read has just shown that these decisions rest on current state.
            let position = draft.after.position;
            self.publish(draft, Written { previous: position, position, lost: Vec::new() });
            return Ok(());
        }
        self.commit(draft).await
    }

    async fn prepare(&mut self, shares: &mut [Share], must_read: bool) -> StoreResult<Option<Named>> {
        let named = match self.head.filter(|_| must_read) {
            Some(head) => self.read(shares, head).await?,
            None => Some(Named::default()),
        };
        if self.settings.is_none() {
            self.settings = Some(self.engine.store.settings(&self.fleet).await?.0);
        }
        Ok(named)
    }

    /// Stores the draft, and then each that was decided meanwhile, for as long as no other writer comes between.
    async fn commit(&mut self, mut draft: Draft) -> StoreResult<()> {
        let (store, fleet) = (self.engine.store.clone(), self.fleet.clone());
        let mut unpublished = None;
        loop {
            let (written, mut ahead) = {
                let mut writing = pin!(write(&*store, &fleet, &draft));
                // The statement goes out first, so that the database works while we publish.
                let at_once = poll_immediate(&mut writing).await;
                if let Some((earlier, written)) = unpublished.take() {
                    self.publish(earlier, written);
                }
                let mut ahead = self.ahead_of(&draft);
                let written = match at_once {
                    Some(written) => written,
                    None => tokio::select! {
                        biased;
                        written = writing => written,
                        never = self.decide_ahead(&mut ahead) => match never {},
                    },
                };
                (written, ahead)
            };
            let is_unrivalled =
                written.as_ref().is_ok_and(|it| it.previous == draft.after.position && it.lost.is_empty());
            if is_unrivalled && !ahead.draft.decided.is_empty() {
                self.decide_queued(&mut ahead);
            }
            let mut next = ahead.draft;
            match written {
                Ok(written) if is_unrivalled && !next.decided.is_empty() && !next.has_refusal => {
                    next.after.position = written.position;
                    unpublished = Some((std::mem::replace(&mut draft, next), written));
                }
                Ok(written) => {
                    self.requeue(next.into_shares());
                    self.publish(draft, written);
                    return Ok(());
                }
                Err(error) => {
                    self.requeue(next.into_shares());
                    return self.recover(draft.into_shares(), error);
                }
            }
        }
    }

    /// The views were changed by a batch that is not known to be stored, so they are dropped.
    fn recover(&mut self, mut shares: Vec<Share>, error: StoreError) -> StoreResult<()> {
        let inputs: usize = shares.iter().map(|share| share.work.len()).sum();
        let mut refuse = |is_refused: fn(&Patience) -> bool| {
            for share in &mut shares {
                for (_, work) in share.work.extract_if(.., |(_, work)| is_refused(&work.ticket.patience)) {
                    work.ticket.answer(work.slot, Err(error.clone().into()), false);
                }
            }
        };
        let is_outage = match &error {
            StoreError::Raced => {
                self.wary_until = Instant::now() + WARY_FOR;
                self.races_in_a_row += 1;
                self.races_in_a_row > RACES_IN_A_ROW
            }
            // Halve the batch until the input at fault stands alone, so that it fails no neighbour.
            StoreError::Refused(_) if inputs > 1 => {
                self.batch_limit = inputs / 2;
                false
            }
            StoreError::Refused(_) => {
                tracing::error!(fleet = %self.fleet, %error, "The database refused a write");
                refuse(|_| true);
                inputs == 0
            }
            StoreError::ReplyLost(_) => {
                refuse(|patience| *patience != Patience::Endless);
                true
            }
            StoreError::Unavailable(_) => true,
        };
        self.requeue(shares);
        if is_outage { Err(error) } else { Ok(()) }
    }
}

/// Writes, and after a lost reply finds out whether the write committed.
async fn write(store: &dyn Store, fleet: &Fleet, draft: &Draft) -> StoreResult<Written> {
    let_others_run_beside(draft.decided.len());
    let batch = &draft.batch();
    let cause = match store.write(fleet, batch).await {
        Err(StoreError::ReplyLost(cause)) => cause,
        answered => return answered,
    };
    let give_up_at = Instant::now() + SETTLE_FOR;
    loop {
        match store.settle(fleet, batch).await {
            Ok(Some(written)) => return Ok(written),
            Ok(None) => return Err(StoreError::Unavailable(cause)),
            Err(_) if Instant::now() < give_up_at => sleep(super::RETRY_PAUSE).await,
            Err(_) => return Err(StoreError::ReplyLost(cause)),
        }
    }
}
