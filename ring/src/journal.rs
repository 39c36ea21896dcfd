//! The calls that firmware makes.

use embedded_storage::nor_flash::NorFlash;

use crate::{
    Answer, Attempt, Delivery, Error, NotSent, Unacknowledged,
    history::{History, Verdict, fate},
    sectors::Sectors,
    slot::{Head, ID_BYTES, Kind, Slot},
};

/// Takes the whole of `F`, so give it a partition. Each attempt takes `SLOT` bytes.
pub struct Journal<F, const SLOT: usize = 256> {
    sectors: Sectors<F, SLOT>,
    id: u64,
    /// Higher than that of any slot from before this opening, which tells running from interrupted.
    boot: u32,
}

/// A slot, with its place in the flash.
struct Found<const SLOT: usize> {
    place: u32,
    slot: Slot<SLOT>,
    answer: Answer<SLOT>,
}

impl<F: NorFlash, const SLOT: usize> Journal<F, SLOT> {
    /// Flash that is blank, decayed or holds anything else becomes an empty journal with the ID
    /// `new_id`. That must be random, or at least one that this device has never had.
    pub fn open(flash: F, new_id: u64) -> Result<Self, Error<F::Error>> {
        let (mut sectors, mut boot) = (Sectors::new(flash)?, 0);
        let id = match sectors.scan(|_, _, head| boot = head.boot.max(boot)) {
            Ok(newest) => sectors.seal_before(newest).map(|()| newest.journal)?,
            Err(Error::Damaged) => sectors.format(new_id).map(|()| new_id)?,
            Err(error) => return Err(error),
        };
        Ok(Self { sectors, id, boot: boot + 1 })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// The most attempts that can be running or waiting for their acknowledgement.
    pub fn capacity(&self) -> usize {
        self.sectors.capacity() - 1
    }

    /// `None` means: act now, once, and then call [`Self::finish`]. Otherwise report the answer.
    ///
    /// `in_time` says whether the deadline is still ahead. It is asked last of all, since an erase
    /// can take seconds.
    pub fn begin(
        &mut self,
        delivery: &Delivery,
        in_time: impl FnOnce() -> bool,
    ) -> Result<Option<Answer<SLOT>>, Error<F::Error>> {
        match self.decide(delivery.attempt, Some(delivery))? {
            Decided::Answered(answer) => Ok(Some(answer)),
            Decided::Begun(..) if in_time() => Ok(None),
            Decided::Begun(place, mut slot) => {
                let part = slot.put_ending(None);
                self.sectors.write(place, &slot, part)?;
                Ok(Some(Answer::NotSent(NotSent::Late)))
            }
        }
    }

    /// Answers a query or a cancel. An attempt that has not begun is barred for good.
    pub fn query(&mut self, attempt: &Attempt) -> Result<Answer<SLOT>, Error<F::Error>> {
        Ok(match self.decide(*attempt, None)? {
            Decided::Answered(answer) => answer,
            Decided::Begun(..) => Answer::Running,
        })
    }

    /// Saves the outcome of a running attempt. Its space is set aside, so this never erases.
    pub fn finish(&mut self, command_id: &str, fence: u64, outcome: &[u8]) -> Result<(), Error<F::Error>> {
        let found = self.find_pinned(command_id, fence)?.filter(|found| found.answer == Answer::Running);
        let Found { place, mut slot, .. } = found.ok_or(Error::NotRunning)?;
        if outcome.len() > slot.outcome_room() {
            return Err(Error::OutcomeTooLong { room: slot.outcome_room() });
        }
        let part = slot.put_ending(Some(outcome));
        self.sectors.write(place, &slot, part)
    }

    /// Lets the ring drop an outcome when its turn comes. Anything else is ignored.
    pub fn acknowledge(&mut self, command_id: &str, fence: u64) -> Result<(), Error<F::Error>> {
        match self.find_pinned(command_id, fence)?.filter(|found| found.answer != Answer::Running) {
            Some(found) => self.sectors.mark(found.place, found.slot.acknowledgement()),
            None => Ok(()),
        }
    }

    /// The ended attempt with the lowest fence above `after` that is yet to be acknowledged. Start at 0.
    pub fn unacknowledged(&mut self, after: u64) -> Result<Option<Unacknowledged<SLOT>>, Error<F::Error>> {
        let mut next: Option<Unacknowledged<SLOT>> = None;
        self.sectors.scan(|_, slot, head| {
            let is_sooner = head.fence > after && next.as_ref().is_none_or(|next| head.fence < next.fence);
            if is_sooner && slot.is_pinned(&head) {
                let answer = fate(slot, &head, self.boot);
                if answer != Answer::Running {
                    next = Some(Unacknowledged { slot: slot.clone(), fence: head.fence, answer });
                }
            }
        })?;
        Ok(next)
    }

    fn find_pinned(&mut self, command_id: &str, fence: u64) -> Result<Option<Found<SLOT>>, Error<F::Error>> {
        let mut found = None;
        self.sectors.scan(|place, slot, head| {
            if head.fence == fence && slot.command_id() == command_id && slot.is_pinned(&head) {
                found = Some(Found { place, slot: slot.clone(), answer: fate(slot, &head, self.boot) });
            }
        })?;
        Ok(found)
    }

    /// Judges an attempt, and saves the slot that the verdict calls for.
    fn decide(
        &mut self,
        attempt: Attempt,
        delivery: Option<&Delivery>,
    ) -> Result<Decided<SLOT>, Error<F::Error>> {
        if attempt.command_id.len() > ID_BYTES {
            return Err(Error::IdTooLong);
        }
        let mut history = History::new(attempt, delivery, self.boot);
        let newest = self.sectors.scan(|_, slot, head| history.note(slot, head))?;
        let (kind, answer) = match history.judge(&newest, self.sectors.capacity()) {
            Verdict::Answer(answer) => return Ok(Decided::Answered(answer)),
            Verdict::Save(kind, answer) => (kind, Some(answer)),
            Verdict::Begin => (Kind::Begun, None),
        };
        let fingerprint = delivery.map_or(0, |delivery| delivery.fingerprint);
        let head = Head { kind, boot: self.boot, fence: attempt.fence, lane: history.lane, fingerprint };
        let (place, mut slot) = (self.sectors.make_room()?, Sectors::<F, SLOT>::BLANK);
        let part = slot.put_head(&head, attempt.command_id);
        self.sectors.write(place, &slot, part)?;
        self.sectors.mark(place, slot.seal())?;
        Ok(answer.map_or(Decided::Begun(place, slot), Decided::Answered))
    }
}

enum Decided<const SLOT: usize> {
    Answered(Answer<SLOT>),
    Begun(u32, Slot<SLOT>),
}
