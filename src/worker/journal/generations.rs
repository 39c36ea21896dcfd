//! One generation of the archive: records sorted by hash and packed into blocks.

use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::{
    Key, Record,
    codec::{self, Reader},
    filter,
};
use crate::model::Timestamp;

/// By generation and by the last hash in the block. A block is a run of hashes, each with its record.
pub const BLOCKS: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("blocks");
/// When each generation is worth pruning, and its hashes, from which the filters are built.
pub const GENERATIONS: TableDefinition<u64, (i64, &[u8])> = TableDefinition::new("generations");

/// With its key, a block fills a page of redb's.
const BLOCK_BYTES: usize = 4000;

/// Returns what it stored in `GENERATIONS`, unless there were no records.
pub fn write(
    transaction: &WriteTransaction,
    generation: u64,
    records: Vec<&Record>,
) -> Result<Option<(Timestamp, Vec<u8>)>, redb::Error> {
    if records.is_empty() {
        return Ok(None);
    }
    // Each rewrite then drops at least half, so a few long-lived records neither pin the rest nor
    // have them rewritten over and over.
    let mut times: Vec<_> = records.iter().map(|record| record.keep_until).collect();
    let due = *times.select_nth_unstable(records.len() / 2).1;

    let mut records: Vec<_> = records.into_iter().map(|record| (filter::hash(&record.key), record)).collect();
    records.sort_unstable_by_key(|(hash, _)| *hash);
    let mut blocks = transaction.open_table(BLOCKS)?;
    let (mut block, mut encoded, mut last) = (Vec::new(), Vec::new(), 0);
    for (hash, record) in &records {
        encoded.clear();
        codec::encode(record, &mut encoded);
        if !block.is_empty() && block.len() + encoded.len() > BLOCK_BYTES && *hash != last {
            blocks.insert((generation, last), block.as_slice())?;
            block.clear();
        }
        block.extend(hash.to_le_bytes());
        codec::put(&encoded, &mut block);
        last = *hash;
    }
    blocks.insert((generation, last), block.as_slice())?;

    let hashes: Vec<_> = records.iter().flat_map(|(hash, _)| hash.to_le_bytes()).collect();
    transaction.open_table(GENERATIONS)?.insert(generation, (due.0, hashes.as_slice()))?;
    Ok(Some((due, hashes)))
}

pub fn find(
    blocks: &impl ReadableTable<(u64, u64), &'static [u8]>,
    generation: u64,
    hash: u64,
    key: &Key,
) -> Result<Option<Record>, redb::Error> {
    let Some(row) = blocks.range((generation, hash)..=(generation, u64::MAX))?.next() else {
        return Ok(None);
    };
    Ok(read(row?.1.value(), |stored| stored == hash)?.into_iter().find(|record| record.key == *key))
}

/// Deletes a generation, and returns its records.
pub fn remove(transaction: &WriteTransaction, generation: u64) -> Result<Vec<Record>, redb::Error> {
    transaction.open_table(GENERATIONS)?.remove(generation)?;
    let mut records = Vec::new();
    for row in
        transaction.open_table(BLOCKS)?.extract_if((generation, 0)..=(generation, u64::MAX), |_, _| true)?
    {
        records.extend(read(row?.1.value(), |_| true)?);
    }
    Ok(records)
}

fn read(block: &[u8], wanted: impl Fn(u64) -> bool) -> std::io::Result<Vec<Record>> {
    let (mut block, mut records) = (Reader(block), Vec::new());
    while !block.0.is_empty() {
        let (hash, record) = (block.number()?, block.bytes()?);
        if wanted(hash) {
            records.push(Reader(record).record()?);
        }
    }
    Ok(records)
}
