//! What must hold when the process ends.

use super::link::same_journal;
use crate::{
    cli::worker::check::{
        launch::Launched,
        peer::Move,
        trial::{Command, Step, Stop, Trial, require},
    },
    wire::pb::ReportStatus::{NotSent, Succeeded, Unknown},
};

const TOO_QUICK: Stop = Stop::Skipped("The action of check.slow ended before it could be cut short.");

pub async fn restart(trial: &mut Trial) -> Step {
    trial.launched()?;
    let stale = trial.forbidden("an attempt with a stale fence, after a restart");
    let saved = trial.completed("a new command").await?;
    trial.peer.make(Move::Acknowledge(false)).await;
    let unsaved = trial.completed("a new command").await?;
    let barred = trial.forbidden("an attempt that it had called not sent before a restart");
    trial.ask(&barred, Command::query, "a query about an attempt that it never got", &[NotSent]).await?;
    let position = trial.seen(|seen| seen.position);

    trial.crash().await?;
    same_journal(trial, &saved.attempt.journal_id, position)?;
    trial.replayed(&unsaved, Succeeded).await?;
    for (command, what, right) in [
        (stale, "a stale attempt after a restart", NotSent),
        (barred, "a barred attempt after a restart", NotSent),
        (saved, "a copy of a finished command after a restart", Succeeded),
    ] {
        trial.ask(&command, Command::delivery, what, &[right]).await?;
    }
    Ok(())
}

/// Kills it in mid-action.
async fn cut_short(trial: &mut Trial, command: &Command) -> Step {
    trial.launched()?;
    trial.send([command.delivery()]).await;
    trial.ran(command, 1).await?;
    trial.crash().await?;
    let what = "a query about an action that was cut short";
    let answer = trial.ask(command, Command::query, what, &[Unknown, Succeeded]).await?;
    if answer.status() == Succeeded { Err(TOO_QUICK) } else { Ok(()) }
}

pub async fn crash(trial: &mut Trial) -> Step {
    let command = trial.slow();
    cut_short(trial, &command).await?;
    for copy in [command.clone(), trial.next_attempt(&command)] {
        trial.ask(&copy, Command::delivery, "a copy of an action that was cut short", &[Unknown]).await?;
    }
    Ok(())
}

pub async fn repeatable(trial: &mut Trial) -> Step {
    let mut command = trial.slow();
    command.repeatable = true;
    trial.may_run_twice(&command);
    cut_short(trial, &command).await?;
    let again = trial.next_attempt(&command);
    trial.complete(&again, "the next attempt at a repeatable command").await?;
    trial.ran(&again, 2).await
}

pub async fn wipe(trial: &mut Trial) -> Step {
    if !trial.launched()?.uses_storage()? {
        return Err(Stop::Skipped("It does not keep its journal at $ACTONCE_JOURNAL."));
    }
    let command = trial.completed("a new command").await?;
    trial.restart(Launched::wipe).await?;
    let renewed = trial.seen(|seen| seen.journal != command.attempt.journal_id);
    require(renewed, "It came back with the same journal ID after its journal was deleted.")?;
    for how in [Command::query, Command::delivery] {
        trial.ask(&command, how, "an attempt from before its journal was deleted", &[Unknown]).await?;
    }
    Ok(())
}

pub async fn drain(trial: &mut Trial) -> Step {
    trial.launched()?;
    let command = trial.running().await?;
    if trial.ending(&command).is_some() {
        return Err(TOO_QUICK);
    }
    trial.launched()?.terminate();
    trial.wait("say that it is draining", |seen| seen.draining.then_some(())).await?;
    trial.outcome(&command, "a command that was running at SIGTERM", &[Succeeded]).await?;
    require(trial.exits().await?, "It did not exit once it had drained.")?;
    trial.crash().await
}
