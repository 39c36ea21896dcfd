//! Records as bytes. A change here needs a new version in `layout`.

use std::{io, sync::Arc};

use prost::Message;

use super::{Bar, Key, Record, Run};
use crate::{
    model::{CommandId, DeviceId, Fence, JournalId, Lane, Timestamp},
    wire::pb,
};

const SAVED: u8 = 1;
const RUN: u8 = 2;
const FOLLOWS_UNKNOWN: u8 = 4;
const OUTCOME: u8 = 8;
const BAR: u8 = 16;
const DEVICE_JOURNAL: u8 = 32;

pub fn encode(record: &Record, out: &mut Vec<u8>) {
    let run = record.run.as_ref();
    let outcome = run.and_then(|run| run.outcome.as_ref());
    let device_journal = run.and_then(|run| run.device_journal.as_ref());
    let flags = [
        (SAVED, record.saved),
        (RUN, run.is_some()),
        (FOLLOWS_UNKNOWN, run.is_some_and(|run| run.follows_unknown)),
        (OUTCOME, outcome.is_some()),
        (BAR, record.bar.is_some()),
        (DEVICE_JOURNAL, device_journal.is_some()),
    ];
    out.push(flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag).sum());
    put(record.key.device.as_bytes(), out);
    put(record.key.command.as_bytes(), out);
    put(record.lane.as_bytes(), out);
    put(&record.fingerprint, out);
    out.extend(record.keep_until.0.to_le_bytes());
    out.extend(record.begun.0.to_le_bytes());
    if let Some(run) = run {
        out.extend(run.fence.0.to_le_bytes());
    }
    if let Some(journal) = device_journal {
        put(journal.as_bytes(), out);
    }
    if let Some(outcome) = outcome {
        put(&outcome.bytes, out);
    }
    if let Some(bar) = &record.bar {
        out.extend(bar.fence.0.to_le_bytes());
        put(bar.journal.as_bytes(), out);
        put(&bar.report.encode_to_vec(), out);
    }
}

pub fn put(bytes: &[u8], out: &mut Vec<u8>) {
    // A `Vec` always has room, which is all that can fail here.
    let _ = prost::encode_length_delimiter(bytes.len(), out);
    out.extend_from_slice(bytes);
}

pub fn decode_all(bytes: &[u8]) -> io::Result<Vec<Arc<Record>>> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(|| (!reader.0.is_empty()).then(|| reader.record().map(Arc::new))).collect()
}

pub struct Reader<'a>(pub &'a [u8]);

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record is damaged")
}

impl<'a> Reader<'a> {
    pub fn record(&mut self) -> io::Result<Record> {
        let [flags] = self.array()?;
        let has = |flag| flags & flag != 0;
        let mut record = Record {
            saved: has(SAVED),
            key: Key { device: DeviceId::trusted(self.text()?), command: CommandId::trusted(self.text()?) },
            lane: Lane::trusted(self.text()?),
            fingerprint: self.bytes()?.into(),
            keep_until: Timestamp(i64::from_le_bytes(self.array()?)),
            begun: Fence(self.number()?),
            run: None,
            bar: None,
        };
        if has(RUN) {
            let fence = Fence(self.number()?);
            let device_journal =
                has(DEVICE_JOURNAL).then(|| self.text()).transpose()?.map(JournalId::trusted);
            let outcome = has(OUTCOME).then(|| self.report()).transpose()?.as_ref().map(Into::into);
            record.run = Some(Run { fence, follows_unknown: has(FOLLOWS_UNKNOWN), device_journal, outcome });
        }
        if has(BAR) {
            let (fence, journal) = (Fence(self.number()?), JournalId::trusted(self.text()?));
            record.bar = Some(Bar { fence, journal, report: self.report()?.into() });
        }
        Ok(record)
    }

    pub fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = prost::decode_length_delimiter(&mut self.0).map_err(|_| malformed())?;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.0.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(malformed)
    }

    pub fn text(&mut self) -> io::Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    fn report(&mut self) -> io::Result<pb::Report> {
        pb::Report::decode(self.bytes()?).map_err(|_| malformed())
    }
}
