//! Devices that keep their own record of what they did, and the handler that drives them. They
//! deduplicate nothing and check no deadline.

use std::sync::Arc;

use actonce::{
    model::{Effect, Presence, Timestamp, json::Object},
    worker::{Cause, Devices, Execution, Handler, Outcome, Setback, Succeeded, Update},
};
use tokio::time::sleep;

use crate::{
    catalog::{self, ACK_TIMEOUT, DEVICES, EXECUTION_TIMEOUT},
    checker::Action,
    faults::Fault,
    process::Process,
    world::{World, note},
};

#[derive(Clone, Default)]
pub struct Device {
    /// Each level that it has had, and from when.
    pub levels: Vec<(Timestamp, u64)>,
    pub restarts: u32,
    offline_until: Timestamp,
    is_asleep: bool,
}

impl Device {
    pub fn new() -> Self {
        Self { levels: vec![(Timestamp::default(), 0)], ..Self::default() }
    }

    fn state(&self) -> Object {
        [("level".to_owned(), self.levels.last().unwrap().1.into())].into_iter().collect()
    }
}

pub fn index(device: &str) -> usize {
    DEVICES.iter().position(|name| *name == device).unwrap()
}

/// It forgets its state, and any answer that it owes.
pub fn restart(world: &World) {
    let (name, now) = (world.pick(&DEVICES).unwrap(), world.clock.now());
    note!(world, "{name} restarts");
    let device = &mut world.state().devices[index(name)];
    device.levels.push((now, 0));
    device.restarts += 1;
    (device.offline_until, device.is_asleep) = (now + world.millis(10..=600), name == "tv");
}

pub struct Driver {
    pub world: Arc<World>,
    pub process: Arc<Process>,
    pub devices: Devices,
    pub lineage: String,
}

/// An action lasts until its handler returns or its process dies.
struct Acting<'a>(&'a World, usize);

impl Drop for Acting<'_> {
    fn drop(&mut self) {
        if let Some(action) = self.0.state().history.actions.get_mut(self.1) {
            action.ended = self.0.clock.now();
        }
    }
}

fn cause() -> Cause {
    Cause::new("DEVICE", "")
}

impl Driver {
    fn device(&self, name: &str) -> Device {
        self.world.state().devices[index(name)].clone()
    }

    fn act(&self, execution: &Execution) -> Acting<'_> {
        let (world, attempt) = (&*self.world, &execution.attempt);
        note!(world, "{} ACTS on {} through {}", attempt.device_id, attempt.command_id, self.process.name);
        let (now, start_before) = (world.clock.now(), world.clock.to_true(execution.start_before));
        let mut state = world.state();
        let device = &mut state.devices[index(&attempt.device_id)];
        device.levels.extend(execution.params.get("level").map(|level| (now, level.as_u64().unwrap())));
        device.is_asleep &= execution.type_name.as_str() != "wake";
        state.history.actions.push(Action {
            command: attempt.command_id.to_string(),
            device: attempt.device_id.to_string(),
            lane: attempt.lane.to_string(),
            side_effect: catalog::side_effect(&execution.type_name),
            purpose: execution
                .params
                .get("purpose")
                .map(|it| format!("{}: {}", attempt.device_id, it.as_str().unwrap())),
            journal: self.lineage.clone(),
            claimed_after: start_before - ACK_TIMEOUT,
            began: now,
            ended: Timestamp::NEVER,
            start_before,
            lane_until: start_before + EXECUTION_TIMEOUT,
        });
        Acting(world, state.history.actions.len() - 1)
    }

    fn no_answer(&self, execution: &Execution) {
        self.world.state().history.unwitnessed.insert(execution.attempt.command_id.to_string());
    }

    /// How an action ends when nothing tells the worker what became of it.
    fn lose_the_answer(&self, execution: &Execution) -> Outcome {
        let (world, attempt) = (&self.world, execution.attempt.clone());
        self.no_answer(execution);
        if world.percent(30) {
            let (devices, delay) = (self.devices.clone(), world.millis(1..=800));
            world.errands.spawn(async move {
                sleep(delay).await;
                devices
                    .settle(attempt.device_id, attempt.command_id, attempt.fence, Ok(Succeeded::replied()))
                    .await;
            });
        }
        match world.roll(0..=2) {
            0 => std::panic::resume_unwind(Box::new("a handler's bug")),
            1 => Ok(Succeeded::handed_off()),
            _ => Err(Setback::Unknown(cause())),
        }
    }
}

impl Handler for Driver {
    async fn execute(&self, execution: Execution) -> Outcome {
        let (world, process, name) = (&*self.world, &self.process, &execution.attempt.device_id);
        if process.killed.is_cancelled() {
            std::future::pending::<()>().await;
        }
        process.step(world, "before acting").await;
        let before = self.device(name);
        match world.roll(1..=20) {
            _ if world.clock.now() < before.offline_until => return Err(Setback::NotSent(cause())),
            1 => return Err(Setback::NotSent(cause())),
            2 => return Err(Setback::Rejected(cause().replied())),
            _ if world.strikes(Fault::DeviceMishap, 8) => {
                self.no_answer(&execution);
                return Err(Setback::Unknown(cause()));
            }
            _ => {}
        }

        let _acting = self.act(&execution);
        process.step(world, "in mid-action").await;
        let is_stuck = world.strikes(Fault::DeviceMishap, 10);
        let duration =
            if is_stuck { world.millis(400..=1300) } else { world.millis(1..=(1 << world.roll(1..=8))) };
        let can_stop = world.percent(50);
        let was_stopped = tokio::select! {
            biased;
            () = execution.cancelled(), if can_stop => true,
            () = sleep(duration) => false,
            never = execution.keep_alive() => match never {},
        };
        process.awake().await;
        process.step(world, "after acting").await;

        let after = self.device(name);
        if after.restarts > before.restarts || world.strikes(Fault::DeviceMishap, 15) {
            return self.lose_the_answer(&execution);
        }
        execution.observed(after.state());
        match execution.type_name.as_str() {
            _ if was_stopped => Err(Setback::Aborted { cause: cause().replied(), effect: Effect::Confirmed }),
            _ if world.percent(8) => {
                Err(Setback::Failed { cause: cause().replied(), effect: Effect::Confirmed })
            }
            "key" => Ok(Succeeded::handed_off()),
            "set" if world.percent(50) => {
                // The state is the only answer, and it is not journalled.
                self.no_answer(&execution);
                Ok(Succeeded::handed_off())
            }
            _ => Ok(Succeeded::replied()),
        }
    }

    async fn probe(&self, update: Update) {
        let device = self.device(update.device_id());
        let is_offline = self.world.clock.now() < device.offline_until;
        self.world.latency().await;
        self.process.awake().await;
        match is_offline {
            true => update.presence(Presence::Offline).send(),
            false => update.presence(Presence::Online).asleep(device.is_asleep).state(device.state()).send(),
        }
    }
}
