//! What the journal answers while the power stays on, or fails between calls.

use actonce_ring::{Answer, Attempt, Delivery, Error, Journal, NotSent, Unknown};

use crate::{delivery, flash::Flash};

type Chip = Flash<4, 4096>;
const ID: u64 = 1;

fn fresh() -> (Chip, Journal<Chip>) {
    let flash = Chip::blank(4 * 4096);
    (flash.clone(), reopen(&flash, ID))
}

fn reopen(flash: &Chip, new_id: u64) -> Journal<Chip> {
    Journal::open(flash.clone(), new_id).unwrap()
}

fn begin(journal: &mut Journal<Chip>, delivery: &Delivery) -> Option<Answer> {
    journal.begin(delivery, || true).unwrap()
}

fn run(journal: &mut Journal<Chip>, name: &str, fence: u64) {
    assert_eq!(begin(journal, &delivery(name, fence, ID)), None);
    journal.finish(name, fence, name.as_bytes()).unwrap();
}

fn churn(journal: &mut Journal<Chip>, fences: std::ops::Range<u64>) {
    for fence in fences {
        run(journal, &format!("filler-{fence}"), fence);
        journal.acknowledge(&format!("filler-{fence}"), fence).unwrap();
    }
}

fn outcome(answer: Option<Answer>) -> Vec<u8> {
    let Some(Answer::Finished(outcome)) = answer else { panic!("{answer:?}") };
    outcome.to_vec()
}

#[test]
fn a_copy_gets_the_stored_outcome_and_another_command_under_the_id_is_refused() {
    let (flash, mut journal) = fresh();
    run(&mut journal, "a", 10);
    let mut journal = reopen(&flash, 2);
    for fence in [10, 11, 9, 0] {
        assert_eq!(outcome(begin(&mut journal, &delivery("a", fence, ID))), b"a");
    }
    let other = Delivery { fingerprint: 8, ..delivery("a", 12, ID) };
    assert_eq!(begin(&mut journal, &other), Some(Answer::IdReused));
    assert_eq!(journal.query(&other.attempt), Ok(Answer::IdReused));
}

#[test]
fn a_later_outcome_does_not_speak_for_an_attempt_that_went_to_a_wiped_journal() {
    let (_, mut journal) = fresh();
    run(&mut journal, "a", 10);
    assert_eq!(journal.query(&delivery("a", 9, ID + 1).attempt), Ok(Answer::Unknown(Unknown::OtherJournal)));
}

#[test]
fn a_query_bars_its_attempt_and_older_ones_but_not_the_next() {
    let (flash, mut journal) = fresh();
    let not_sent = Answer::NotSent(NotSent::NeverBegun);
    assert_eq!(journal.query(&delivery("a", 10, ID).attempt), Ok(not_sent.clone()));
    let mut journal = reopen(&flash, 2);
    for fence in [10, 9] {
        assert_eq!(begin(&mut journal, &delivery("a", fence, ID)), Some(not_sent.clone()));
    }
    run(&mut journal, "a", 11);
}

#[test]
fn a_lane_takes_one_action_at_a_time_in_the_order_of_the_fences() {
    let (_, mut journal) = fresh();
    assert_eq!(begin(&mut journal, &delivery("a", 10, ID)), None);
    for (name, fence, lane, answer) in [
        ("a", 10, "main", Some(Answer::Running)),
        ("b", 9, "main", Some(Answer::NotSent(NotSent::StaleFence))),
        ("c", 11, "main", Some(Answer::NotSent(NotSent::LaneBusy))),
        ("d", 8, "stop", None),
    ] {
        assert_eq!(begin(&mut journal, &Delivery { lane, ..delivery(name, fence, ID) }), answer, "{name}");
    }
}

#[test]
fn the_deadline_is_checked_after_the_last_write() {
    let (flash, mut journal) = fresh();
    let (sent, mut written) = (delivery("a", 1, ID), 0);
    let in_time = || {
        written = flash.0.borrow().changed;
        true
    };
    assert_eq!(journal.begin(&sent, in_time), Ok(None));
    assert_eq!(written, flash.0.borrow().changed);

    let (sent, late) =
        (Delivery { lane: "stop", ..delivery("b", 2, ID) }, Some(Answer::NotSent(NotSent::Late)));
    assert_eq!(journal.begin(&sent, || false), Ok(late.clone()));
    assert_eq!(begin(&mut journal, &sent), late);
}

#[test]
fn an_interrupted_command_runs_again_only_if_repeatable_and_under_a_new_fence() {
    let (flash, mut journal) = fresh();
    begin(&mut journal, &delivery("a", 10, ID));
    let mut journal = reopen(&flash, 2);
    assert_eq!(journal.finish("a", 10, b"late"), Err(Error::NotRunning));
    let unknown = Some(Answer::Unknown(Unknown::Interrupted));
    for (fence, repeatable, answer) in
        [(10, true, &unknown), (11, false, &unknown), (11, true, &unknown), (12, true, &None)]
    {
        assert_eq!(&begin(&mut journal, &Delivery { repeatable, ..delivery("a", fence, ID) }), answer);
    }
    journal.finish("a", 12, b"refused").unwrap();
    assert_eq!(journal.query(&delivery("a", 10, ID).attempt).ok(), unknown);
}

