//! NOR flash: a write only clears bits, an erase only sets them, and power can fail in mid-byte.
//! It panics at what real parts forbid: a misaligned access, or programming a word twice.

use std::{cell::RefCell, rc::Rc};

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};

/// The order in which an operation's bytes change.
#[derive(Clone, Copy, Debug, Default)]
pub enum Tear {
    #[default]
    Forwards,
    Backwards,
    /// All at once, so a cut leaves each byte done, untouched or in between.
    Everywhere,
}

#[derive(Clone, Default)]
pub struct Chip {
    pub bytes: Vec<u8>,
    /// Bytes that have been programmed since an erase last left them blank.
    used: Vec<bool>,
    /// The power fails at this byte, counting those of writes and erases.
    pub cut: Option<(usize, Tear)>,
    pub changed: usize,
    pub erases: Vec<u32>,
    pub ignores_writes: bool,
}

impl Chip {
    fn change(&mut self, start: usize, target: &[u8], erasing: bool) -> Result<(), NorFlashErrorKind> {
        let (left, tear) =
            self.cut.map_or((usize::MAX, Tear::Forwards), |(at, tear)| (at - self.changed, tear));
        let whole = left >= target.len();
        if whole && erasing {
            self.bytes[start..][..target.len()].copy_from_slice(target);
            self.used[start..][..target.len()].copy_from_slice(&vec![false; target.len()]);
            self.changed += target.len();
            return Ok(());
        }
        let mut random = Random(self.changed.wrapping_add(left) as u64);
        for (index, wanted) in target.iter().enumerate() {
            let turn = if matches!(tear, Tear::Backwards) { target.len() - 1 - index } else { index };
            let reached = match tear {
                _ if whole => 0xff,
                Tear::Everywhere if random.below(target.len()) < left => 0xff,
                Tear::Everywhere => (random.below(256) * random.below(2)) as u8,
                _ if turn == left => random.below(256) as u8,
                _ if turn < left => 0xff,
                _ => 0,
            };
            let (byte, used) = (&mut self.bytes[start + index], &mut self.used[start + index]);
            let before = *byte;
            *byte = if erasing { before | reached } else { before & (wanted | !reached) };
            *used = if erasing { *used && *byte != 0xff } else { whole || *byte != before };
        }
        self.changed += target.len().min(left);
        if whole { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }
}

/// Clones share one chip.
#[derive(Clone)]
pub struct Flash<const WORD: usize, const PAGE: usize>(pub Rc<RefCell<Chip>>);

impl<const WORD: usize, const PAGE: usize> Flash<WORD, PAGE> {
    pub fn blank(size: usize) -> Self {
        let (bytes, used, erases) = (vec![0xff; size], vec![false; size], vec![0; size / PAGE]);
        Self(Rc::new(RefCell::new(Chip { bytes, used, erases, ..Chip::default() })))
    }

    /// Another chip with the same contents.
    pub fn fork(&self) -> Self {
        Self(Rc::new(RefCell::new(self.0.borrow().clone())))
    }

    pub fn cut_after(&self, bytes: usize, tear: Tear) {
        let mut chip = self.0.borrow_mut();
        chip.cut = Some((chip.changed + bytes, tear));
    }

    pub fn restore_power(&self) {
        self.0.borrow_mut().cut = None;
    }
}

impl<const WORD: usize, const PAGE: usize> ErrorType for Flash<WORD, PAGE> {
    type Error = NorFlashErrorKind;
}

impl<const WORD: usize, const PAGE: usize> ReadNorFlash for Flash<WORD, PAGE> {
    const READ_SIZE: usize = WORD;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len()).unwrap();
        bytes.copy_from_slice(&self.0.borrow().bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.borrow().bytes.len()
    }
}

impl<const WORD: usize, const PAGE: usize> NorFlash for Flash<WORD, PAGE> {
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = PAGE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to).unwrap();
        let (mut chip, from, to) = (self.0.borrow_mut(), from as usize, to as usize);
        chip.erases[from / PAGE..to / PAGE].iter_mut().for_each(|erases| *erases += 1);
        chip.change(from, &vec![0xff; to - from], true)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len()).unwrap();
        let (mut chip, start) = (self.0.borrow_mut(), offset as usize);
        assert!(!chip.used[start..][..bytes.len()].contains(&true), "{offset} is programmed twice");
        if chip.ignores_writes { Ok(()) } else { chip.change(start, bytes, false) }
    }
}

/// SplitMix64.
#[derive(Clone)]
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }
}
