//! What follows from a device's small journal, and from its lack of a clock.

use crate::{
    cli::worker::check::{
        peer::{Move, Reception},
        trial::{Command, Step, Trial, require},
    },
    wire::pb::ReportStatus::{NotSent, Succeeded, Unknown},
};

/// More attempts than a small ring holds.
const MANY: usize = 100;

pub async fn acknowledge(trial: &mut Trial) -> Step {
    let command = trial.completed("a new command").await?;
    // An answer to a later message shows that it has dealt with all before.
    trial.completed("another command").await?;
    trial.reconnect(Reception::Usual).await?;
    let later = trial.quick();
    trial.peer.make(Move::Instruct(vec![later.delivery()])).await;
    trial.outcome(&later, "a new command", &[Succeeded]).await?;
    require(
        !trial.has_reported(&command),
        "It sent an outcome again after its ack, so its journal will fill.",
    )
}

pub async fn full(trial: &mut Trial) -> Step {
    trial.peer.make(Move::Acknowledge(false)).await;
    let mut kept = Vec::new();
    for _ in 0..MANY {
        let command = trial.quick();
        let report = trial.ask(&command, Command::delivery, "a new command", &[Succeeded, NotSent]).await?;
        if report.status() == NotSent {
            require(trial.runs(&command)? == 0, "It ran a command that it called not sent.")?;
            break;
        }
        kept.push(command);
    }
    trial.reconnect(Reception::Usual).await?;
    for command in &kept {
        trial.replayed(command, Succeeded).await?;
    }
    Ok(())
}

pub async fn overflow(trial: &mut Trial) -> Step {
    let first = trial.completed("a new command").await?;
    for _ in 0..MANY {
        trial.completed("one of many new commands").await?;
    }
    for how in [Command::delivery, Command::query] {
        trial.ask(&first, how, "an attempt that ran a hundred commands ago", &[Succeeded, Unknown]).await?;
    }
    Ok(())
}

pub async fn boot(trial: &mut Trial) -> Step {
    trial.launched()?;
    let what = "a command whose deadline was set before it restarted";
    let command = trial.forbidden(what);
    trial.peer.make(Move::KeepHello(true)).await;
    trial.crash().await?;
    trial.ask(&command, Command::delivery, what, &[NotSent]).await.map(drop)
}
