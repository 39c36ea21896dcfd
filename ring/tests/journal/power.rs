//! Power cuts and decay never make the journal lie, lose an outcome or run a command twice.

use actonce_ring::{Answer, Error, Journal, Unknown};

use crate::{
    delivery,
    flash::{Flash, Random, Tear},
    ledger::{JOURNAL, Ledger},
};

const TEARS: [Tear; 3] = [Tear::Forwards, Tear::Backwards, Tear::Everywhere];

/// Runs a workload, with a cut at each byte that it writes or erases, until every sector has been reused.
fn cut_at_every_byte<const WORD: usize, const PAGE: usize>(size: usize, seed: u64) {
    let (mut flash, mut ledger) = (Flash::<WORD, PAGE>::blank(size), Ledger::default());
    let mut random = Random(seed);
    while flash.0.borrow().erases.iter().any(|erases| *erases < 2) {
        // A burst is a boot and a few steps, so that cuts also strike while actions are running.
        let burst = |flash: &Flash<WORD, PAGE>, ledger: &mut Ledger, random: &mut Random| {
            let mut journal = ledger.reboot(flash.clone())?;
            (0..5).try_for_each(|_| ledger.take(&mut journal, ledger.any_step(random)))
        };
        let (before, ledger_before, random_before) = (flash.clone(), ledger.clone(), random.clone());
        flash = before.fork();
        burst(&flash, &mut ledger, &mut random).unwrap();
        let bytes = flash.0.borrow().changed - before.0.borrow().changed;
        for (byte, tear) in (0..bytes).flat_map(|byte| TEARS.map(|tear| (byte, tear))) {
            let (flash, mut ledger) = (before.fork(), ledger_before.clone());
            flash.cut_after(byte, tear);
            let cut = burst(&flash, &mut ledger, &mut random_before.clone());
            assert!(matches!(cut, Err(Error::Flash(_))), "{cut:?} at {byte}, {tear:?}");
            flash.restore_power();
            let mut journal = ledger.reboot(flash.clone()).unwrap();
            ledger.audit(&mut journal).unwrap();
        }
    }
    assert!(ledger.actions() >= 3, "the workload hardly acts");
}

#[test]
fn a_cut_at_any_byte_is_survived_on_two_sectors_written_by_the_byte() {
    cut_at_every_byte::<1, 1024>(2048, 1);
}

#[test]
fn a_cut_at_any_byte_is_survived_on_three_sectors_of_small_pages() {
    cut_at_every_byte::<4, 256>(3072, 2);
}

#[test]
fn a_cut_at_any_byte_is_survived_on_flash_with_wide_words() {
    cut_at_every_byte::<32, 2048>(4096, 3);
}

#[test]
fn cut_upon_cut_is_survived_and_nothing_forgotten_runs_again() {
    for seed in 0..20 {
        let (flash, mut ledger) = (Flash::<8, 1024>::blank(4096), Ledger::default());
        let mut random = Random(seed);
        for _ in 0..150 {
            let reach = [40, 400, 4000][random.below(3)];
            flash.cut_after(random.below(reach), TEARS[random.below(3)]);
            let Ok(mut journal) = ledger.reboot(flash.clone()) else { continue };
            while ledger.take(&mut journal, ledger.any_step(&mut random)).is_ok() {}
        }
        flash.restore_power();
        let mut journal = ledger.reboot(flash.clone()).unwrap();
        ledger.audit(&mut journal).unwrap();
        ledger.deliver_all(&mut journal).unwrap();
        assert!(ledger.actions() > 20, "seed {seed} hardly acts");
    }
}

#[test]
fn a_decayed_bit_anywhere_never_yields_a_false_proof_or_a_second_run() {
    let good = Flash::<4, 1024>::blank(3072);
    let mut journal = Journal::<_>::open(good.clone(), JOURNAL).unwrap();
    let names: Vec<_> = (1..=11).map(|fence| (format!("c{fence}"), fence)).collect();
    for (name, fence) in &names {
        assert_eq!(journal.begin(&delivery(name, *fence, JOURNAL), || true), Ok(None));
        journal.finish(name, *fence, b"done").unwrap();
        journal.acknowledge(name, *fence).unwrap();
    }
    let mut renewals = 0;
    for byte in 0..3072 {
        let flash = good.fork();
        flash.0.borrow_mut().bytes[byte] ^= 1 << (byte % 8);
        let mut journal = Journal::<_>::open(flash, JOURNAL + 1).unwrap();
        renewals += usize::from(journal.id() != JOURNAL);
        for (name, fence) in &names {
            match journal.begin(&delivery(name, *fence, JOURNAL), || true).unwrap() {
                Some(Answer::Finished(outcome)) => assert_eq!(&*outcome, b"done"),
                Some(Answer::Unknown(_)) => {}
                other => panic!("{name} was answered with {other:?} after decay at {byte}"),
            }
        }
    }
    assert!(renewals > 0);
}

#[test]
fn a_cut_while_a_decayed_journal_is_replaced_never_brings_it_back_in_part() {
    let decayed = Flash::<4, 1024>::blank(2048);
    let mut journal = Journal::<_>::open(decayed.clone(), JOURNAL).unwrap();
    let sent = delivery("a", 1, JOURNAL);
    journal.begin(&sent, || true).unwrap();
    decayed.0.borrow_mut().bytes[256 + 8] ^= 1;
    assert_eq!(journal.query(&sent.attempt), Err(Error::Damaged));
    for (byte, tear) in (0..1024 + 48).flat_map(|byte| TEARS.map(|tear| (byte, tear))) {
        let flash = decayed.fork();
        flash.cut_after(byte, tear);
        assert!(Journal::<_>::open(flash.clone(), 2).is_err());
        flash.restore_power();
        let answer = Journal::<_>::open(flash, 3).unwrap().query(&sent.attempt);
        assert_eq!(answer, Ok(Answer::Unknown(Unknown::OtherJournal)));
    }
}
