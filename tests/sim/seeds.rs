//! The runs that CI makes, and the long mode.

use std::{collections::BTreeMap, ops::Range, time::Instant};

use strum::VariantArray;

use crate::{
    faults::Fault,
    run::{Outcome, Plan, run},
};

#[derive(Debug, Default)]
pub struct Totals {
    pub commands: usize,
    pub actions: usize,
    pub ever_unknown: usize,
    pub stayed_unknown: usize,
    pub struck: BTreeMap<Fault, u64>,
}

fn failure(seed: u64, outcome: &Outcome) -> Option<String> {
    let violations = outcome.verdict.violations.iter().map(ToString::to_string);
    let problems: Vec<_> =
        violations.chain(outcome.panics.iter().map(|panic| format!("Panic: {panic}"))).collect();
    (!problems.is_empty()).then(|| format!("seed {seed}: {}", problems.join("\n    ")))
}

/// Runs the seeds, and stops at the first that fails.
pub fn pass(seeds: Range<u64>, faults: Option<&[Fault]>) -> Totals {
    let mut totals = Totals::default();
    for seed in seeds {
        let outcome = run(Plan { seed, faults, is_told: false });
        if let Some(failure) = failure(seed, &outcome) {
            panic!("{failure}\nTo replay it: SEEDS={seed} cargo test --test sim -- --ignored --nocapture");
        }
        totals.commands += outcome.verdict.commands;
        totals.actions += outcome.actions;
        totals.ever_unknown += outcome.verdict.ever_unknown;
        totals.stayed_unknown += outcome.verdict.stayed_unknown;
        for (fault, count) in outcome.struck {
            *totals.struck.entry(fault).or_default() += count;
        }
    }

    totals
}

#[test]
fn the_promise_holds_under_every_kind_of_fault() {
    let totals = pass(0..800, None);
    assert_eq!(
        totals.struck.keys().copied().collect::<Vec<_>>(),
        Fault::VARIANTS,
        "Some faults never struck."
    );
    assert!(
        totals.actions > totals.commands / 2 && totals.ever_unknown > totals.stayed_unknown,
        "{totals:?}"
    );
}

#[test]
fn a_deploy_makes_no_unknowns() {
    assert_eq!(pass(0..60, Some(&[Fault::Deploy])).ever_unknown, 0);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..40 {
        let story = || run(Plan { seed, faults: None, is_told: true }).story;
        let (first, second) = (story(), story());
        assert!(first.len() > 50);
        let difference = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}

#[test]
fn each_safeguard_that_the_script_removes_is_there_once() {
    for entry in include_str!("safeguards.txt").split("\n\n") {
        let [name, file, safeguard, _] = entry.lines().collect::<Vec<_>>()[..] else { panic!("{entry}") };
        let source = std::fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(source.matches(safeguard).count(), 1, "Update tests/sim/safeguards.txt: {name}");
    }
}

/// `SEEDS=7` tells the story of one seed, and `SEEDS=0..100000` runs many. `FAULTS=Kill,Delay` sets their faults.
#[test]
#[ignore = "the long mode, and the way to replay a seed"]
fn chosen_seeds() {
    let named =
        |name: &str| *Fault::VARIANTS.iter().find(|it| format!("{it:?}") == name).expect("a fault's name");
    let faults: Option<Vec<_>> =
        std::env::var("FAULTS").ok().map(|names| names.split(',').map(named).collect());
    let (seeds, faults) = (std::env::var("SEEDS").unwrap_or("0..100000".into()), faults.as_deref());
    if let Some((first, end)) = seeds.split_once("..") {
        let began = Instant::now();
        let totals = pass(first.parse().unwrap()..end.parse().unwrap(), faults);
        let count: u64 = totals.struck.values().sum();
        println!("Seeds {seeds} passed in {:.0?}, with {count} faults: {totals:#?}", began.elapsed());
    } else {
        let seed = seeds.parse().unwrap();
        let outcome = run(Plan { seed, faults, is_told: true });
        println!("{}", outcome.story.join("\n"));
        assert_eq!(failure(seed, &outcome), None);
    }
}
