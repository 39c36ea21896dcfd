//! Nothing begins out of turn or too late.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    cli::worker::check::{
        peer::Clock,
        trial::{Command, SLOW, Step, Stop, Trial, require},
    },
    wire::pb::ReportStatus::{NotSent, Succeeded},
};

pub async fn stale_fence(trial: &mut Trial) -> Step {
    let older = trial.forbidden("an attempt with a lower fence than one it had begun in that lane");
    trial.completed("a new command").await?;
    trial.ask(&older, Command::delivery, "an attempt with a stale fence", &[NotSent]).await.map(drop)
}

/// Sends two commands to one lane. If the second runs, returns whether it waited for the first.
async fn contend(trial: &mut Trial, time_to_start: Duration) -> Step<Option<bool>> {
    let start = Instant::now();
    let (first, mut second) = (trial.slow(), trial.quick());
    second.start_before = trial.peer.clock.now() + time_to_start;
    trial.send([first.delivery(), second.delivery()]).await;
    trial.outcome(&first, "a slow command", &[Succeeded]).await?;
    if start.elapsed() < SLOW {
        return Err(Stop::Skipped("The action of check.slow must take a second, and it did not."));
    }
    let report = trial.outcome(&second, "a command for a lane that is taken", &[Succeeded, NotSent]).await?;
    Ok((report.status() == Succeeded).then(|| trial.ending(&first) < trial.ending(&second)))
}

pub async fn lanes(trial: &mut Trial) -> Step {
    let mut aside = trial.quick();
    aside.attempt.lane = "check-aside".into();
    let overlapped = contend(trial, SLOW * 60).await? == Some(false);
    require(!overlapped, "It ran a command while another was running in the same lane.")?;
    trial.complete(&aside, "a command with an older fence, in a lane of its own").await.map(drop)
}

pub async fn deadline(trial: &mut Trial) -> Step {
    overdue(trial, Clock::LEAD * 2, "a command whose deadline had long passed").await
}

pub async fn clock(trial: &mut Trial) -> Step {
    let what = "a command that was overdue by the sender's clock, though not by this machine's wall clock";
    overdue(trial, Duration::from_secs(1), what).await
}

async fn overdue(trial: &mut Trial, by: Duration, what: &'static str) -> Step {
    let mut command = trial.forbidden(what);
    command.start_before = trial.peer.clock.now() - by;
    trial.ask(&command, Command::delivery, what, &[NotSent]).await.map(drop)
}

pub async fn late_start(trial: &mut Trial) -> Step {
    let late = contend(trial, SLOW / 2).await? == Some(true);
    require(!late, "It ran a command whose deadline had passed while it waited for its lane.")
}
