//! The write-ahead log: numbered, checksummed frames in two halves that are filled in turn.
//!
//! A frame is its position, its length, a checksum and some records. The log ends where the next
//! position is missing, so a torn frame and the leftovers of an earlier round are both ignored.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use super::{
    Record, codec,
    layout::{HALF_BYTES, LOG_START, Salt},
};

const HEAD_BYTES: usize = 16;
/// A frame takes no more records once it has this many bytes.
const FULL_FRAME: usize = 192 << 10;
/// Leaves room after that for a record with the largest result.
const LARGEST_FRAME: usize = 512 << 10;

/// Where a half begins.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub half: u64,
    /// The position of the last frame before it.
    pub position: u64,
}

pub struct Log {
    file: File,
    salt: Salt,
    half: u64,
    offset: usize,
    position: u64,
    frame: Vec<u8>,
}

impl Log {
    pub fn new(file: File, salt: Salt, start: Mark) -> Self {
        Self { file, salt, half: start.half, offset: 0, position: start.position, frame: Vec::new() }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// It does not depend on the next frame's size, so a failed write is always retried in its own
    /// place, and two frames never share a position.
    pub fn is_full(&self) -> bool {
        self.offset + LARGEST_FRAME > HALF_BYTES as usize
    }

    /// Goes on in the other half, whose records must be in the archive.
    pub fn turn(&mut self) -> Mark {
        (self.half, self.offset) = (1 - self.half, 0);
        Mark { half: self.half, position: self.position }
    }

    /// Reads the current half, and moves to the end of its frames.
    pub fn replay(&mut self) -> io::Result<Vec<Arc<Record>>> {
        // A killed process may have left a frame that we can read and that is not durable yet.
        self.file.sync_data()?;
        let mut half = vec![0; HALF_BYTES as usize];
        self.file.read_exact_at(&mut half, self.start())?;
        let mut records = Vec::new();
        while let Some(body) = self.body(&half[self.offset..], self.position + 1) {
            records.extend(codec::decode_all(body)?);
            self.offset += HEAD_BYTES + body.len();
            self.position += 1;
        }
        // Only the last frame can be torn. Reading damage as the end would forget what came after.
        let mut turned = vec![0; LARGEST_FRAME];
        self.file.read_exact_at(&mut turned, LOG_START + (1 - self.half) * HALF_BYTES)?;
        let mut nearby = self.offset..half.len().min(self.offset + LARGEST_FRAME + 1);
        if nearby.any(|offset| self.is_past_the_end(&half[offset..])) || self.is_past_the_end(&turned) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "a write in the middle fails its checksum",
            ));
        }
        Ok(records)
    }

    /// Makes the first of the records durable, as many as fit a frame, and returns how many.
    pub fn append(&mut self, records: &[Arc<Record>]) -> io::Result<usize> {
        let mut frame = std::mem::take(&mut self.frame);
        frame.clear();
        frame.resize(HEAD_BYTES, 0);
        let mut taken = 0;
        while taken < records.len() && frame.len() < FULL_FRAME {
            codec::encode(&records[taken], &mut frame);
            taken += 1;
        }
        if frame.len() > LARGEST_FRAME {
            return Err(io::Error::other("a record is too large"));
        }
        let (head, body) = frame.split_at_mut(HEAD_BYTES);
        head.copy_from_slice(&self.head(self.position + 1, body));
        self.file.write_all_at(&frame, self.start() + self.offset as u64)?;
        self.file.sync_data()?;
        self.offset += frame.len();
        self.position += 1;
        self.frame = frame;
        Ok(taken)
    }

    /// Whether `bytes` begin with a frame that was written after the one that is missing.
    fn is_past_the_end(&self, bytes: &[u8]) -> bool {
        let position = bytes.first_chunk().map_or(0, |start| u64::from_le_bytes(*start));
        position > self.position + 1 && self.body(bytes, position).is_some()
    }

    fn start(&self) -> u64 {
        LOG_START + self.half * HALF_BYTES
    }

    fn head(&self, position: u64, body: &[u8]) -> [u8; HEAD_BYTES] {
        let mut head = [0; HEAD_BYTES];
        head[..8].copy_from_slice(&position.to_le_bytes());
        head[8..12].copy_from_slice(&(body.len() as u32).to_le_bytes());
        let mut checksum = crc32fast::Hasher::new();
        [&self.salt, &head[..12], body].into_iter().for_each(|part| checksum.update(part));
        head[12..].copy_from_slice(&checksum.finalize().to_le_bytes());
        head
    }

    /// The records of the frame with this position, if `bytes` begin with all of it.
    fn body<'a>(&self, bytes: &'a [u8], position: u64) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(*bytes.strip_prefix(&position.to_le_bytes())?.first_chunk()?);
        let body = bytes.get(HEAD_BYTES..)?.get(..length as usize)?;
        bytes.starts_with(&self.head(position, body)).then_some(body)
    }
}
