//! `actonce rollout`: one command to many devices, and how far it has got.

use std::{process::ExitCode, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::Instant;

use super::{client, exit_code, known, rollout_start, say_answer};
use crate::{
    cli::{
        input,
        json::{self, Json},
        output::{self, inert},
        pages,
        remote::Remote,
        wording::{self, flag, joined, word},
    },
    client::{Automation, Error},
    model::{automation::Verdict, parse_duration},
    wire::pb,
};

const REDRAW: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Sends one command to every device that has some labels, a canary first.
    Start(Box<rollout_start::Args>),
    /// Lists rollouts, newest first.
    List {
        /// Lists at most this many.
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Shows its counts. It never sends anything.
    Get(One),
    /// Lists its devices, with what is known of each.
    Targets {
        /// The rollout's ID.
        id: String,
        /// Lists only the devices with this verdict. Repeat it for more.
        #[arg(long = "verdict", value_name = "VERDICT", value_parser = input::word::<Verdict>())]
        verdicts: Vec<Verdict>,
    },
    /// Withdraws the commands that still wait. Those that are out run to their end.
    Pause(One),
    /// Carries on with the devices that have had no turn.
    Resume(One),
    /// Stops it for good. Commands that are out run to their end.
    Cancel(One),
    /// Tries again, only on the devices where the effect is none.
    Retry(One),
}

#[derive(clap::Args)]
struct One {
    /// The rollout's ID.
    id: String,
    /// Waits this long for its end, with a progress bar, and exits as `start --wait` does.
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (one, steering) = match &self.action {
            Action::Start(args) => return args.run(&self.remote, self.json).await,
            Action::List { limit } => return self.list(*limit).await.map(|()| ExitCode::SUCCESS),
            Action::Targets { id, verdicts } => {
                return self.targets(id, verdicts).await.map(|()| ExitCode::SUCCESS);
            }
            Action::Get(one) => (one, None),
            Action::Pause(one) => (one, Some(pb::Steering::Pause)),
            Action::Resume(one) => (one, Some(pb::Steering::Resume)),
            Action::Cancel(one) => (one, Some(pb::Steering::Cancel)),
            Action::Retry(one) => (one, Some(pb::Steering::Retry)),
        };
        let client = client(&self.remote)?;
        let (mut rollout, duplicate) = match steering {
            None => (client.rollout(&one.id, Duration::ZERO).await?, None),
            Some(steering) => {
                let request =
                    pb::SteerRolloutRequest { rollout_id: one.id.clone(), steering: steering.into() };
                let reply = self.remote.ask(client.service().steer_rollout(request)).await?;
                (reply.rollout.unwrap_or_default(), Some(reply.duplicate))
            }
        };
        match follow(&client, rollout.clone(), one.wait.unwrap_or_default()).await {
            Ok(newer) => rollout = newer,
            Err(error) => output::complain(&error.into()),
        }
        let code = one.wait.map_or(ExitCode::SUCCESS, |_| exit_code(rollout.verdict()));
        Ok(output::keeping(code, show(&rollout, duplicate, self.json)))
    }

    async fn list(&self, limit: u32) -> anyhow::Result<()> {
        let mut service = client(&self.remote)?.service();
        let rollouts = pages::collect(Some(limit), async |page_size, page_token| {
            let request = pb::ListRolloutsRequest { page_size, page_token };
            let page = self.remote.ask(service.list_rollouts(request)).await?;
            Ok((page.rollouts, page.next_page_token))
        })
        .await?;
        if self.json.wanted {
            return json::say_each("Rollout", &rollouts);
        }
        if rollouts.is_empty() {
            return output::say("There are no rollouts. Start one with `actonce rollout start`.");
        }
        let row = |it: pb::Rollout| {
            let (state, age, counts) = (word(it.state().known()), wording::age(it.create_time), counts(&it));
            [it.rollout_id, it.plan.unwrap_or_default().r#type, state, age, counts]
        };
        output::table(["ID", "TYPE", "STATE", "STARTED", "DEVICES"], rollouts.into_iter().map(row))
    }

    async fn targets(&self, id: &str, verdicts: &[Verdict]) -> anyhow::Result<()> {
        let (mut service, verdicts) =
            (client(&self.remote)?.service(), verdicts.iter().map(|it| (*it).into()).collect());
        let mut request = pb::ListRolloutTargetsRequest {
            rollout_id: id.into(),
            verdicts,
            page_size: 1000,
            page_token: String::new(),
        };
        let mut header = ["DEVICE", "KNOWN", "COMMAND", "MESSAGE"];
        loop {
            let page = self.remote.ask(service.list_rollout_targets(request.clone())).await?;
            if self.json.wanted {
                json::say_each("Errand", &page.targets)?;
            } else {
                let row = |it: &pb::Errand| {
                    [&it.device_id, known(it), &it.command_id, &it.message].map(str::to_owned)
                };
                output::table(std::mem::take(&mut header), page.targets.iter().map(row))?;
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(());
            }
        }
    }
}

/// The rollout once it is done or `wait` has passed. A terminal shows its progress until then.
pub(super) async fn follow(
    client: &Automation,
    mut rollout: pb::Rollout,
    wait: Duration,
) -> Result<pb::Rollout, Error> {
    let (began, total) = (Instant::now(), rollout.counts.as_ref().map_or(0, |counts| counts.total));
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(total.into()).with_style(style).with_finish(ProgressFinish::AndClear);
    while !rollout.done && began.elapsed() < wait {
        let waiting = rollout.counts.as_ref().map_or(0, |counts| counts.unsent + counts.live);
        bar.set_position(total.saturating_sub(waiting).into());
        bar.set_message(counts(&rollout));
        let left = wait.saturating_sub(began.elapsed());
        rollout = client
            .rollout(&rollout.rollout_id, if bar.is_hidden() { left } else { left.min(REDRAW) })
            .await?;
    }
    Ok(rollout)
}

fn counts(rollout: &pb::Rollout) -> String {
    let it = rollout.counts.clone().unwrap_or_default();
    let satisfied = it.outcomes.get("already_satisfied").copied().unwrap_or_default();
    let parts = [
        (it.succeeded.saturating_sub(satisfied), "succeeded"),
        (satisfied, "already so"),
        (it.did_not_act, "did not act"),
        (it.failed_after_acting, "acted and failed"),
        (it.in_doubt, "may have acted"),
        (it.live, "in flight"),
        (it.unsent, "not sent"),
    ];
    joined(parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")), ", ")
}

pub(super) fn show(rollout: &pb::Rollout, duplicate: Option<bool>, json: Json) -> anyhow::Result<()> {
    if json.wanted {
        return say_answer("Rollout", rollout, duplicate);
    }
    let (headline, next) = match (rollout.state(), rollout.counts.as_ref()) {
        (pb::RolloutState::Paused, _) => ("Paused.", Some(("Carry on", "rollout resume"))),
        (pb::RolloutState::Halted, _) => ("Halted.", Some(("Carry on with the rest", "rollout resume"))),
        (pb::RolloutState::Finished, Some(counts)) if counts.unsent + counts.did_not_act > 0 => {
            ("Finished.", Some(("Try again where nothing acted", "rollout retry")))
        }
        (pb::RolloutState::Finished, _) => ("Finished.", None),
        (pb::RolloutState::Cancelled, _) => ("Cancelled.", None),
        (pb::RolloutState::Running | pb::RolloutState::Unspecified, _) => {
            ("Running.", Some(("Follow it", "rollout get --wait 1h")))
        }
    };
    let copy = flag(duplicate == Some(true), "This is a duplicate, so nothing changed.");
    output::say(inert(&joined([copy, headline, &rollout.message], " ")))?;
    let expires = wording::time(rollout.expire_time.filter(|_| rollout.state() < pb::RolloutState::Finished));
    output::fields([
        ("devices", counts(rollout)),
        ("expires", expires),
        ("correlation", rollout.correlation_id.clone()),
    ])?;
    let look = (rollout.done && rollout.verdict() != pb::Verdict::Succeeded)
        .then_some(("Each device", "rollout targets"));
    look.into_iter().chain(next).try_for_each(|(purpose, subcommand)| {
        output::say(inert(&format!("{purpose}: {}", wording::invocation(subcommand, &rollout.rollout_id))))
    })
}
