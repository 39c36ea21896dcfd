//! Says from memory that the archive lacks a command, which is true of nearly every delivery.

use sha2::{Digest, Sha256};

use super::Key;

/// Three bytes a record, for about one false hit in ten thousand.
const RECORDS: usize = 700_000;
const LINES: usize = 1 << 15;

/// It is stored, so it must never change.
pub fn hash(key: &Key) -> u64 {
    let digest =
        Sha256::new().chain_update(&*key.device).chain_update([0]).chain_update(&*key.command).finalize();
    digest[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// The generations of the archive, oldest first, in groups that share a Bloom filter.
#[derive(Default)]
pub struct Filters(Vec<Filter>);

struct Filter {
    /// A record sets one bit in each word of one line, so a lookup reads one place in memory.
    lines: Vec<[u64; 8]>,
    records: usize,
    generations: Vec<u64>,
}

fn place(hash: u64) -> (usize, impl Iterator<Item = u64>) {
    ((hash >> 48) as usize % LINES, (0..8).map(move |word| 1 << (hash >> (6 * word) & 63)))
}

impl Filters {
    pub fn add(&mut self, generation: u64, hashes: impl Iterator<Item = u64>) {
        let new = || Filter { lines: vec![[0; 8]; LINES], records: 0, generations: Vec::new() };
        let mut filter = self.0.pop_if(|newest| newest.records < RECORDS).unwrap_or_else(new);
        for (line, bits) in hashes.map(place) {
            filter.lines[line].iter_mut().zip(bits).for_each(|(word, bit)| *word |= bit);
            filter.records += 1;
        }
        filter.generations.push(generation);
        self.0.push(filter);
    }

    pub fn remove(&mut self, generation: u64) {
        self.0.retain_mut(|filter| {
            filter.generations.retain(|kept| *kept != generation);
            !filter.generations.is_empty()
        });
    }

    /// The generations that may have the hash, newest first.
    pub fn candidates(&self, hash: u64) -> Vec<u64> {
        let may_have = |filter: &&Filter| {
            let (line, bits) = place(hash);
            filter.lines[line].iter().zip(bits).all(|(word, bit)| word & bit != 0)
        };
        self.0.iter().filter(may_have).flat_map(|filter| &filter.generations).rev().copied().collect()
    }
}
