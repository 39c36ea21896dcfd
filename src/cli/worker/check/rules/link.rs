//! Connections come and go, and nothing is lost with them.

use crate::{
    cli::worker::check::{
        peer::{Move, Reception},
        trial::{Command, Step, Trial, require},
    },
    wire::pb::ReportStatus::{Succeeded, Unknown},
};

pub async fn hello(trial: &mut Trial) -> Step {
    trial.ready_after(0).await
}

pub async fn replay(trial: &mut Trial) -> Step {
    trial.peer.make(Move::Acknowledge(false)).await;
    let command = trial.completed("a new command").await?;
    for _ in 0..2 {
        trial.reconnect(Reception::Usual).await?;
        trial.replayed(&command, Succeeded).await?;
    }
    Ok(())
}

pub async fn reconnect(trial: &mut Trial) -> Step {
    let before = trial.seen(|seen| seen.position);
    trial.completed("a new command").await?;
    let (journal, position) = trial.seen(|seen| (seen.journal.clone(), seen.position));
    require(
        position.is_none() || position > before,
        "Its journal_position did not grow when it saved an outcome.",
    )?;

    let command = trial.running().await?;
    trial.reconnect(Reception::Usual).await?;
    same_journal(trial, &journal, position)?;
    let what = "a command that was running when the connection broke";
    trial.ask(&command, Command::delivery, what, &[Succeeded]).await.map(drop)
}

pub fn same_journal(trial: &Trial, journal: &str, position: Option<u64>) -> Step {
    require(trial.seen(|seen| seen.journal == journal), "It came back with another journal ID.")?;
    let kept_up = trial.seen(|seen| seen.greeted_position >= position);
    require(kept_up, "It came back with a lower journal_position than it had already sent.")
}

pub async fn heartbeat(trial: &mut Trial) -> Step {
    trial.reconnect(Reception::Brisk).await?;
    let so_far = trial.seen(|seen| seen.heartbeats);
    trial.wait("send heartbeats", |seen| (seen.heartbeats >= so_far + 3).then_some(())).await?;

    let mute = trial.seen(|seen| seen.greetings) + 1;
    trial.peer.make(Move::Reconnect(Reception::Mute)).await;
    let left =
        trial.wait("leave a silent stream and attach again", |seen| (seen.ready > mute).then_some(())).await;
    if left.is_err() {
        trial.reconnect(Reception::Usual).await?;
    }
    left
}

pub async fn rewound(trial: &mut Trial) -> Step {
    let finished = trial.completed("a new command").await?;
    let unseen = trial.forbidden("a command that it was only asked about");
    trial.reconnect(Reception::Rewound).await?;
    let renewed = trial.seen(|seen| seen.journal != finished.attempt.journal_id);
    require(renewed, "It kept its journal ID after a welcome with journal_rewound.")?;
    trial.ask(&unseen, Command::query, "a query about an attempt sent to its old ID", &[Unknown]).await?;
    let copy = trial.next_attempt(&finished);
    trial.ask(&copy, Command::delivery, "a copy of a command run under its old ID", &[Succeeded]).await?;
    Ok(())
}
