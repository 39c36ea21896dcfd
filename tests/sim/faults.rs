//! The kinds of fault, and those that strike from outside at a moment of their own.

use std::sync::Arc;

use actonce::model::{Actor, Pause, Scope};
use tokio::time::sleep;

use crate::{
    checker::Rewind,
    devices,
    world::{World, note},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Delay,
    Disconnect,
    /// One end of a cut stream learns of it much later, or never.
    HalfOpen,
    Reorder,
    Duplicate,
    FailedStatement,
    LostReply,
    /// A statement runs after its caller has given up on it.
    LateCommit,
    DatabaseOutage,
    Rewind,
    FailedSave,
    WipedJournal,
    /// A worker goes on from an older copy of its journal, which takes a new ID.
    CopiedJournal,
    /// A journal is put back to an older state under the same ID.
    RestoredJournal,
    /// A second process runs for a while with the worker's ID and a copy of its journal.
    ClonedWorker,
    CrashAtAStep,
    Kill,
    /// A process drains, stops, and is started again.
    Deploy,
    Freeze,
    SkewedClock,
    SteppedClock,
    DeviceRestart,
    /// A lost frame or answer, a panic, or an action that outlasts its timeout.
    DeviceMishap,
    ConsumerRestart,
    CallerHangsUp,
    Pause,
}

/// Each of these gets a few chances to strike in a run.
pub const FROM_OUTSIDE: [Fault; 8] = [
    Fault::DatabaseOutage,
    Fault::Rewind,
    Fault::Kill,
    Fault::Deploy,
    Fault::Freeze,
    Fault::SteppedClock,
    Fault::DeviceRestart,
    Fault::Pause,
];

pub async fn strike(world: Arc<World>, fault: Fault) {
    if !world.strikes(fault, 60) {
        return;
    }
    let process = world.pick(&world.state().processes).unwrap();
    // The longest outlast a stream's heartbeats and a replica's lease.
    let span = if world.percent(10) { world.millis(5000..=8000) } else { world.millis(10..=1200) };
    match fault {
        Fault::DatabaseOutage => world.state().database_down_until = world.clock.now() + span,
        Fault::Rewind => rewind(&world).await,
        Fault::Kill => {
            note!(world, "{} is killed", process.name);
            process.killed.cancel();
        }
        Fault::Deploy => {
            note!(world, "{} is asked to stop", process.name);
            process.asked_to_stop.cancel();
        }
        Fault::Freeze => {
            note!(world, "{} freezes for {span:?}", process.name);
            process.freeze(span).await;
        }
        Fault::SteppedClock => {
            let millis = span.as_millis() as i64 * if world.percent(50) { 1 } else { -1 };
            note!(world, "the database's clock steps by {millis} ms");
            world.clock.step(millis);
        }
        Fault::DeviceRestart => devices::restart(&world),
        Fault::Pause => pause(&world).await,
        other => unreachable!("{other:?} strikes from within"),
    }
}

async fn rewind(world: &World) {
    if std::mem::replace(&mut world.state().is_backed_up, true) {
        return;
    }
    note!(world, "the database is backed up");
    let (mut backup, fork) = (world.database.run(|tables| tables.clone()), world.clock.now());
    sleep(world.millis(1..=900)).await;
    note!(world, "the database is restored");
    let erased = world.database.run(|tables| {
        backup.timeline = tables.timeline + 1;
        std::mem::swap(tables, &mut backup);
        let (kept, lost) = (tables.fleet(&world.fleet), backup.fleet(&world.fleet));
        let ids = lost.commands.keys().chain(lost.joins.keys());
        ids.filter(|id| !kept.commands.contains_key(*id) && !kept.joins.contains_key(*id))
            .map(ToString::to_string)
            .collect()
    });
    let mut state = world.state();
    state.history.rewinds.push(Rewind { fork, time: world.clock.now(), erased });
    state.is_backed_up = false;
    world.stirred.notify_waiters();
}

async fn pause(world: &World) {
    let Some(replica) = world.pick(&world.state().replicas) else { return };
    let pause = Pause {
        scope: Scope::Fleet,
        note: String::new(),
        actor: Actor::trusted("operator"),
        time: world.clock.database(),
    };
    replica.process.host(replica.engine().pause(&world.fleet, &pause)).await;
    sleep(world.millis(10..=600)).await;
    resume(world).await;
}

/// False if it is not known to have worked.
pub async fn resume(world: &World) -> bool {
    let Some(replica) = world.pick(&world.state().replicas) else { return false };
    matches!(replica.process.host(replica.engine().resume(&world.fleet, &Scope::Fleet)).await, Some(Ok(_)))
}
