//! A batch's changes as lists, each a set of arrays that one SQL function stores.

use super::{
    call::Param,
    record::{self, Fixed},
    runs::Runs,
};
use crate::{
    engine::Batch,
    machine::Tracked,
    model::{Command, Device, DeviceId, Effect, Job, Labels, Position, State, Timestamp, json},
};

/// The bytes that share a row. With its arrays' overhead, one of bodies stays under the 2 KB at which Postgres compresses.
const BODY_RUN_BYTES: usize = 1500;
const RESULT_RUN_BYTES: usize = 4096;

/// Declares a list as a struct of columns, in the order of the function's parameters.
macro_rules! columns {
    ($name:ident { $($column:ident: $type:ty,)+ }) => {
        #[derive(Default)]
        pub struct $name<'a> {
            $(pub $column: Vec<$type>,)+
        }

        impl $name<'_> {
            pub fn params(&self) -> impl Iterator<Item = &dyn Param> {
                [$(&self.$column as &dyn Param),+].into_iter()
            }
        }
    };
}

/// Adds a row to a list.
macro_rules! push {
    ($list:expr, { $($column:ident: $value:expr,)+ }) => {{
        $($list.$column.push($value);)+
    }};
}

columns!(Commands {
    device: &'a str, id: &'a str, number: i64, kin: i32, fingerprint: &'a [u8], first_fence: Option<i64>,
    first_status: Option<Vec<u8>>, run: i32, size: i32, params: Option<String>, payload: Option<&'a [u8]>,
});
columns!(Kins {
    create_time: Timestamp, keep_until: Timestamp, type_name: &'a str, correlation: Option<&'a str>,
    intent: Option<&'a str>, round: Option<i32>, labels: Option<String>, terms: Vec<u8>,
    first_due: Option<Timestamp>, first_worker: Option<&'a str>, first_position: Option<i64>,
});
columns!(Joins { device: &'a str, id: &'a str, fingerprint: &'a [u8], command: &'a str, });
columns!(OldJobs { device: &'a str, number: i64, is_first: bool, });
columns!(OldOutcomes { device: &'a str, number: i64, });
columns!(Jobs {
    device: &'a str, number: i64, create_time: Timestamp, due: Timestamp, fence: Option<i64>, worker: Option<&'a str>,
    earlier: Option<String>, position: i64, priority: i32, bytes: i32, id: &'a str, type_name: &'a str, lane: &'a str,
    shelf: &'a str, state: &'a str, effect: &'a str, reason: &'a str, status: Vec<u8>,
});
columns!(Outcomes { device: &'a str, number: i64, run: i32, status: Vec<u8>, result: Option<String>, });
columns!(Endings {
    position: i64, review: bool, state: &'a str, effect: &'a str, reason: &'a str, worker: Option<&'a str>,
    earlier: Option<String>,
});
columns!(Devices {
    device: &'a str, labels: Option<String>, wake: Option<&'a str>, servings: Option<String>, memory: Option<String>,
});

/// What commands that are submitted together usually have in common.
#[derive(PartialEq)]
struct Kin<'a> {
    create_time: Timestamp,
    type_name: &'a str,
    correlation: &'a str,
    intent: Option<(&'a str, i32)>,
    labels: &'a Labels,
    fixed: Fixed<'a>,
    first_job: Option<(Timestamp, &'a str, i64)>,
}

/// What the outcomes in one row have in common.
#[derive(PartialEq)]
struct Ending<'a> {
    place: Place<'a>,
    review: bool,
    state: State,
    effect: Effect,
    reason: &'a str,
    worker: Option<&'a str>,
}

/// The pages of the log that have a command's transitions.
#[derive(Clone, Copy, PartialEq)]
struct Place<'a> {
    earlier: &'a [Position],
    position: i64,
}

impl Place<'_> {
    /// An array of arrays would have to be rectangular, so each goes as text.
    fn earlier(self) -> Option<String> {
        (!self.earlier.is_empty()).then(|| json::to_text(&self.earlier).replace('[', "{").replace(']', "}"))
    }
}

#[derive(Default)]
pub struct Lists<'a> {
    pub commands: Commands<'a>,
    pub kins: Kins<'a>,
    /// The index of each new command whose job rides in its own row.
    pub first_jobs: Vec<i32>,
    joins: Joins<'a>,
    old_jobs: OldJobs<'a>,
    pub jobs: Jobs<'a>,
    old_outcomes: OldOutcomes<'a>,
    outcomes: Outcomes<'a>,
    endings: Endings<'a>,
    devices: Devices<'a>,
    last_kin: Option<Kin<'a>>,
    last_ending: Option<Ending<'a>>,
    body_runs: Runs<BODY_RUN_BYTES>,
    outcome_runs: Runs<RESULT_RUN_BYTES>,
}

impl<'a> Lists<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        let mut lists = Self::default();
        let mut commands = batch.commands.clone();
        commands.sort_by_cached_key(|(tracked, _)| tracked.command.number);
        for (tracked, page) in commands {
            lists.add(tracked, page);
        }
        for (device, join) in &batch.joins {
            push!(lists.joins, { device: device, id: &join.id, fingerprint: &join.fingerprint.0, command: &join.command_id, });
        }
        for (id, device) in &batch.devices {
            lists.add_device(id, *device);
        }
        lists
    }

    /// Each function that has something to store, up to where its arrays follow. Postgres pays for every parameter.
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, Vec<&dyn Param>)> {
        let Self { commands, kins, joins, old_jobs, jobs, old_outcomes, outcomes, endings, devices, .. } =
            self;
        [
            (!commands.id.is_empty()).then(|| {
                ("add_commands($1, previous, losers", commands.params().chain(kins.params()).collect())
            }),
            (!joins.id.is_empty()).then(|| ("add_joins($1, previous, losers", joins.params().collect())),
            match (&old_jobs.number[..], &jobs.number[..]) {
                ([], []) => None,
                (_, []) => Some(("drop_job_rows($1, recent, losers", old_jobs.params().collect())),
                (_, _) => Some((
                    "replace_jobs($1, previous, recent, losers",
                    old_jobs.params().chain(jobs.params()).collect(),
                )),
            },
            (old_outcomes.number.len() + outcomes.number.len() > 0).then(|| {
                (
                    "replace_outcomes($1, previous, losers",
                    old_outcomes.params().chain(outcomes.params()).chain(endings.params()).collect(),
                )
            }),
            (!devices.device.is_empty())
                .then(|| ("replace_devices($1, previous, losers", devices.params().collect())),
        ]
        .into_iter()
        .flatten()
    }

    fn add(&mut self, tracked: &'a Tracked, page: Option<usize>) {
        let command = &tracked.command;
        let (device, status) = (command.spec.device.as_str(), &command.status);
        let number = command.number.index().map_or(command.number.0, |index| -1 - index);
        let place = match (page, &status.positions[..]) {
            (None, [earlier @ .., latest]) => Place { earlier, position: latest.0 },
            (page, earlier) => Place { earlier, position: -1 - page.unwrap_or_default() as i64 },
        };
        let mut job = tracked.job;
        if tracked.is_new() {
            self.add_command(command, number, job.take_if(|_| tracked.starts_dispatched()), place);
        }
        if tracked.stored_job {
            push!(self.old_jobs, { device: device, number: number, is_first: tracked.has_first_job, });
        }
        if tracked.stored_outcome {
            push!(self.old_outcomes, { device: device, number: number, });
        }
        if let Some(job) = job {
            self.add_job(command, job, number, place);
        }
        if status.state.is_done() {
            self.add_outcome(command, number, place);
        }
    }

    fn add_command(&mut self, command: &'a Command, number: i64, job: Option<Job>, place: Place) {
        let (spec, terms) = (&*command.spec, &*command.terms);
        let first = job.zip(command.status.attempts.last());
        let kin = Kin {
            create_time: terms.create_time,
            type_name: &spec.type_name,
            correlation: &spec.correlation_id,
            intent: spec.intent_key.as_deref().map(|key| (key, terms.intent_round)),
            labels: &spec.labels,
            fixed: Fixed::of(command),
            first_job: first.map(|(job, attempt)| (job.due, attempt.worker.as_str(), place.position)),
        };
        if self.last_kin.as_ref() != Some(&kin) {
            push!(self.kins, {
                create_time: kin.create_time,
                keep_until: command.keep_until(),
                type_name: kin.type_name,
                correlation: Some(kin.correlation).filter(|id| !id.is_empty()),
                intent: kin.intent.map(|(key, _)| key),
                round: kin.intent.map(|(_, round)| round),
                labels: (!kin.labels.is_empty()).then(|| json::to_text(kin.labels)),
                terms: record::pack(&kin.fixed),
                first_due: kin.first_job.map(|(due, ..)| due),
                first_worker: kin.first_job.map(|(_, worker, _)| worker),
                first_position: kin.first_job.map(|(.., position)| position),
            });
            self.last_kin = Some(kin);
        }
        self.first_jobs.extend(first.map(|_| (-1 - number) as i32));
        let params = (!spec.params.is_empty()).then(|| json::to_text(&spec.params));
        let size = params.as_ref().map_or(0, String::len) + spec.payload.len();
        self.body_runs.add(command.number, size, true);
        push!(self.commands, {
            device: &spec.device,
            id: &spec.id,
            number: number,
            kin: self.kins.terms.len() as i32,
            fingerprint: &terms.fingerprint.0,
            first_fence: first.map(|(_, attempt)| attempt.fence.0 as i64),
            first_status: first.map(|_| record::pack_first_status(command)),
            run: self.body_runs.serial,
            size: size as i32,
            params: params,
            payload: Some(&spec.payload[..]).filter(|payload| !payload.is_empty()),
        });
    }

    fn add_job(&mut self, command: &'a Command, job: Job, number: i64, place: Place) {
        let (spec, status) = (&*command.spec, &command.status);
        push!(self.jobs, {
            device: &spec.device,
            number: number,
            create_time: command.terms.create_time,
            due: job.due,
            fence: status.attempts.last().map(|attempt| attempt.fence.0 as i64),
            worker: status.worker().map(|worker| worker.as_str()),
            earlier: place.earlier(),
            position: place.position,
            priority: spec.priority,
            bytes: spec.body_bytes() as i32,
            id: &spec.id,
            type_name: &spec.type_name,
            lane: &command.policy().lane,
            shelf: job.shelf.into(),
            state: status.state.into(),
            effect: status.effect.into(),
            reason: &status.cause.reason,
            status: record::pack(status),
        });
    }

    fn add_outcome(&mut self, command: &'a Command, number: i64, place: Place<'a>) {
        let status = &command.status;
        let ending = Ending {
            place,
            review: status.needs_review,
            state: status.state,
            effect: status.effect,
            reason: &status.cause.reason,
            worker: status.worker().map(|worker| worker.as_str()),
        };
        let result = status.result.as_ref().map(json::to_text);
        let bytes = result.as_ref().map_or(0, String::len) + status.cause.message.len();
        let may_share = !ending.review && self.last_ending.as_ref() == Some(&ending);
        if self.outcome_runs.add(command.number, bytes, may_share) {
            push!(self.endings, {
                position: place.position,
                review: ending.review,
                state: ending.state.into(),
                effect: ending.effect.into(),
                reason: ending.reason,
                worker: ending.worker,
                earlier: place.earlier(),
            });
            self.last_ending = Some(ending);
        }
        push!(self.outcomes, {
            device: &command.spec.device,
            number: number,
            run: self.outcome_runs.serial,
            status: record::pack(status),
            result: result,
        });
    }

    fn add_device(&mut self, id: &'a DeviceId, device: Option<&'a Device>) {
        push!(self.devices, {
            device: id,
            labels: device.map(|device| json::to_text(&device.labels)),
            wake: device.and_then(|device| device.wake.as_deref()),
            servings: device.map(|device| json::to_text(&device.servings)),
            memory: device.map(|device| json::to_text(&device.memory)),
        });
    }
}
