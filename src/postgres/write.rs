//! The one write that a batch makes: its changes, turned into the arrays of `actonce.write`.

use std::sync::LazyLock;

use tokio_postgres::Row;

use super::{
    Postgres,
    call::{Call, Param},
    read::names,
    record,
};
use crate::{
    engine::{Batch, StoreResult, Written},
    machine::Tracked,
    model::{Command, Device, DeviceId, Fleet, Job, Position, State, Timestamp, json},
};

/// Declares a list as a struct of columns, in the order of the function's parameters.
macro_rules! columns {
    ($name:ident { $($column:ident: $type:ty,)+ }) => {
        #[derive(Default)]
        struct $name<'a> {
            $($column: Vec<$type>,)+
        }

        impl $name<'_> {
            fn params(&self) -> impl Iterator<Item = &dyn Param> {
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
    device: &'a str, id: &'a str, number: i64, create_time: Timestamp, keep_until: Timestamp, fingerprint: &'a [u8],
    type_name: &'a str, correlation: Option<&'a str>, intent: Option<&'a str>, round: Option<i32>,
    labels: Option<String>, terms: Vec<u8>, params: Option<String>, payload: Option<&'a [u8]>,
});
columns!(FirstJobs {
    due: Option<Timestamp>, fence: Option<i64>, worker: Option<&'a str>, position: Option<i64>, status: Option<Vec<u8>>,
});
columns!(Joins { device: &'a str, id: &'a str, fingerprint: &'a [u8], command: &'a str, });
columns!(Keys { device: &'a str, number: i64, });
columns!(Jobs {
    device: &'a str, number: i64, create_time: Timestamp, due: Timestamp, fence: Option<i64>, worker: Option<&'a str>,
    earlier: Option<String>, position: i64, priority: i32, bytes: i32, id: &'a str, type_name: &'a str, lane: &'a str, shelf: &'a str,
    state: &'a str, effect: &'a str, reason: &'a str, status: Vec<u8>,
});
columns!(Outcomes {
    device: &'a str, number: i64, earlier: Option<String>, position: i64, review: bool, state: &'a str, effect: &'a str, reason: &'a str,
    worker: Option<&'a str>, status: Vec<u8>, result: Option<String>,
});
columns!(Devices {
    device: &'a str, labels: Option<String>, wake: Option<&'a str>, servings: Option<String>, memory: Option<String>,
});
columns!(Marks { journal: &'a str, position: i64, });

#[derive(Default)]
struct Lists<'a> {
    commands: Commands<'a>,
    /// One for each command.
    first_jobs: FirstJobs<'a>,
    joins: Joins<'a>,
    old_jobs: Keys<'a>,
    old_outcomes: Keys<'a>,
    jobs: Jobs<'a>,
    outcomes: Outcomes<'a>,
    devices: Devices<'a>,
    marks: Marks<'a>,
}

const LEADING_PARAMS: usize = 9;

static WRITE: LazyLock<String> = LazyLock::new(|| {
    let params = (1..=LEADING_PARAMS + Lists::default().params().count()).map(|index| format!("${index}"));
    format!("select * from actonce.write({})", params.collect::<Vec<_>>().join(","))
});

impl<'a> Lists<'a> {
    fn of(batch: &'a Batch) -> Self {
        let mut lists = Self::default();
        for (tracked, page) in &batch.commands {
            lists.add(tracked, *page);
        }
        for (device, join) in &batch.joins {
            push!(lists.joins, { device: device, id: &join.id, fingerprint: &join.fingerprint.0, command: &join.command_id, });
        }
        for (id, device) in &batch.devices {
            lists.add_device(id, *device);
        }
        for (journal, position) in &batch.marks {
            push!(lists.marks, { journal: journal, position: i64::try_from(*position).unwrap_or(i64::MAX), });
        }
        lists
    }

    fn params(&self) -> impl Iterator<Item = &dyn Param> {
        (self.commands.params().chain(self.first_jobs.params()).chain(self.joins.params()))
            .chain(self.old_jobs.params().chain(self.old_outcomes.params()))
            .chain(self.jobs.params().chain(self.outcomes.params()))
            .chain(self.devices.params().chain(self.marks.params()))
    }

    fn add(&mut self, tracked: &'a Tracked, page: Option<usize>) {
        let command = &tracked.command;
        let (device, status) = (command.spec.device.as_str(), &command.status);
        let number = command.number.index().map_or(command.number.0, |index| -1 - index);
        let (earlier, position) = match (page, &status.positions[..]) {
            (None, [earlier @ .., latest]) => (earlier, latest.0),
            (page, earlier) => (earlier, -1 - page.unwrap_or_default() as i64),
        };
        // An array of arrays would have to be rectangular, so each goes as text.
        let earlier =
            (!earlier.is_empty()).then(|| json::to_text(&earlier).replace('[', "{").replace(']', "}"));
        let mut job = tracked.job;
        if tracked.is_new() {
            self.add_command(command, number);
            self.add_first_job(command, job.take_if(|_| status.state == State::Dispatched), position);
        }
        if tracked.stored_job {
            push!(self.old_jobs, { device: device, number: number, });
        }
        if tracked.stored_outcome {
            push!(self.old_outcomes, { device: device, number: number, });
        }
        if let Some(job) = job {
            self.add_job(command, job, number, (earlier.clone(), position));
        }
        if status.state.is_done() {
            push!(self.outcomes, {
                device: device,
                number: number,
                earlier: earlier,
                position: position,
                review: status.needs_review,
                state: status.state.into(),
                effect: status.effect.into(),
                reason: &status.cause.reason,
                worker: status.worker().map(|worker| worker.as_str()),
                status: record::pack(status),
                result: status.result.as_ref().map(json::to_text),
            });
        }
    }

    fn add_command(&mut self, command: &'a Command, number: i64) {
        let (spec, terms) = (&*command.spec, &*command.terms);
        push!(self.commands, {
            device: &spec.device,
            id: &spec.id,
            number: number,
            create_time: terms.create_time,
            keep_until: command.keep_until(),
            fingerprint: &terms.fingerprint.0,
            type_name: &spec.type_name,
            correlation: Some(spec.correlation_id.as_str()).filter(|id| !id.is_empty()),
            intent: spec.intent_key.as_deref(),
            round: spec.intent_key.as_ref().map(|_| terms.intent_round),
            labels: (!spec.labels.is_empty()).then(|| json::to_text(&spec.labels)),
            terms: record::packed_terms(command),
            params: (!spec.params.is_empty()).then(|| json::to_text(&spec.params)),
            payload: Some(&spec.payload[..]).filter(|payload| !payload.is_empty()),
        });
    }

    /// Most commands that go out at once end at once, so their job rides in their own row.
    fn add_first_job(&mut self, command: &'a Command, job: Option<Job>, position: i64) {
        let attempt = job.and(command.status.attempts.last());
        push!(self.first_jobs, {
            due: job.map(|job| job.due),
            fence: attempt.map(|attempt| attempt.fence.0 as i64),
            worker: attempt.map(|attempt| attempt.worker.as_str()),
            position: job.map(|_| position),
            status: job.map(|_| record::pack(&command.status)),
        });
    }

    fn add_job(
        &mut self,
        command: &'a Command,
        job: Job,
        number: i64,
        (earlier, position): (Option<String>, i64),
    ) {
        let (spec, status) = (&*command.spec, &command.status);
        push!(self.jobs, {
            device: &spec.device,
            number: number,
            create_time: command.terms.create_time,
            due: job.due,
            fence: status.attempts.last().map(|attempt| attempt.fence.0 as i64),
            worker: status.worker().map(|worker| worker.as_str()),
            earlier: earlier,
            position: position,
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

impl Postgres {
    pub(super) async fn write_batch(&self, fleet: &Fleet, batch: &Batch<'_>) -> StoreResult<Written> {
        let lists = Lists::of(batch);
        let guarded = names(batch.guarded.iter().map(|(device, _)| *device));
        let touched = names(batch.guarded.iter().filter(|(_, changes)| *changes).map(|(device, _)| *device));
        let pages: Vec<String> = batch.pages.iter().map(|entries| record::page_text(entries)).collect();
        let (fleet, after) = (fleet.as_str(), batch.after);
        let due = lists.jobs.due.iter().chain(lists.first_jobs.due.iter().flatten()).min().copied();
        let fence = after.fence.0 as i64;
        let leading: [&dyn Param; LEADING_PARAMS] =
            [&fleet, &batch.id, &after.epoch.0, &after.position.0, &fence, &due, &guarded, &touched, &pages];
        let params: Vec<_> = leading.into_iter().chain(lists.params()).collect();
        Ok(written(batch, &self.call_one(Call::Write, &WRITE, &params).await?))
    }

    pub(super) async fn settle_batch(
        &self,
        fleet: &Fleet,
        batch: &Batch<'_>,
    ) -> StoreResult<Option<Written>> {
        let params: [&dyn Param; 4] =
            [&fleet.as_str(), &batch.id, &batch.after.epoch.0, &batch.after.position.0];
        let rows = self.call(Call::Write, "select * from actonce.settle($1, $2, $3, $4)", &params).await?;
        Ok(rows.first().map(|row| written(batch, row)))
    }
}

fn written(batch: &Batch, row: &Row) -> Written {
    let lost =
        row.get::<_, Vec<i32>>("lost").into_iter().filter_map(|place| batch.guarded.get(place as usize - 1));
    Written {
        previous: Position(row.get("previous")),
        position: Position(row.get("head")),
        lost: lost.map(|(device, _)| (*device).clone()).collect(),
    }
}