#[test]
fn a_forgotten_command_is_unknown_and_does_not_run_again() {
    let (flash, mut journal) = fresh();
    run(&mut journal, "a", 1);
    journal.acknowledge("a", 1).unwrap();
    churn(&mut journal, 2..30);
    assert_eq!(outcome(begin(&mut journal, &delivery("a", 30, ID))), b"a");
    let forgotten = Answer::Unknown(Unknown::Forgotten);
    // First only the copy's slot is left, and then nothing.
    for (fences, asked) in [(31..55, 55), (56..200, 30)] {
        churn(&mut journal, fences);
        journal = reopen(&flash, 2);
        for fence in [0, 1, asked] {
            assert_eq!(begin(&mut journal, &delivery("a", fence, ID)), Some(forgotten.clone()));
            assert_eq!(journal.query(&delivery("a", fence, ID).attempt), Ok(forgotten.clone()));
        }
    }
}

#[test]
fn outcomes_stay_until_acknowledged_and_a_full_journal_refuses_with_proof() {
    let (_, mut journal) = fresh();
    run(&mut journal, "old", 1);
    churn(&mut journal, 2..200);
    assert_eq!(journal.capacity(), 44);
    (200..243).for_each(|fence| run(&mut journal, &fence.to_string(), fence));
    for fence in 243..250 {
        assert_eq!(begin(&mut journal, &delivery("z", fence, ID)), Some(Answer::NotSent(NotSent::Full)));
    }
    let first = journal.unacknowledged(0).unwrap().unwrap();
    assert_eq!((first.command_id(), outcome(Some(first.answer.clone()))), ("old", b"old".to_vec()));
    journal.acknowledge("old", 1).unwrap();
    assert_eq!(journal.unacknowledged(0).unwrap().unwrap().fence, 200);
    run(&mut journal, "z", 250);
}

#[test]
fn wiped_foreign_or_resized_flash_vouches_for_nothing_older() {
    let spoilers: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes.fill(0xff), |bytes| bytes.fill(0), |bytes| bytes.truncate(3 * 4096)];
    for spoil in spoilers {
        let (flash, mut journal) = fresh();
        run(&mut journal, "a", 1);
        spoil(&mut flash.0.borrow_mut().bytes);
        let (mut journal, other) = (reopen(&flash, 2), Answer::Unknown(Unknown::OtherJournal));
        assert_eq!(begin(&mut journal, &delivery("a", 1, ID)), Some(other.clone()));
        assert_eq!(journal.query(&Attempt { command_id: "a", fence: 1, journal: None }), Ok(other));
        assert_eq!(begin(&mut journal, &delivery("b", 2, 2)), None);
    }
}

#[test]
fn each_limit_is_refused_by_name_and_loses_nothing() {
    assert!(matches!(Journal::<_>::open(Chip::blank(4096), ID), Err(Error::TooSmall)));
    let (flash, mut journal) = fresh();
    assert_eq!(journal.begin(&delivery(&"x".repeat(129), 1, ID), || true), Err(Error::IdTooLong));
    for (fence, length, room) in [(2, 36, 173), (3, 128, 81)] {
        let name = "x".repeat(length);
        begin(&mut journal, &delivery(&name, fence, ID));
        assert_eq!(journal.finish(&name, fence, &vec![1; room + 1]), Err(Error::OutcomeTooLong { room }));
        journal.finish(&name, fence, &vec![1; room]).unwrap();
        assert_eq!(outcome(begin(&mut journal, &delivery(&name, fence, ID))), vec![1; room]);
    }
    flash.0.borrow_mut().ignores_writes = true;
    assert_eq!(journal.begin(&delivery("worn", 4, ID), || true), Err(Error::NotWritten));
}

#[test]
fn wear_is_even_and_memory_is_small() {
    let (flash, mut journal) = fresh();
    churn(&mut journal, 1..15 * 12 + 1);
    assert_eq!(flash.0.borrow().erases, [3; 4]);
    assert!(size_of::<Journal<()>>() <= 16);
}

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/journal/formats");

#[test]
fn the_flash_of_each_release_opens_with_its_records() {
    let releases: Vec<_> = std::fs::read_dir(RELEASES).unwrap().collect();
    assert!(!releases.is_empty());
    for release in releases {
        let flash = Chip::blank(4 * 4096);
        flash.0.borrow_mut().bytes = std::fs::read(release.unwrap().path()).unwrap();
        let mut journal = reopen(&flash, 2);
        assert_eq!(outcome(begin(&mut journal, &delivery("done", 10, ID))), b"done");
        assert!(matches!(begin(&mut journal, &delivery("begun", 501, ID)), Some(Answer::Unknown(_))));
        assert_eq!(
            begin(&mut journal, &delivery("barred", 500, ID)),
            Some(Answer::NotSent(NotSent::NeverBegun))
        );
        run(&mut journal, "next", 502);
    }
}

#[test]
#[ignore = "makes the file of a new release"]
fn record_this_release() {
    let (flash, mut journal) = fresh();
    run(&mut journal, "done", 10);
    churn(&mut journal, 11..200);
    journal.query(&delivery("barred", 500, ID).attempt).unwrap();
    assert_eq!(begin(&mut journal, &delivery("begun", 501, ID)), None);
    let mut file =
        std::fs::File::create_new(format!("{RELEASES}/{}.flash", env!("CARGO_PKG_VERSION"))).unwrap();
    std::io::Write::write_all(&mut file, &flash.0.borrow().bytes).unwrap();
}
