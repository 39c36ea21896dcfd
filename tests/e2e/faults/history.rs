//! Puts the run's records into the checker's form.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use actonce::model::Timestamp;

use super::{
    ACK_TIMEOUT, DISPATCH_TIMEOUT, EXECUTION_TIMEOUT,
    checker::{Action, Answer, Call, History, Rewind, Stream},
    devices::Deed,
    order::Order,
    plan::{Fault, Kind},
    records::{Records, Times},
};

/// Allowed for the way from a worker's last look at the clock to the device: a broker, or a program's start.
const TRANSIT: Duration = Duration::from_millis(1500);

pub struct Run {
    pub checked: History,
    pub times: HashMap<String, Times>,
    /// Actions that were late because their worker was frozen between its check and its write.
    pub frozen_late: usize,
}

pub fn assemble(
    Records { audit, stored, mut arrivals, times }: Records,
    calls: Vec<Call>,
    stream: Stream,
    deeds: Vec<Deed>,
    unwitnessed: BTreeSet<String>,
    faults: &[Fault],
) -> Run {
    let of_kind = |kind| faults.iter().filter(move |fault| fault.kind == kind);
    let rewinds: Vec<_> = of_kind(Kind::PromoteLaggingStandby).map(|it| rewind(it, &calls, &times)).collect();
    let freezes: Vec<_> = of_kind(Kind::FreezeWorker).collect();
    let (mut actions, mut frozen_late) = (Vec::new(), 0);
    for deed in deeds {
        let checked_after = earliest_check(&deed, &freezes);
        let claimed_after = checked_after - ACK_TIMEOUT;
        // A rewind may have erased its dispatch, and its deadline with it.
        let is_erased = rewinds.iter().any(|it| claimed_after <= it.time && it.fork <= deed.began);
        let deadline = deadline(&deed, &times).filter(|_| !is_erased).unwrap_or(deed.began);
        if deadline + TRANSIT < deed.began && checked_after <= deadline {
            frozen_late += 1;
            arrivals.remove(&deed.command);
        }
        let order = Order::of(&deed.command);
        actions.push(Action {
            device: order.device.into(),
            lane: String::new(),
            side_effect: order.side_effect,
            purpose: order.intent_key.map(Into::into),
            journal: deed.worker.to_string(),
            claimed_after,
            began: deed.began,
            ended: deed.ended,
            start_before: deadline + deed.began.since(checked_after),
            lane_until: deadline + EXECUTION_TIMEOUT,
            command: deed.command,
        });
    }
    let (streams, state_was_shown) = (vec![stream], BTreeSet::new());
    let checked =
        History { calls, actions, audit, streams, stored, arrivals, state_was_shown, unwitnessed, rewinds };
    Run { checked, times, frozen_late }
}

/// The earliest that the worker can have made its last check, if it was frozen just afterwards.
fn earliest_check(deed: &Deed, freezes: &[&Fault]) -> Timestamp {
    let before = &freezes[..freezes.partition_point(|freeze| freeze.from < deed.began)];
    let mut earliest = deed.began - TRANSIT;
    for freeze in before.iter().rev().filter(|freeze| freeze.target == deed.worker) {
        if freeze.until < earliest {
            break;
        }
        earliest = earliest - freeze.until.since(freeze.from);
    }
    earliest
}

/// `start_before` of the latest attempt before the deed.
fn deadline(deed: &Deed, times: &HashMap<String, Times>) -> Option<Timestamp> {
    let times = times.get(&deed.command)?;
    let dispatch = times.dispatches.iter().rfind(|dispatch| **dispatch <= deed.began)?;
    Some((*dispatch + ACK_TIMEOUT).min(times.created + DISPATCH_TIMEOUT))
}

fn rewind(fault: &Fault, calls: &[Call], times: &HashMap<String, Times>) -> Rewind {
    let has_survived = |id: &str| times.get(id).is_some_and(|times| times.created < fault.until);
    // A request whose caller hung up can still be stored later, from a frozen replica or a silent link.
    let may_be_within = |call: &&Call| {
        let is_open = matches!(call.answer, Answer::InDoubt);
        fault.overlaps(call.asked, if is_open { call.answered + DISPATCH_TIMEOUT } else { call.answered })
    };
    let erased = calls.iter().filter(may_be_within).filter(|call| !has_survived(&call.id));
    Rewind { fork: fault.from, time: fault.until, erased: erased.map(|call| call.id.clone()).collect() }
}
