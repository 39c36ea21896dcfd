//! The ring of sectors. One is always spare, and the newest header says which others are live.
//!
//! To move on, the spare is erased and takes the oldest sector's pinned slots. Its header is written
//! last, and that one write makes it live, retires the oldest and raises the floor. Nothing about the
//! ring is kept in memory, so a failed write cannot leave the two at odds.

use core::ops::Range;

use embedded_storage::nor_flash::NorFlash;

use crate::{
    Error,
    slot::{Content, Head, Slot},
};

const MAGIC: [u8; 4] = *b"AOR1";
/// Magic, sectors, sector size, slot size, word size, number, first, journal and floor.
const HEADER_BYTES: usize = 4 + 4 * 4 + 4 + 4 + 8 + 8;

/// Takes a sector's first slot. Its seal is set once a newer sector exists.
#[derive(Clone, Copy)]
pub struct Header {
    /// Counts up for ever, and gives the sector's place.
    number: u32,
    /// The number of the oldest live sector.
    first: u32,
    pub journal: u64,
    /// The highest fence of any slot that has been dropped.
    pub floor: u64,
}

pub struct Sectors<F, const SLOT: usize> {
    flash: F,
    count: u32,
}

impl<F: NorFlash, const SLOT: usize> Sectors<F, SLOT> {
    /// Small pages are erased in groups.
    const SIZE: u32 = (4 * SLOT).next_multiple_of(F::ERASE_SIZE) as u32;
    const SLOTS: u32 = Self::SIZE / SLOT as u32 - 1;
    pub const BLANK: Slot<SLOT> = {
        let aligned = SLOT.is_multiple_of(F::WRITE_SIZE) && SLOT.is_multiple_of(F::READ_SIZE);
        assert!(aligned, "SLOT must be a multiple of the flash's read and write sizes");
        assert!(Slot::<SLOT>::is_big_enough(F::WRITE_SIZE), "SLOT is too small for this flash");
        assert!(SLOT <= 1 << 15, "SLOT must be at most 32 KiB");
        Slot::blank(F::WRITE_SIZE)
    };

    pub fn new(flash: F) -> Result<Self, Error<F::Error>> {
        let count = u32::try_from(flash.capacity()).unwrap_or(u32::MAX) / Self::SIZE;
        if count < 2 { Err(Error::TooSmall) } else { Ok(Self { flash, count }) }
    }

    /// The slots of all the sectors that can be live at once.
    pub fn capacity(&self) -> usize {
        ((self.count - 1) * Self::SLOTS) as usize
    }

    fn start(&self, number: u32) -> u32 {
        number % self.count * Self::SIZE
    }

    fn places(&self, number: u32) -> impl Iterator<Item = u32> + use<F, SLOT> {
        let start = self.start(number);
        (1..=Self::SLOTS).map(move |index| start + index * SLOT as u32)
    }

    fn read(&mut self, place: u32) -> Result<Slot<SLOT>, Error<F::Error>> {
        let mut slot = Self::BLANK;
        self.flash.read(place, &mut slot.bytes).map_err(Error::Flash)?;
        Ok(slot)
    }

    /// Writes one part of a slot, and reads it back.
    pub fn write(
        &mut self,
        place: u32,
        slot: &Slot<SLOT>,
        part: Range<usize>,
    ) -> Result<(), Error<F::Error>> {
        let bytes = &slot.bytes[part.clone()];
        self.flash.write(place + part.start as u32, bytes).map_err(Error::Flash)?;
        if self.read(place)?.bytes[part] == *bytes { Ok(()) } else { Err(Error::NotWritten) }
    }

    pub fn mark(&mut self, place: u32, word: Range<usize>) -> Result<(), Error<F::Error>> {
        let mut zeros = Self::BLANK;
        zeros.bytes.fill(0);
        self.write(place, &zeros, word)
    }

    /// A header counts only under the geometry that it was written with.
    fn geometry(&self) -> [[u8; 4]; 4] {
        [self.count, Self::SIZE, SLOT as u32, F::WRITE_SIZE as u32].map(u32::to_le_bytes)
    }

    /// The header in this sector's place, and whether it is sealed.
    fn header(&mut self, number: u32) -> Result<Option<(Header, bool)>, Error<F::Error>> {
        let slot = self.read(self.start(number))?;
        let header = slot.checked(0, HEADER_BYTES).and_then(|mut fields| {
            (fields.take()? == MAGIC && fields.take::<16>()? == self.geometry().as_flattened())
                .then_some(())?;
            Some(Header {
                number: u32::from_le_bytes(fields.take()?),
                first: u32::from_le_bytes(fields.take()?),
                journal: u64::from_le_bytes(fields.take()?),
                floor: u64::from_le_bytes(fields.take()?),
            })
        });
        Ok(header.map(|header| (header, !slot.is_blank(slot.seal()))))
    }

