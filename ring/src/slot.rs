//! One attempt's place in flash. Its parts are programmed one after another, each once:
//!
//! ```text
//! | head, CRC | ending, CRC | ... | seal | acknowledgement |
//! ```
//!
//! The seal follows the head. So a bad head with no seal is a torn write, on which nothing was ever
//! based, and a bad head with a seal is decay.

use core::{fmt, ops::Range};

use crc::{CRC_32_ISCSI, Crc};

use crate::NotSent;

pub static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
pub const ID_BYTES: usize = 128;
const ERASED: u8 = 0xff;
const CRC_BYTES: usize = 4;
/// Kind, ID length, boot, fence, lane and fingerprint. The ID follows.
const HEAD_BYTES: usize = 1 + 1 + 4 + 8 + 4 + 8;
/// Kind and length. The outcome follows.
const ENDING_BYTES: usize = 1 + 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Begun,
    /// Answered with the fate of an earlier attempt at the same command.
    Copy,
    IdReused,
    Barred(NotSent),
}

/// A kind is stored as its place here.
const KINDS: [Kind; 8] = [
    Kind::Begun,
    Kind::Copy,
    Kind::IdReused,
    Kind::Barred(NotSent::NeverBegun),
    Kind::Barred(NotSent::Late),
    Kind::Barred(NotSent::StaleFence),
    Kind::Barred(NotSent::LaneBusy),
    Kind::Barred(NotSent::Full),
];

#[derive(Clone, Copy)]
pub struct Head {
    pub kind: Kind,
    /// Which opening of the journal wrote it.
    pub boot: u32,
    pub fence: u64,
    /// A digest of the lane's name. Two lanes that collide act as one, which is safe.
    pub lane: u32,
    pub fingerprint: u64,
}

pub enum Content {
    Blank,
    Torn,
    Decayed,
    Sealed(Head),
}

pub enum Ending<'a> {
    Blank,
    Torn,
    /// The deadline passed while the head was being written.
    Withdrawn,
    Outcome(&'a [u8]),
}

#[derive(Clone)]
pub struct Slot<const SLOT: usize> {
    pub bytes: [u8; SLOT],
    /// The flash's unit of writing.
    word: usize,
}

impl<const SLOT: usize> Slot<SLOT> {
    pub const fn blank(word: usize) -> Self {
        Self { bytes: [ERASED; SLOT], word }
    }

    /// Whether the longest ID leaves room for an ending.
    pub const fn is_big_enough(word: usize) -> bool {
        (HEAD_BYTES + ID_BYTES + CRC_BYTES).next_multiple_of(word) + ENDING_BYTES + CRC_BYTES + 2 * word
            <= SLOT
    }

    pub fn seal(&self) -> Range<usize> {
        SLOT - 2 * self.word..SLOT - self.word
    }

    pub fn acknowledgement(&self) -> Range<usize> {
        SLOT - self.word..SLOT
    }

    pub fn is_blank(&self, part: Range<usize>) -> bool {
        self.bytes[part.clone()] == [ERASED; SLOT][part]
    }

    /// Lays out these fields and their CRC from `start`, and returns the words that they take.
    pub fn put(&mut self, start: usize, fields: &[&[u8]]) -> Range<usize> {
        let mut end = start;
        for field in fields {
            self.bytes[end..][..field.len()].copy_from_slice(field);
            end += field.len();
        }
        let crc = CRC.checksum(&self.bytes[start..end]);
        self.bytes[end..][..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
        start..(end + CRC_BYTES).next_multiple_of(self.word)
    }

    /// These bytes, if the CRC that follows them is right.
    pub fn checked(&self, start: usize, length: usize) -> Option<Fields<'_>> {
        let (fields, crc) = self.bytes.get(start..start + length + CRC_BYTES)?.split_at(length);
        (CRC.checksum(fields).to_le_bytes() == crc).then_some(Fields(fields))
    }

