//! `actonce schedules`: their next slots and their history, and pausing, resuming and triggering one.

use std::process::ExitCode;

use super::{client, say_answer};
use crate::{
    cli::{
        json::{self, Json},
        output::{self, inert},
        pages,
        remote::Remote,
        wording::{self, flag, joined, word},
    },
    client::Command,
    model::Stored,
    wire::{
        self,
        pb::{self, schedule::Task},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Shows one schedule's next slots and its history.
    Get {
        /// The schedule's name.
        name: String,
        /// Shows at most this many lines of history, newest first.
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Fires no slot until it is resumed.
    Pause {
        /// The schedule's name.
        name: String,
    },
    /// Goes on from the next slot. Those that passed do not fire.
    Resume {
        /// The schedule's name.
        name: String,
    },
    /// Fires an extra slot now.
    #[command(after_help = "Exit code: 0 it fired, 1 it was skipped or refused.")]
    Trigger {
        /// The schedule's name.
        name: String,
        /// The same ID fires only once. [default: a new UUID]
        #[arg(long, default_value_t = Command::fresh_id(), hide_default_value = true)]
        id: String,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut service = client(&self.remote)?.service();
        match &self.action {
            None => self.list().await?,
            Some(Action::Get { name, limit }) => self.get(name, *limit).await?,
            Some(Action::Pause { name }) => {
                let reply = self
                    .remote
                    .ask(service.pause_schedule(pb::PauseScheduleRequest { name: name.clone() }))
                    .await?;
                self.confirm(name, true, reply.duplicate)?;
            }
            Some(Action::Resume { name }) => {
                let request = pb::ResumeScheduleRequest { name: name.clone() };
                self.confirm(
                    name,
                    false,
                    self.remote.ask(service.resume_schedule(request)).await?.duplicate,
                )?;
            }
            Some(Action::Trigger { name, id }) => return self.trigger(name, id).await,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn confirm(&self, name: &str, paused: bool, duplicate: bool) -> anyhow::Result<()> {
        if self.json.wanted {
            return json::say(&serde_json::json!({ "name": name, "paused": paused, "duplicate": duplicate }));
        }
        let state = if paused { "paused" } else { "running" };
        output::say(inert(&format!("{name} {} {state}.", if duplicate { "was already" } else { "is now" })))
    }

    async fn trigger(&self, name: &str, id: &str) -> anyhow::Result<ExitCode> {
        let request = pb::TriggerScheduleRequest { name: name.into(), trigger_id: id.into() };
        let reply = match client(&self.remote)?.trigger(request).await {
            Err(error) if error.stored() == Stored::Unknown => {
                output::note(inert(&format!(
                    "error: {error} It may have fired. Repeat this with --id {id}."
                )));
                return Ok(ExitCode::from(3));
            }
            reply => reply?,
        };
        let slot = reply.slot.unwrap_or_default();
        let printed = if self.json.wanted {
            say_answer("Slot", &slot, Some(reply.duplicate))
        } else {
            let copy = flag(reply.duplicate, "This is a duplicate, so nothing new was run.");
            output::say(inert(&joined([copy, &format!("{}:", result(&slot)), &detail(&slot)], " ")))
        };
        Ok(output::keeping(ExitCode::from(u8::from(slot.result() != pb::SlotResult::Fired)), printed))
    }

    async fn list(&self) -> anyhow::Result<()> {
        let mut service = client(&self.remote)?.service();
        let schedules = pages::collect(None, async |page_size, page_token| {
            let request = pb::ListSchedulesRequest { page_size, page_token };
            let page = self.remote.ask(service.list_schedules(request)).await?;
            Ok((page.schedules, page.next_page_token))
        })
        .await?;
        if self.json.wanted {
            return json::say_each("Schedule", &schedules);
        }
        if schedules.is_empty() {
            return output::say("There are no schedules. Add them to the catalog, and run `actonce apply`.");
        }
        let row = |it: &pb::Schedule| {
            let last =
                it.last_slot.as_ref().map(|slot| format!("{} {}", result(slot), wording::age(slot.time)));
            [it.name.clone(), when(it), task(it), next(it, 1), word(last)]
        };
        output::table(["NAME", "WHEN", "DOES", "NEXT", "LAST"], schedules.iter().map(row))
    }

    async fn get(&self, name: &str, limit: u32) -> anyhow::Result<()> {
        let (mut service, mut all) = (client(&self.remote)?.service(), pb::GetScheduleResponse::default());
        all.history = pages::collect(Some(limit), async |page_size, page_token| {
            let request = pb::GetScheduleRequest { name: name.into(), page_size, page_token };
            let page = self.remote.ask(service.get_schedule(request)).await?;
            (all.schedule, all.next_page_token) = (page.schedule, page.next_page_token.clone());
            Ok((page.history, page.next_page_token))
        })
        .await?;
        if self.json.wanted {
            return say_answer("GetScheduleResponse", &all, None);
        }
        let it = all.schedule.unwrap_or_default();
        output::fields([
            ("name", it.name.clone()),
            ("when", when(&it)),
            ("does", task(&it)),
            ("next", next(&it, 5)),
        ])?;
        output::say(if all.history.is_empty() { "\nIt has had no slot yet." } else { "" })?;
        let rows = all.history.iter().map(|slot| {
            [local(slot.time, &it.timezone), result(slot), slot.triggered_by.clone(), detail(slot)]
        });
        if all.history.is_empty() {
            Ok(())
        } else {
            output::table(["SLOT", "RESULT", "TRIGGERED BY", "DETAIL"], rows)
        }
    }
}

/// In the schedule's own zone, if this machine knows it.
fn local(time: Option<prost_types::Timestamp>, zone: &str) -> String {
    let time =
        time.and_then(wire::time::timestamp).and_then(|time| jiff::Timestamp::from_microsecond(time.0).ok());
    let zone = jiff::tz::TimeZone::get(zone).unwrap_or(jiff::tz::TimeZone::UTC);
    word(time.map(|time| time.to_zoned_datetime(zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()))
}

fn when(schedule: &pb::Schedule) -> String {
    match schedule.at {
        Some(_) => format!("once, {}", local(schedule.at, "UTC")),
        None => format!("{} {}", schedule.cron, schedule.timezone),
    }
}

fn task(schedule: &pb::Schedule) -> String {
    match &schedule.task {
        Some(Task::Command(command)) => format!("{} on {}", command.r#type, command.device_id),
        Some(Task::Run(run)) => format!("routine {}", run.routine),
        Some(Task::Rollout(plan)) => format!("{} on all with {}", plan.r#type, wording::labels(&plan.labels)),
        None => String::new(),
    }
}

fn next(schedule: &pb::Schedule, count: usize) -> String {
    match (schedule.paused, &schedule.next_times[..]) {
        (true, _) => "paused".into(),
        (false, []) => "never".into(),
        (false, times) => {
            joined(times.iter().take(count).map(|time| local(Some(*time), &schedule.timezone)), ", ")
        }
    }
}

fn result(slot: &pb::Slot) -> String {
    joined(
        [word(slot.result().known()), word((slot.count > 1).then(|| format!("({} slots)", slot.count)))],
        " ",
    )
}

fn detail(slot: &pb::Slot) -> String {
    joined([&slot.command_id, &slot.run_id, &slot.rollout_id, &slot.message], " ")
}
