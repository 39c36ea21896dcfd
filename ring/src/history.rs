//! Decides from one pass over the ring how to answer an attempt. It touches no flash.

use crate::{
    Answer, Attempt, Delivery, NotSent, Outcome, Unknown,
    sectors::Header,
    slot::{CRC, Ending, Head, Kind, Slot},
};

/// What the ring holds that bears on one attempt.
pub struct History<'a, const SLOT: usize> {
    attempt: Attempt<'a>,
    /// Absent for a query.
    delivery: Option<&'a Delivery<'a>>,
    pub lane: u32,
    boot: u32,
    /// The attempt's own slot.
    own: Option<(Kind, Answer<SLOT>)>,
    /// The command's newest attempt that may have acted.
    run: Option<(Head, Answer<SLOT>)>,
    /// A slot shows that the command ran, though the run itself may have been dropped.
    has_run: bool,
    /// The command's highest fence.
    newest: u64,
    lane_fence: u64,
    lane_is_busy: bool,
    pinned: usize,
}

pub enum Verdict<const SLOT: usize> {
    Answer(Answer<SLOT>),
    /// Save a slot of this kind, and then give the answer.
    Save(Kind, Answer<SLOT>),
    Begin,
}

/// What became of the attempt in a slot.
pub fn fate<const SLOT: usize>(slot: &Slot<SLOT>, head: &Head, boot: u32) -> Answer<SLOT> {
    match (head.kind, slot.ending()) {
        (Kind::Barred(cause), _) => Answer::NotSent(cause),
        (Kind::IdReused, _) => Answer::IdReused,
        (Kind::Copy, _) => Answer::Unknown(Unknown::Forgotten),
        (Kind::Begun, Ending::Blank) if head.boot == boot => Answer::Running,
        (Kind::Begun, Ending::Blank | Ending::Torn) => Answer::Unknown(Unknown::Interrupted),
        (Kind::Begun, Ending::Withdrawn) => Answer::NotSent(NotSent::Late),
        (Kind::Begun, Ending::Outcome(_)) => Answer::Finished(Outcome(slot.clone())),
    }
}

impl<'a, const SLOT: usize> History<'a, SLOT> {
    pub fn new(attempt: Attempt<'a>, delivery: Option<&'a Delivery<'a>>, boot: u32) -> Self {
        Self {
            attempt,
            delivery,
            lane: delivery.map_or(0, |delivery| CRC.checksum(delivery.lane.as_bytes())),
            boot,
            own: None,
            run: None,
            has_run: false,
            newest: 0,
            lane_fence: 0,
            lane_is_busy: false,
            pinned: 0,
        }
    }

    pub fn note(&mut self, slot: &Slot<SLOT>, head: Head) {
        let (ran, answer) = (slot.ran(&head), fate(slot, &head, self.boot));
        self.pinned += usize::from(slot.is_pinned(&head));
        if ran && head.lane == self.lane {
            self.lane_fence = self.lane_fence.max(head.fence);
            self.lane_is_busy |= answer == Answer::Running;
        }
        if slot.command_id() != self.attempt.command_id {
            return;
        }
        self.newest = self.newest.max(head.fence);
        self.has_run |= ran || matches!(head.kind, Kind::Copy | Kind::IdReused);
        if ran && self.run.as_ref().is_none_or(|(newest, _)| newest.fence < head.fence) {
            self.run = Some((head, answer.clone()));
        }
        if head.fence == self.attempt.fence {
            self.own = Some((head.kind, answer));
        }
    }

    pub fn judge(&self, header: &Header, capacity: usize) -> Verdict<SLOT> {
        let fence = self.attempt.fence;
        let is_new = fence > self.newest.max(header.floor);
        // With a slot of its own, a new fence comes under the floor when its command is forgotten.
        let settle =
            |kind, answer| if is_new { Verdict::Save(kind, answer) } else { Verdict::Answer(answer) };
        let bar = |cause| settle(Kind::Barred(cause), Answer::NotSent(cause));
        let stored = || self.run.as_ref().map_or(Answer::Unknown(Unknown::Forgotten), |(_, it)| it.clone());
        let is_ours = self.attempt.journal == Some(header.journal);

        if self
            .delivery
            .zip(self.run.as_ref())
            .is_some_and(|(it, (run, _))| it.fingerprint != run.fingerprint)
        {
            return settle(Kind::IdReused, Answer::IdReused);
        }
        match &self.own {
            Some((Kind::Copy, _)) => return Verdict::Answer(stored()),
            Some((_, answer)) => return Verdict::Answer(answer.clone()),
            None if fence == 0 => return Verdict::Answer(stored()),
            None if fence <= header.floor => return Verdict::Answer(Answer::Unknown(Unknown::Forgotten)),
            None => {}
        }
        // A later attempt's outcome may be a rejection, and the journal before this one may have acted.
        if !is_ours && self.run.as_ref().is_some_and(|(run, _)| fence < run.fence) {
            return Verdict::Answer(Answer::Unknown(Unknown::OtherJournal));
        }
        let may_repeat = self.delivery.is_some_and(|delivery| delivery.repeatable)
            && (is_new && is_ours && stored() == Answer::Unknown(Unknown::Interrupted));
        if self.has_run && !may_repeat {
            settle(Kind::Copy, stored())
        } else if !is_ours {
            Verdict::Answer(Answer::Unknown(Unknown::OtherJournal))
        } else if self.delivery.is_none() || !is_new {
            bar(NotSent::NeverBegun)
        } else if fence < self.lane_fence {
            bar(NotSent::StaleFence)
        } else if self.lane_is_busy {
            bar(NotSent::LaneBusy)
        } else if self.pinned + 1 >= capacity {
            // The last slot is kept for bars.
            bar(NotSent::Full)
        } else {
            Verdict::Begin
        }
    }
}