    pub fn put_head(&mut self, head: &Head, command_id: &str) -> Range<usize> {
        let kind = KINDS.iter().take_while(|kind| **kind != head.kind).count();
        self.put(
            0,
            &[
                &[kind as u8, command_id.len() as u8],
                &head.boot.to_le_bytes(),
                &head.fence.to_le_bytes(),
                &head.lane.to_le_bytes(),
                &head.fingerprint.to_le_bytes(),
                command_id.as_bytes(),
            ],
        )
    }

    pub fn content(&self) -> Content {
        if self.is_blank(0..SLOT) {
            Content::Blank
        } else if self.is_blank(self.seal()) {
            Content::Torn
        } else {
            self.head().map_or(Content::Decayed, Content::Sealed)
        }
    }

    fn head(&self) -> Option<Head> {
        let mut fields = self.checked(0, self.head_length())?;
        let [kind, _] = fields.take()?;
        Some(Head {
            kind: *KINDS.get(usize::from(kind))?,
            boot: u32::from_le_bytes(fields.take()?),
            fence: u64::from_le_bytes(fields.take()?),
            lane: u32::from_le_bytes(fields.take()?),
            fingerprint: u64::from_le_bytes(fields.take()?),
        })
    }

    fn head_length(&self) -> usize {
        HEAD_BYTES + usize::from(self.bytes[1]).min(ID_BYTES)
    }

    pub fn command_id(&self) -> &str {
        str::from_utf8(&self.bytes[HEAD_BYTES..self.head_length()]).unwrap_or_default()
    }

    fn ending_part(&self) -> Range<usize> {
        (self.head_length() + CRC_BYTES).next_multiple_of(self.word)..self.seal().start
    }

    pub fn outcome_room(&self) -> usize {
        self.ending_part().len() - ENDING_BYTES - CRC_BYTES
    }

    /// With no outcome, the attempt is withdrawn.
    pub fn put_ending(&mut self, outcome: Option<&[u8]>) -> Range<usize> {
        let (kind, outcome) = (u8::from(outcome.is_some()), outcome.unwrap_or_default());
        self.put(self.ending_part().start, &[&[kind], &(outcome.len() as u16).to_le_bytes(), outcome])
    }

    pub fn ending(&self) -> Ending<'_> {
        let part = self.ending_part();
        if self.is_blank(part.clone()) {
            return Ending::Blank;
        }
        let length = u16::from_le_bytes([self.bytes[part.start + 1], self.bytes[part.start + 2]]);
        match self.checked(part.start, ENDING_BYTES + usize::from(length).min(SLOT)) {
            Some(Fields([0, _, _])) => Ending::Withdrawn,
            Some(Fields([1, _, _, outcome @ ..])) => Ending::Outcome(outcome),
            _ => Ending::Torn,
        }
    }

    /// Whether an action began that may have had an effect.
    pub fn ran(&self, head: &Head) -> bool {
        head.kind == Kind::Begun && !matches!(self.ending(), Ending::Withdrawn)
    }

    /// Whether the ring must carry it along. Even a torn acknowledgement was meant, so it counts.
    pub fn is_pinned(&self, head: &Head) -> bool {
        self.ran(head) && self.is_blank(self.acknowledgement())
    }
}

pub struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}

/// The bytes that an action was finished with.
#[derive(Clone)]
pub struct Outcome<const SLOT: usize = 256>(pub(crate) Slot<SLOT>);

impl<const SLOT: usize> core::ops::Deref for Outcome<SLOT> {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        if let Ending::Outcome(outcome) = self.0.ending() { outcome } else { &[] }
    }
}

impl<const SLOT: usize> PartialEq for Outcome<SLOT> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<const SLOT: usize> Eq for Outcome<SLOT> {}

impl<const SLOT: usize> fmt::Debug for Outcome<SLOT> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{}\"", self.escape_ascii())
    }
}
