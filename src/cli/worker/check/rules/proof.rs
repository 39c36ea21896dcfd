//! "Not sent" is a proof, and is given only where it is one.

use std::time::Duration;

use crate::{
    cli::worker::check::trial::{Command, Step, Trial},
    wire::pb::ReportStatus::{Aborted, Accepted, Executing, Failed, NotSent, Succeeded, Unknown},
};

pub async fn query(trial: &mut Trial) -> Step {
    let command = trial.completed("a new command").await?;
    trial.ask(&command, Command::query, "a query about a finished command", &[Succeeded]).await.map(drop)
}

pub async fn query_running(trial: &mut Trial) -> Step {
    let command = trial.running().await?;
    trial.send([command.query()]).await;
    let what = "a query about a running command";
    trial.answer(&command, what, &[Executing, Accepted, Succeeded]).await?;
    trial.outcome(&command, what, &[Succeeded]).await.map(drop)
}

pub async fn bar(trial: &mut Trial) -> Step {
    let command = trial.forbidden("an attempt that it had called not sent");
    trial.ask(&command, Command::query, "a query about an attempt that it never got", &[NotSent]).await?;
    trial.ask(&command, Command::delivery, "the delivery of a barred attempt", &[NotSent]).await.map(drop)
}

pub async fn retry(trial: &mut Trial) -> Step {
    let first = trial.quick();
    trial.ask(&first, Command::query, "a query about an attempt that it never got", &[NotSent]).await?;
    let second = trial.next_attempt(&first);
    trial.complete(&second, "the attempt after a barred one").await.map(drop)
}

pub async fn cancel(trial: &mut Trial) -> Step {
    let unseen = trial.forbidden("an attempt that had been cancelled before it arrived");
    trial.ask(&unseen, Command::cancel, "a cancel of an attempt that it never got", &[NotSent]).await?;
    trial.ask(&unseen, Command::delivery, "the delivery of a cancelled attempt", &[NotSent]).await?;

    let finished = trial.completed("a new command").await?;
    trial.ask(&finished, Command::cancel, "a cancel of a finished command", &[Succeeded]).await?;

    let running = trial.running().await?;
    let truthful = [Aborted, Succeeded, Failed, Unknown];
    trial.ask(&running, Command::cancel, "a cancel of a running command", &truthful).await.map(drop)
}

pub async fn other_journal(trial: &mut Trial) -> Step {
    for how in [Command::query, Command::delivery] {
        let mut command = trial.forbidden("an attempt that was meant for another journal");
        command.attempt.journal_id = "0123456789abcdef".into();
        trial.ask(&command, how, "an attempt that went to another journal", &[Unknown]).await?;
    }
    Ok(())
}

pub async fn forgotten(trial: &mut Trial) -> Step {
    let mut old = trial.forbidden("a command that it was only asked about");
    old.attempt.keep_until = Some((trial.peer.clock.now() - Duration::from_secs(3600)).into());
    trial.ask(&old, Command::query, "a query with no record, past keep_until", &[Unknown]).await?;

    let unseen = trial.forbidden("a command that it was only asked about");
    let finished = trial.completed("a new command").await?;
    for (mut command, what, right) in [
        (unseen, "a query with fence 0 and no record", Unknown),
        (finished, "a query with fence 0 about a finished command", Succeeded),
    ] {
        command.attempt.fence = 0;
        trial.ask(&command, Command::query, what, &[right]).await?;
    }
    Ok(())
}
