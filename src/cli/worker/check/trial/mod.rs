//! The steps that rules are written in, and the count of actions that follows each rule.

mod commands;
mod life;

use std::{io, time::Duration};

use anyhow::anyhow;
use futures_util::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

pub use self::commands::{Command, SLOW};
use super::{
    actions::Actions,
    launch::Launched,
    peer::{Move, Peer, Seen},
};
use crate::{
    model::format_duration,
    wire::pb::{self, ReportStatus, instruction::Instruction},
};

/// How often the file of actions is read.
const POLL: Duration = Duration::from_millis(5);

pub enum Stop {
    /// What it did wrong.
    Broken(String),
    /// Why the rule could not be put to it.
    Skipped(&'static str),
    /// The check itself cannot go on.
    Failed(anyhow::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

pub type Step<T = ()> = Result<T, Stop>;
pub type Test = for<'a> fn(&'a mut Trial) -> LocalBoxFuture<'a, Step>;

pub fn require(holds: bool, otherwise: &str) -> Step {
    if holds { Ok(()) } else { Err(Stop::Broken(otherwise.into())) }
}

pub struct Trial {
    pub peer: Peer,
    actions: Actions,
    launched: Option<Launched>,
    patience: Duration,
    last_fence: u64,
    /// The commands of the present rule.
    allowances: Vec<Allowance>,
    /// Reports before this one came before the latest instruction.
    unread: usize,
}

struct Allowance {
    command_id: String,
    runs: usize,
    /// What the command is, if it must never run.
    forbidden: &'static str,
}

impl Trial {
    pub fn new(peer: Peer, actions: Actions, launched: Option<Launched>, patience: Duration) -> Self {
        let last_fence = peer.clock.wall_at_start.0.unsigned_abs();
        Self { peer, actions, launched, patience, last_fence, allowances: Vec::new(), unread: 0 }
    }

    /// Puts one rule to it. An action that ran too often outweighs anything that it said.
    pub async fn hold(&mut self, test: Test) -> Step {
        self.allowances.clear();
        self.peer.seen.send_modify(|seen| seen.reports.clear());
        let mut ended = test(self).await;
        self.peer.make(Move::Acknowledge(true)).await;
        self.peer.make(Move::KeepHello(false)).await;
        if ended.is_ok() && !self.allowances.is_empty() {
            // Whatever it has started in secret is in the file once a later command is.
            ended = self.completed("a new command afterwards").await.map(drop);
        }
        for Allowance { command_id, runs, forbidden } in &self.allowances {
            match self.actions.count(command_id)? {
                count if count <= *runs => {}
                _ if *runs == 0 => return Err(Stop::Broken(format!("It ran {forbidden}."))),
                count => return Err(Stop::Broken(format!("It ran one command {count} times."))),
            }
        }
        if matches!(ended, Err(Stop::Broken(_))) {
            self.let_finish().await;
        }
        ended
    }

    /// Keeps a slow action of a rule that was cut short from spoiling the next.
    async fn let_finish(&self) {
        let is_open = |report: &pb::Report| {
            let closes = |other: &pb::Report| other.command_id == report.command_id && is_final(other);
            !self.peer.seen.borrow().reports.iter().any(closes)
        };
        let reports = self.peer.seen.borrow().reports.clone();
        if reports.iter().any(is_open) {
            sleep(SLOW * 2).await;
        }
    }

    pub fn seen<T>(&self, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.peer.seen.borrow())
    }

    /// Waits for something that it owes, which is named so as to follow "It did not".
    pub async fn wait<T>(&self, owed: &str, mut find: impl FnMut(&Seen) -> Option<T>) -> Step<T> {
        let (mut changes, end) = (self.peer.seen.subscribe(), Instant::now() + self.patience);
        while Instant::now() < end {
            if let Some(failure) = self.seen(|seen| seen.failure.clone()) {
                return Err(Stop::Failed(anyhow!(failure)));
            }
            if let Some(fault) = self.seen(|seen| seen.fault.clone()) {
                self.peer.seen.send_modify(|seen| seen.fault = None);
                return Err(Stop::Broken(format!("It sent something that cannot be accepted: {fault}")));
            }
            if let Some(found) = self.seen(&mut find) {
                return Ok(found);
            }
            let _ = tokio::time::timeout(POLL, changes.changed()).await;
        }
        Err(Stop::Broken(format!("It did not {owed} within {}.", format_duration(self.patience))))
    }

    pub async fn send(&mut self, instructions: impl IntoIterator<Item = Instruction>) {
        self.skip_reports();
        self.peer.make(Move::Instruct(instructions.into_iter().collect())).await;
    }

    fn skip_reports(&mut self) {
        self.unread = self.seen(|seen| seen.reports.len());
    }

    async fn report(&self, command: &Command, what: &str, fits: fn(&pb::Report) -> bool) -> Step<pb::Report> {
        let owed = format!("answer {what}, with its command ID, device ID and fence,");
        let is_it = |report: &&pb::Report| command.is_subject_of(report) && fits(report);
        self.wait(&owed, |seen| seen.reports[self.unread..].iter().find(is_it).cloned()).await
    }

    /// The first report on this attempt since the latest instruction, which must be one of `right`.
    pub async fn answer(&self, command: &Command, what: &str, right: &[ReportStatus]) -> Step<pb::Report> {
        judge(self.report(command, what, |_| true).await?, what, right)
    }

    /// The same, but it passes over "accepted" and "executing".
    pub async fn outcome(&self, command: &Command, what: &str, right: &[ReportStatus]) -> Step<pb::Report> {
        judge(self.report(command, what, is_final).await?, what, right)
    }

    /// Waits for it to send an outcome again, unasked.
    pub async fn replayed(&self, command: &Command, status: ReportStatus) -> Step {
        let is_it = |report: &pb::Report| command.is_subject_of(report) && report.status() == status;
        let owed = "send again an outcome that was never acknowledged";
        self.wait(owed, |seen| seen.reports[self.unread..].iter().any(is_it).then_some(())).await
    }

    pub fn has_reported(&self, command: &Command) -> bool {
        self.seen(|seen| seen.reports[self.unread..].iter().any(|report| command.is_subject_of(report)))
    }

    /// Sends one instruction about an attempt, and waits for its last word.
    pub async fn ask(
        &mut self,
        command: &Command,
        how: fn(&Command) -> Instruction,
        what: &str,
        right: &[ReportStatus],
    ) -> Step<pb::Report> {
        self.send([how(command)]).await;
        self.outcome(command, what, right).await
    }

    /// Where its first outcome stands among the reports.
    pub fn ending(&self, command: &Command) -> Option<usize> {
        self.seen(|seen| seen.reports.iter().position(|it| command.is_subject_of(it) && is_final(it)))
    }

    pub fn runs(&self, command: &Command) -> io::Result<usize> {
        self.actions.count(&command.attempt.command_id)
    }

    /// Waits until the action has left its mark this many times.
    pub async fn ran(&self, command: &Command, times: usize) -> Step {
        let owed = format!("add the command's ID to {}", self.actions.path().display());
        let counted = |_: &Seen| Some(self.runs(command)).filter(|runs| !matches!(runs, Ok(n) if *n < times));
        self.wait(&owed, counted).await??;
        Ok(())
    }

    /// Has it carry out this command.
    pub async fn complete(&mut self, command: &Command, what: &str) -> Step<pb::Report> {
        let report = self.ask(command, Command::delivery, what, &[ReportStatus::Succeeded]).await?;
        self.ran(command, 1).await?;
        Ok(report)
    }

    /// A new command that it has carried out.
    pub async fn completed(&mut self, what: &str) -> Step<Command> {
        let command = self.quick();
        self.complete(&command, what).await?;
        Ok(command)
    }

    /// A slow command whose action has begun.
    pub async fn running(&mut self) -> Step<Command> {
        let command = self.slow();
        self.send([command.delivery()]).await;
        self.ran(&command, 1).await?;
        Ok(command)
    }

    /// Ends the check if no action leaves its mark, since nothing could be known then.
    pub async fn expect_marks(&self, command: &Command) -> Step {
        self.ran(command, 1).await.map_err(|_| {
            let path = self.actions.path().display();
            Stop::Failed(anyhow!(
                "It reported success, but {path} has no line with the command's ID, so the check cannot \
                 know what runs. Have the action append that line to $ACTONCE_CHECK_ACTIONS, or to the \
                 file given with --actions."
            ))
        })
    }
}

fn is_final(report: &pb::Report) -> bool {
    !matches!(report.status(), ReportStatus::Accepted | ReportStatus::Executing)
}

fn judge(report: pb::Report, what: &str, right: &[ReportStatus]) -> Step<pb::Report> {
    if right.contains(&report.status()) {
        return Ok(report);
    }
    let word = |status: &ReportStatus| status.as_str_name().trim_start_matches("REPORT_STATUS_");
    let cause = format!("{} {}", report.reason, report.message);
    let cause = if cause == " " { String::new() } else { format!(" ({})", cause.trim()) };
    let (said, right) = (word(&report.status()), right.iter().map(word).collect::<Vec<_>>().join(" or "));
    Err(Stop::Broken(format!("It answered {what} with {said}{cause}. The right answer is {right}.")))
}
