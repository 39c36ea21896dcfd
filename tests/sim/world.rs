//! What every part of one run shares: the dice, the clocks, the database and the record.

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use actonce::model::{Fleet, Timestamp};
use strum::VariantArray;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::TaskTracker;

use crate::{
    checker::History, clock::Clock, devices::Device, faults::Fault, journal::Disk, memory::Database,
    process::Process, replica::Replica,
};

/// Adds a line to the story of a run that is being told.
macro_rules! note {
    ($world:expr, $($format:tt)+) => { $world.note(format_args!($($format)+)) };
}
pub(crate) use note;

pub struct World {
    pub fleet: Fleet,
    pub clock: Arc<Clock>,
    pub database: Database,
    /// Wakes polls that are being held while nothing happens.
    pub stirred: Notify,
    /// Work that must end before the run is judged.
    pub errands: TaskTracker,
    dice: Mutex<fastrand::Rng>,
    story: Option<Mutex<Vec<String>>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Empty before the faults begin and after they stop.
    pub faults: Vec<Fault>,
    pub struck: BTreeMap<Fault, u64>,
    /// The replicas that take connections.
    pub replicas: Vec<Arc<Replica>>,
    pub processes: Vec<Arc<Process>>,
    /// The journals that are still in use.
    pub disks: Vec<Arc<Mutex<Disk>>>,
    pub devices: Vec<Device>,
    pub database_down_until: Timestamp,
    pub is_backed_up: bool,
    pub holds_polls: bool,
    pub statements: u64,
    pub history: History,
}

impl World {
    pub fn new(seed: u64, is_told: bool) -> Arc<Self> {
        let clock = Arc::new(Clock::new());
        Arc::new(Self {
            fleet: Fleet::trusted(Fleet::DEFAULT),
            clock: clock.clone(),
            database: Database::new(move || clock.database()),
            stirred: Notify::new(),
            errands: TaskTracker::new(),
            dice: fastrand::Rng::with_seed(seed).into(),
            story: is_told.then(Mutex::default),
            state: Mutex::default(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn roll(&self, range: RangeInclusive<u64>) -> u64 {
        self.dice.lock().unwrap().u64(range)
    }

    pub fn percent(&self, chance: u64) -> bool {
        self.roll(1..=100) <= chance
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[self.roll(0..=items.len() as u64 - 1) as usize].clone())
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.roll(range))
    }

    /// Each run has only some kinds of fault, so that the rarer ones are not drowned out.
    pub fn choose_faults(&self) -> Vec<Fault> {
        let share = self.roll(10..=60);
        Fault::VARIANTS.iter().copied().filter(|_| self.percent(share)).collect()
    }

    /// Whether this fault happens here and now.
    pub fn strikes(&self, fault: Fault, percent: u64) -> bool {
        let strikes = self.state().faults.contains(&fault) && self.percent(percent);
        if strikes {
            *self.state().struck.entry(fault).or_default() += 1;
            note!(self, "fault: {fault:?}");
        }
        strikes
    }

    /// The time that a message or a disk takes.
    pub async fn latency(&self) {
        let millis = if self.strikes(Fault::Delay, 3) {
            self.roll(20..=900)
        } else {
            self.roll(0..=5).saturating_sub(2)
        };
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
    }

    pub fn note(&self, line: fmt::Arguments) {
        if let Some(story) = &self.story {
            story.lock().unwrap().push(format!("{:>9.3} {line}", self.clock.elapsed().as_secs_f64()));
        }
    }

    pub fn is_told(&self) -> bool {
        self.story.is_some()
    }

    pub fn take_story(&self) -> Vec<String> {
        self.story.as_ref().map(|story| std::mem::take(&mut *story.lock().unwrap())).unwrap_or_default()
    }
}
