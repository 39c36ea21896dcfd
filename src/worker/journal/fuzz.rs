use std::fs;

use super::{
    FileJournal, Journal, codec,
    tests::{place, record},
};
use crate::{
    model::fuzz::{Fuzz, cases},
    worker::tests::rig::{once_free, open},
};

#[test]
fn damaged_records_are_refused_or_can_be_written_again() {
    let (mut fuzz, mut sound) = (Fuzz::seeded(), Vec::new());
    (1..3).for_each(|number| codec::encode(&record(number, 5, false), &mut sound));
    for _ in cases(2000) {
        for record in codec::decode_all(&fuzz.bytes(&sound)).unwrap_or_default() {
            let mut again = Vec::new();
            codec::encode(&record, &mut again);
            assert_eq!(codec::decode_all(&again).unwrap().len(), 1);
        }
    }
}

/// A record that is missing would pass for proof that its command was not sent.
#[tokio::test]
async fn a_damaged_file_is_refused_or_has_forgotten_nothing() {
    let (mut fuzz, (_folder, path)) = (Fuzz::seeded(), place());
    let (journal, mut records) = (open(&path), Vec::new());
    // The archive gets the first, and the log the rest. Damage to its last writes looks like a power cut.
    for (numbers, bytes, writes) in [(0..1100, 1800, 1), (1100..1160, 200, 60), (1160..1190, 200, 30)] {
        let some: Vec<_> = numbers.map(|number| record(number, bytes, number % 50 > 0)).collect();
        for write in some.chunks(some.len() / writes) {
            journal.save(write.to_vec()).await.unwrap();
        }
        records.extend(some);
    }
    records.truncate(1160);
    drop(journal);

    let sound = fs::read(&path).unwrap();
    let sectors = sound.chunks(512).enumerate();
    let used = sectors.filter(|(_, sector)| **sector != [0; 512] && **sector != [b'x'; 512]);
    let (live, filed): (Vec<_>, Vec<_>) =
        used.map(|(index, _)| index * 512).filter(|at| *at > 4 << 20).partition(|at| *at < 8 << 20);
    for case in cases(12) {
        let (mut damaged, sector) = (sound.clone(), *fuzz.pick(if case % 3 == 0 { &live } else { &filed }));
        let (start, length) = if case % 2 == 0 { (sector, 4096) } else { (sector + fuzz.below(64), 1) };
        fuzz.begin(format!("damage of length {length} at {start}").as_bytes());
        damaged
            .iter_mut()
            .skip(start)
            .take(length)
            .for_each(|byte| *byte = if length == 1 { !*byte } else { 0 });
        fs::write(&path, damaged).unwrap();
        let Ok(journal) = once_free(|| FileJournal::open(&path)) else { continue };
        for record in &records {
            let is_sound = journal.find(&record.key).map_or(true, |found| found.as_ref() == Some(record));
            assert!(is_sound, "{:?} is lost or changed", record.key);
        }
    }
}
