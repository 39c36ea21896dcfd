//! Invariants under seeded random histories, in which workers may say anything at any time.

use std::collections::BTreeSet;

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use strum::VariantArray;

use super::script::*;

const TYPES: &[&str] =
    &["read", "set", "set", "scene", "act", "act", "once", "charge", "stop", "press", "flash", "pump"];

#[derive(Clone, Debug)]
enum Step {
    Submit { type_name: &'static str, params: usize, priority: i32, delay: u64, lifetime: u64, keyed: bool },
    Report { attempt: usize, status: ReportStatus, evidence: Evidence, effect: Effect },
    Cancel(usize),
    Rule(usize, Ruling),
    Show(usize),
    Presence(Presence, bool),
    Attach(&'static str, &'static str),
    Wait(u64),
}

fn histories() -> impl Strategy<Value = Vec<Step>> {
    let times = (select(&[0, 0, 0, 0, 3000][..]), select(&[1000, EXPIRY, HOUR][..]));
    let submit = (select(TYPES), 0..4_usize, 0..2, times, prop::bool::weighted(0.1)).prop_map(
        |(type_name, params, priority, (delay, lifetime), keyed)| Step::Submit {
            type_name,
            params,
            priority,
            delay,
            lifetime,
            keyed,
        },
    );
    let evidence = select(&[Evidence::Worker, Evidence::DeviceReply][..]);
    let status = prop_oneof![4 => select(ReportStatus::VARIANTS), 1 => Just(ReportStatus::NotSent)];
    let report = (select(&[0, 0, 0, 1, 2][..]), status, evidence, select(Effect::VARIANTS))
        .prop_map(|(attempt, status, evidence, effect)| Step::Report { attempt, status, evidence, effect });
    let workers = select(&[("worker", "journal"), ("worker", "wiped"), ("other", "its own")][..]);
    let step = prop_oneof![
        10 => submit,
        10 => report,
        2 => (0..6_usize).prop_map(Step::Cancel),
        1 => (0..6_usize, select(Ruling::VARIANTS)).prop_map(|(back, ruling)| Step::Rule(back, ruling)),
        2 => (0..4_usize).prop_map(Step::Show),
        1 => (select(Presence::VARIANTS), prop::bool::weighted(0.2)).prop_map(|(it, asleep)| Step::Presence(it, asleep)),
        1 => workers.prop_map(|(worker, journal)| Step::Attach(worker, journal)),
        6 => select(&[1, BACKOFF, BACKOFF, 1000, ACK, EXECUTION][..]).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 1..70)
}

fn state(number: usize) -> Value {
    [json!({"level": 1}), json!({"level": 2}), json!({"valve": "open"}), json!({"level": 1, "valve": "open"})]
        [number]
        .clone()
}

/// Takes a step, or gives the input that it stands for.
fn input_for(rig: &mut Rig, step: &Step, place: usize) -> Option<Input> {
    let recent = |back| rig.store.commands.keys().rev().nth(back);
    Some(match *step {
        Step::Submit { type_name, params, priority, delay, lifetime, keyed } => {
            let spec = Spec {
                params: object(state(params)),
                priority,
                start_time: (delay > 0).then(|| rig.later(delay)),
                intent_key: keyed.then(|| IntentKey::trusted(&format!("{type_name} {params}"))),
                ..rig.spec(&format!("command {place:03}"), type_name)
            };
            submission(spec, ttl(lifetime))
        }
        Step::Report { attempt, status, evidence, effect } => {
            let (_, sent, _) = *rig.attempts_sent().collect::<Vec<_>>().iter().rev().nth(attempt)?;
            let cause = Cause::new("", evidence);
            Input::Report(
                rig.witness(),
                Report { fence: sent.fence, cause, effect, ..rig.word(&sent.spec.id, status) },
            )
        }
        Step::Cancel(back) => cancellation(recent(back)?),
        Step::Rule(back, ruled) => Input::Resolve(ruling(recent(back)?, ruled)),
        Step::Show(number) => Input::Update(rig.witness(), rig.reading(state(number))),
        Step::Presence(it, asleep) => Input::Update(rig.witness(), DeviceUpdate { asleep, ..presence(it) }),
        Step::Attach(worker, journal) => {
            Input::Update(rig.connect(worker, journal, 100, 0), presence(Presence::Online))
        }
        Step::Wait(millis) => {
            rig.advance(millis);
            return None;
        }
    })
}

/// Calls `check` after each step, with the step's input if it had one.
fn run(views: Views, steps: &[Step], mut check: impl FnMut(&mut Rig, Option<Input>)) -> Rig {
    let mut rig = Rig::unserved(views);
    if steps.len().is_multiple_of(3) {
        rig.declare_wake();
    }
    rig.attach("worker", "journal");
    for (place, step) in steps.iter().enumerate() {
        let input = input_for(&mut rig, step, place);
        rig.batch(input.as_slice());
        check(&mut rig, input);
    }
    rig
}

fn config() -> Config {
    Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_unsafe_command_gets_another_attempt_only_after_proof(steps in histories()) {
        let mut proven = BTreeSet::new();
        run(Views::Cached, &steps, |rig, input| {
            if let Some(Input::Report(witness, report)) = input
                && report.status == ReportStatus::NotSent
            {
                proven.insert((witness.journal.clone(), report.fence));
            }
            for command in rig.store.all() {
                let (attempts, policy) = (&command.status.attempts, command.policy());
                assert!(attempts.len() <= if policy.retry == Retry::Never { 1 } else { 3 });
                assert!(attempts.iter().all(|it| (command.due_from()..command.terms.expire_time).contains(&it.time)));
                let is_proven = |it: &Attempt| proven.contains(&(it.journal.clone(), it.fence));
                assert!(policy.retry == Retry::Safe || attempts.iter().rev().skip(1).all(is_proven));
            }
            assert_eq!(rig.deliveries().len(), rig.store.all().map(|it| it.status.attempts.len()).sum::<usize>());
        });
    }

    #[test]
    fn trails_hold_only_defined_transitions_and_honest_effects(steps in histories()) {
        let rig = run(Views::Cached, &steps, |_, _| {});
        for trail in rig.store.trails.values() {
            for (before, line) in trail.iter().zip(&trail[1..]) {
                assert_eq!((line.step, line.from), (before.step + 1, Some(before.to)));
                let is_ruling = line.cause.evidence == Evidence::Operator && before.to.is_done();
                assert!(line.to == before.to || before.to.leads_to(line.to) || is_ruling, "{trail:#?}");
                let means_none = matches!(line.to, State::Expired | State::Rejected | State::AlreadySatisfied);
                assert!(!means_none || line.effect == Effect::None, "{trail:#?}");
                assert!(!(line.to.is_out() || line.to == State::Unknown) || line.effect != Effect::None, "{trail:#?}");
            }
        }
    }

    #[test]
    fn a_lane_has_one_command_in_flight_and_keeps_its_order(steps in histories()) {
        let rig = run(Views::Cached, &steps, |rig, _| {
            let mut lanes = BTreeSet::new();
            assert!(rig.store.all().filter(|it| it.status.state.is_in_flight()).all(|it| lanes.insert(&it.policy().lane)));
        });
        let sent: Vec<_> = rig.store.all().filter(|it| it.spec.start_time.is_none() && !it.status.attempts.is_empty()).collect();
        for (a, b) in sent.iter().flat_map(|a| sent.iter().map(move |b| (a, b))).filter(|(a, b)| a.number < b.number) {
            let overlaps = a.is_desired_state() && b.is_desired_state() && a.spec.params.keys().any(|key| b.spec.params.contains_key(key));
            let is_ahead = a.policy().lane == b.policy().lane && a.spec.priority >= b.spec.priority;
            // A desired state gives way to what it waits for, and so to what is ahead of that.
            if overlaps || (is_ahead && !a.is_desired_state()) {
                assert!(a.status.attempts.last().unwrap().fence < b.status.attempts[0].fence, "{} overtook {}", b.id(), a.id());
            }
        }
    }

    #[test]
    fn every_live_command_has_a_finite_deadline_and_ends(steps in histories()) {
        let mut rig = run(Views::Cached, &steps, |rig, _| {
            for claim in rig.store.commands.values().filter(|it| !it.command.status.state.is_done()) {
                assert!(claim.job.is_some_and(|job| job.due <= rig.later(2 * HOUR)), "{claim:#?}");
            }
        });
        rig.advance(2 * HOUR);
        assert!(rig.store.all().all(|it| it.status.state.is_done()));
    }

    #[test]
    fn repeating_an_input_changes_nothing(steps in histories()) {
        run(Views::Cached, &steps, |rig, input| {
            // A second "unknown" is how a journal answers the query that the first one caused.
            let is_doubt = matches!(&input, Some(Input::Report(_, report)) if report.status == ReportStatus::Unknown);
            if is_doubt {
                rig.batch(input.as_slice());
            }
            let before = (rig.store.trails.clone(), rig.deliveries().len());
            rig.batch(input.as_slice());
            assert_eq!((rig.store.trails.clone(), rig.deliveries().len()), before);
        });
    }

    #[test]
    fn trimming_or_reloading_the_view_changes_no_decision(steps in histories()) {
        let [whole, cached, read] = [Views::Whole, Views::Cached, Views::Read].map(|views| {
            let rig = run(views, &steps, |_, _| {});
            let lines = rig.store.trails.iter().flat_map(|(id, trail)| trail.iter().map(move |line| (id, line)));
            lines.map(|(id, line)| (id.clone(), line.to, line.effect, line.time)).collect::<Vec<_>>()
        });
        assert_eq!(cached, whole);
        assert_eq!(read, whole);
    }
}
