//! One run: a seed decides the cluster, the commands and the faults, and the checker judges what came of it.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, Once},
    time::Duration,
};

use actonce::model::DeviceId;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    automation,
    callers::Caller,
    catalog::{self, DEVICES},
    checker::{self, Rule, Verdict, Violation},
    devices::Device,
    evidence,
    faults::{self, Fault},
    replica,
    workers::Gateway,
    world::{World, note},
};

/// Commands and faults begin within this.
const BUSY_MILLIS: u64 = 1500;
/// After that, everything must have settled within this.
const PATIENCE: Duration = Duration::from_secs(120);

thread_local! {
    /// Tokio keeps a task's panic to itself.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Default)]
pub struct Plan<'a> {
    pub seed: u64,
    /// `None` leaves them to the seed.
    pub faults: Option<&'a [Fault]>,
    /// Whether to keep the story.
    pub is_told: bool,
}

pub struct Outcome {
    pub verdict: Verdict,
    pub panics: Vec<String>,
    pub struck: BTreeMap<Fault, u64>,
    pub actions: usize,
    pub story: Vec<String>,
}

pub fn run(plan: Plan) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            print(panic);
        }));
    });
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(plan.seed, plan.is_told);
        let faults = plan.faults.map_or_else(|| world.choose_faults(), <[_]>::to_vec);
        let is_automated = world.percent(40);
        let devices = set_up(&world, &faults, is_automated).await;
        if is_automated {
            at_some_time(&world, automation::start_run(world.clone()));
            at_some_time(&world, automation::start_rollout(world.clone()));
        }
        wreak(&world, faults, devices).await;
        let mut stuck = DEVICES[DEVICES.len() - devices..].to_vec();
        let _ = timeout(PATIENCE, recover(&world, &mut stuck)).await;

        let history = evidence::gather(&world);
        let mut verdict = checker::check(&history);
        verdict.violations.extend(stuck.into_iter().map(|device| Violation {
            rule: Rule::Settled,
            subject: device.into(),
            detail: "takes no new command, though the faults have stopped".into(),
        }));
        verdict.violations.extend(automation::check(&world, &history));
        // This also breaks the cycle between the world and its replicas.
        let struck = std::mem::take(&mut *world.state()).struck;
        Outcome {
            verdict,
            panics: PANICS.take(),
            struck,
            actions: history.actions.len(),
            story: world.take_story(),
        }
    })
}

/// Gives the number of devices in use.
async fn set_up(world: &Arc<World>, faults: &[Fault], is_automated: bool) -> usize {
    note!(world, "the faults are {faults:?}");
    if faults.contains(&Fault::SkewedClock) {
        world.clock.skew(world.roll(0..=400) as i64 - 200);
    }
    world.state().holds_polls = world.percent(97);
    world.state().devices = vec![Device::new(); DEVICES.len()];
    world.database.run(|tables| tables.reach = world.percent(15).then_some(3));
    for slot in 0..world.roll(1..=3) {
        tokio::spawn(replica::keep_running(world.clone(), slot));
    }
    let replica = loop {
        sleep(Duration::from_millis(5)).await;
        if let Some(replica) = world.state().replicas.first() {
            break replica.clone();
        }
    };
    let (devices, workers) = (world.roll(1..=3) as usize, world.roll(1..=3) as usize);
    let text = catalog::text(devices) + if is_automated { automation::CATALOG } else { "" };
    replica.engine().apply(&world.fleet, &text, false).await.unwrap();
    replica.home.automation.notice_catalog(&world.fleet).await.unwrap();

    for worker in 0..workers {
        let in_use = DEVICES.iter().rev().take(devices).enumerate();
        let served = in_use.filter(|(index, _)| index % workers == worker || world.percent(50));
        let devices = served.map(|(_, name)| DeviceId::trusted(name)).collect();
        tokio::spawn(Gateway { world: world.clone(), id: format!("w{worker}"), devices }.keep_running());
    }
    for _ in 0..world.roll(1..=2) {
        tokio::spawn(Caller::new(world).consume());
    }
    // A new replica leaves deadlines alone for a while, and most runs should meet them.
    if world.percent(80) {
        sleep(Duration::from_millis(1400)).await;
    }
    devices
}

async fn wreak(world: &Arc<World>, faults: Vec<Fault>, devices: usize) {
    world.state().faults = faults;
    for number in 0..world.roll(4..=12) {
        at_some_time(world, Caller::new(world).pursue(number, devices));
    }
    for fault in faults::FROM_OUTSIDE.repeat(3) {
        at_some_time(world, faults::strike(world.clone(), fault));
    }
    sleep(Duration::from_millis(BUSY_MILLIS + 500)).await;
    note!(world, "the faults stop");
    world.state().faults.clear();
}

fn at_some_time(world: &World, errand: impl Future<Output = ()> + Send + 'static) {
    let delay = world.millis(0..=BUSY_MILLIS);
    world.errands.spawn(async move {
        sleep(delay).await;
        errand.await;
    });
}

/// Waits until all is quiet and every device has answered a new command. Those that have leave `stuck`.
async fn recover(world: &Arc<World>, stuck: &mut Vec<&str>) {
    let pause = || sleep(Duration::from_millis(100));
    world.errands.close();
    world.errands.wait().await;
    while !faults::resume(world).await {
        pause().await;
    }
    let caller = Caller::new(world);
    for round in 0.. {
        let mut answered = join_all(stuck.iter().map(|device| caller.ping(device, round))).await.into_iter();
        stuck.retain(|_| answered.next() == Some(false));
        if stuck.is_empty() {
            break;
        }
        pause().await;
    }
    while !evidence::is_quiet(world) {
        pause().await;
    }
}