    fn find_newest(&mut self) -> Result<Option<(Header, bool)>, Error<F::Error>> {
        (0..self.count).try_fold(None, |newest: Option<(Header, bool)>, place| {
            Ok(self.header(place)?.into_iter().chain(newest).max_by_key(|(header, _)| header.number))
        })
    }

    fn newest(&mut self) -> Result<Header, Error<F::Error>> {
        match self.find_newest()? {
            Some((header, false)) => Ok(header),
            // A seal means that there was a newer one.
            Some((_, true)) | None => Err(Error::Damaged),
        }
    }

    /// Shows every live attempt to `visit`, with its place.
    pub fn scan(&mut self, mut visit: impl FnMut(u32, &Slot<SLOT>, Head)) -> Result<Header, Error<F::Error>> {
        let newest = self.newest()?;
        for number in newest.first..=newest.number {
            if self.header(number)?.is_none_or(|(header, _)| header.number != number) {
                return Err(Error::Damaged);
            }
            for place in self.places(number) {
                if let Some((slot, head)) = self.attempt(place)? {
                    visit(place, &slot, head);
                }
            }
        }
        Ok(newest)
    }

    fn attempt(&mut self, place: u32) -> Result<Option<(Slot<SLOT>, Head)>, Error<F::Error>> {
        let slot = self.read(place)?;
        match slot.content() {
            Content::Blank | Content::Torn => Ok(None),
            Content::Decayed => Err(Error::Damaged),
            Content::Sealed(head) => Ok(Some((slot, head))),
        }
    }

    /// Starts an empty journal in the spare sector, so that the old one ends in a single write.
    pub fn format(&mut self, journal: u64) -> Result<(), Error<F::Error>> {
        let number = self.find_newest()?.map_or(0, |(header, _)| header.number + 1);
        self.erase(number)?;
        self.commit(Header { number, first: number, journal, floor: 0 })
    }

    /// Even a sector that looks blank is erased, since its last erase may have been cut short.
    fn erase(&mut self, number: u32) -> Result<(), Error<F::Error>> {
        let start = self.start(number);
        self.flash.erase(start, start + Self::SIZE).map_err(Error::Flash)
    }

    fn commit(&mut self, header: Header) -> Result<(), Error<F::Error>> {
        let mut slot = Self::BLANK;
        let part = slot.put(
            0,
            &[
                &MAGIC,
                self.geometry().as_flattened(),
                &header.number.to_le_bytes(),
                &header.first.to_le_bytes(),
                &header.journal.to_le_bytes(),
                &header.floor.to_le_bytes(),
            ],
        );
        self.write(self.start(header.number), &slot, part)?;
        self.seal_before(header)
    }

    /// Without this, decay in the newest header would silently turn the journal back in time.
    pub fn seal_before(&mut self, newest: Header) -> Result<(), Error<F::Error>> {
        let Some(number) = newest.number.checked_sub(1) else { return Ok(()) };
        match self.header(number)? {
            Some((_, false)) => self.mark(self.start(number), Self::BLANK.seal()),
            Some((_, true)) | None => Ok(()),
        }
    }

    /// The place for the next slot. At least one slot in the ring must not be pinned.
    pub fn make_room(&mut self) -> Result<u32, Error<F::Error>> {
        for _ in 0..=self.count {
            let (newest, mut free) = (self.newest()?, None);
            for place in self.places(newest.number) {
                free = if self.read(place)?.is_blank(0..SLOT) { free.or(Some(place)) } else { None };
            }
            match free {
                Some(place) => return Ok(place),
                None => self.move_on(newest)?,
            }
        }
        // Only an erase that does nothing leads here.
        Err(Error::NotWritten)
    }

    fn move_on(&mut self, newest: Header) -> Result<(), Error<F::Error>> {
        let mut next = Header { number: newest.number + 1, ..newest };
        self.erase(next.number)?;
        if next.number - next.first == self.count - 1 {
            let mut free = self.start(next.number);
            for place in self.places(next.first) {
                match self.attempt(place)? {
                    Some((slot, head)) if slot.is_pinned(&head) => {
                        free += SLOT as u32;
                        self.copy(free, &slot)?;
                    }
                    Some((_, head)) => next.floor = next.floor.max(head.fence),
                    None => {}
                }
            }
            next.first += 1;
        }
        self.commit(next)
    }

    /// Leaves blank words alone, because some flash lets a word be programmed only once.
    fn copy(&mut self, place: u32, slot: &Slot<SLOT>) -> Result<(), Error<F::Error>> {
        let end = slot.seal().start;
        let last = (0..end).rfind(|index| !slot.is_blank(*index..index + 1)).unwrap_or_default();
        self.write(place, slot, 0..(last + 1).next_multiple_of(F::WRITE_SIZE))?;
        self.mark(place, slot.seal())
    }
}
