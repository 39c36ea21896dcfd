//! A command runs once, however often it is delivered.

use crate::{
    cli::worker::check::trial::{Command, Step, Trial, require},
    wire::pb::ReportStatus::{Rejected, Succeeded},
};

pub async fn act(trial: &mut Trial) -> Step {
    let command = trial.quick();
    let what = "a new command of the type check.quick";
    let report = trial.ask(&command, Command::delivery, what, &[Succeeded]).await?;
    trial.expect_marks(&command).await?;
    require(!report.duplicate, "It marked the first outcome of a command as a duplicate.")
}

pub async fn duplicate(trial: &mut Trial) -> Step {
    let command = trial.quick();
    let first = trial.complete(&command, "a new command").await?;
    for same_fence in [true, false] {
        let copy = if same_fence { command.clone() } else { trial.next_attempt(&command) };
        let again = trial.ask(&copy, Command::delivery, "a copy of a finished command", &[Succeeded]).await?;
        require(again.result == first.result, "It answered a copy with another result than the first.")?;
        require(again.duplicate, "It did not mark its answer to a copy as a duplicate.")?;
        // Remembering only the latest command is not enough.
        trial.completed("another command").await?;
    }
    Ok(())
}

pub async fn duplicate_running(trial: &mut Trial) -> Step {
    let command = trial.slow();
    trial.send([command.delivery(), command.delivery()]).await;
    trial.ran(&command, 1).await?;
    trial.send([command.delivery()]).await;
    trial.outcome(&command, "a command that was delivered three times", &[Succeeded]).await.map(drop)
}

pub async fn fingerprint(trial: &mut Trial) -> Step {
    let command = trial.completed("a new command").await?;
    let mut changed = trial.next_attempt(&command);
    changed.payload = "changed".into();
    trial.ask(&changed, Command::delivery, "a known ID with another fingerprint", &[Rejected]).await?;
    trial.ask(&command, Command::query, "a query about the first command of that ID", &[Succeeded]).await?;
    Ok(())
}
