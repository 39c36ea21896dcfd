//! The journal file, under restarts, torn writes, damage and age.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Instant,
};

use super::{layout::LOG_START, *};
use crate::{
    model::{CommandId, DeviceId, Fence, Lane},
    wire::pb,
    worker::tests::rig::{PATIENCE, once_free, open},
};

pub(super) fn place() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal");
    (folder, path)
}

pub(super) fn record(number: u64, bytes: usize, saved: bool) -> Arc<Record> {
    let report = Arc::new(pb::Report { message: "x".repeat(bytes), ..Default::default() });
    Arc::new(Record {
        key: Key {
            device: DeviceId::trusted(&format!("d{}", number % 10)),
            command: CommandId::trusted(&format!("c{number}")),
        },
        keep_until: Timestamp(1000 + number as i64),
        saved,
        lane: Lane::trusted("main"),
        fingerprint: "print".as_bytes().into(),
        begun: Fence(number),
        run: Some(Run {
            fence: Fence(number),
            follows_unknown: true,
            device_journal: Some(JournalId::trusted("flash")),
            outcome: Some(report.as_ref().into()),
        }),
        bar: Some(Bar { fence: Fence(1), journal: JournalId::trusted("j"), report }),
    })
}

fn refusal(path: &std::path::Path) -> OpenError {
    once_free(|| FileJournal::open(path)).err().unwrap()
}

fn has(journal: &FileJournal, record: &Arc<Record>) -> bool {
    journal.find(&record.key).unwrap().as_ref() == Some(record)
}

#[tokio::test]
async fn the_newest_version_of_each_record_survives_folds_and_restarts() {
    let (_folder, path) = place();
    let mut newest = std::collections::BTreeMap::new();
    let (id, mut position) = (open(&path).id(), 0);
    for round in 0..5 {
        let journal = open(&path);
        assert_eq!((journal.id(), journal.position()), (id.clone(), position));
        // Each round rewrites half of the last one's, and fills the log more than once.
        let numbers = round * 1000..round * 1000 + 2000;
        let records: Vec<_> =
            numbers.map(|number| record(number, 1000 + round as usize, number % 97 > 0)).collect();
        newest.extend(records.iter().map(|record| (record.key.clone(), record.clone())));
        journal.save(records).await.unwrap();
        assert!(newest.values().all(|record| has(&journal, record)));
        position = journal.position();
    }
    let journal = open(&path);
    assert!(newest.values().all(|record| has(&journal, record)));
    assert_eq!(journal.find(&record(6000, 0, true).key).unwrap(), None);
    assert_eq!(journal.unsaved().len(), newest.values().filter(|record| !record.saved).count());
    let fences: Vec<_> = journal.lane_fences().unwrap().iter().map(|lane| lane.fence.0).collect();
    assert_eq!(fences, Vec::from_iter((5990..6000).rev()));
}

#[tokio::test]
async fn a_write_torn_at_any_byte_loses_only_itself() {
    let (_folder, path) = place();
    let (first, torn, next) = (record(1, 0, false), record(2, 0, false), record(3, 0, false));
    let journal = open(&path);
    journal.save(vec![first.clone()]).await.unwrap();
    let file = File::options().read(true).write(true).open(&path).unwrap();
    let (mut before, mut after) = ([0; 512], [0; 512]);
    file.read_exact_at(&mut before, LOG_START).unwrap();
    journal.save(vec![torn.clone()]).await.unwrap();
    file.read_exact_at(&mut after, LOG_START).unwrap();
    drop(journal);

    let salt = once_free(|| layout::Layout::open(&path)).unwrap().salt;
    for cut in (0..512).filter(|cut| before[*cut] != after[*cut]) {
        file.write_all_at(&[&after[..cut], &before[cut..]].concat(), LOG_START).unwrap();
        let mut log = log::Log::new(file.try_clone().unwrap(), salt, log::Mark::default());
        assert_eq!(log.replay().unwrap(), std::slice::from_ref(&first), "cut at {cut}");
    }
    open(&path).save(vec![next.clone()]).await.unwrap();
    let journal = open(&path);
    assert!(has(&journal, &first) && has(&journal, &next) && !has(&journal, &torn));
}

#[tokio::test]
async fn damage_in_the_middle_is_refused_rather_than_read_as_the_end() {
    let (_folder, path) = place();
    let journal = open(&path);
    for number in 1..=3 {
        journal.save(vec![record(number, 0, false)]).await.unwrap();
    }
    drop(journal);
    File::options().write(true).open(&path).unwrap().write_all_at(b"?", LOG_START + 20).unwrap();
    assert!(matches!(refusal(&path), OpenError::Damaged(..)));
}

#[tokio::test]
async fn damage_at_the_end_of_a_half_is_refused_once_the_log_has_gone_on_in_the_other() {
    let (_folder, path) = place();
    let layout = once_free(|| layout::Layout::open(&path)).unwrap();
    let from_start = || log::Log::new(layout.log.try_clone().unwrap(), layout.salt, log::Mark::default());
    let mut log = from_start();
    while !log.is_full() {
        log.append(&[record(1, 200_000, false)]).unwrap();
    }
    let last_frame = LOG_START + 400_000 * (log.position() - 1) + 100_000;
    log.turn();
    log.append(&[record(2, 0, false)]).unwrap();
    assert!(from_start().replay().is_ok());
    layout.log.write_all_at(b"?", last_frame).unwrap();
    assert!(from_start().replay().is_err());
}

#[tokio::test]
async fn pruning_drops_only_saved_records_that_are_past_their_time() {
    let (_folder, path) = place();
    let journal = open(&path);
    let mut records: Vec<_> = (1..6000).map(|number| record(number, 1000, number != 5)).collect();
    records[9] = Arc::new(Record { keep_until: Timestamp::NEVER, ..Record::clone(&records[9]) });
    journal.save(records.clone()).await.unwrap();
    let start = Instant::now();
    while has(&journal, &records[2500]) {
        assert!(start.elapsed() < PATIENCE);
        journal.prune(Timestamp(5000));
        std::thread::yield_now();
    }
    drop(journal);

    let journal = open(&path);
    assert!((records[2500].keep_until..Timestamp(5000)).contains(&journal.pruned_through()));
    assert!(!has(&journal, &records[0]) && has(&journal, &records[4]) && has(&journal, &records[9]));
    assert!(records[3999..].iter().all(|record| has(&journal, record)));
}

#[test]
fn a_journal_in_use_or_a_strange_file_is_refused_and_left_alone() {
    let (folder, path) = place();
    let journal = open(&path);
    assert!(matches!(FileJournal::open(&path), Err(OpenError::InUse(_))));
    drop(journal);
    for (content, advice) in [
        (&b"[types]\n"[..], "is not a journal"),
        (b"actonce journal\n\x09", "another version"),
        (b"actonce journal\n\x01\x01", "is damaged"),
    ] {
        fs::write(&path, content).unwrap();
        assert!(refusal(&path).to_string().contains(advice), "{advice}");
        assert_eq!(fs::read(&path).unwrap(), content);
    }
    assert!(matches!(refusal(&folder.path().join("missing/journal")), OpenError::Io(..)));
}

#[test]
fn a_wiped_or_half_made_file_becomes_a_new_journal() {
    let (_folder, path) = place();
    let mut ids = std::collections::BTreeSet::from([open(&path).id()]);
    for content in [&b""[..], b"actonce j", b"actonce journal\n\x01\x00salt"] {
        fs::write(&path, content).unwrap();
        assert!(ids.insert(open(&path).id()));
    }
}
