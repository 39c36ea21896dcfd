//! Carries one run forward.

use std::time::Duration;

use tokio::time::sleep;

use super::progress::Need;
use crate::{
    automation::{
        Automation, Kind,
        documents::{Stored, Versioned, won},
        drivers::Driven,
        errands::{spent, submission},
    },
    engine::Commands,
    machine::CancelRequest,
    model::{
        Command, Fleet, Refusal, Submission, Timestamp,
        automation::{Place, Run, Source},
    },
};

const WAIT: Duration = Duration::from_secs(30);
/// The pause between looks at a device's state begins with the first, and doubles to the second.
const LOOKS: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

impl Stored for Run {
    const KIND: Kind = Kind::Run;

    fn key(&self) -> String {
        self.id.to_string()
    }

    fn parent(&self) -> &str {
        &self.routine
    }

    fn time(&self) -> Option<Timestamp> {
        Some(self.create_time)
    }
}

impl Driven for Run {
    fn is_done(&self) -> bool {
        Run::is_done(self)
    }

    fn source(&self) -> &Source {
        &self.source
    }

    async fn drive(
        mut saved: Versioned<Self>,
        automation: &Automation,
        fleet: &Fleet,
    ) -> Result<(), Refusal> {
        while let Some(need) = saved.value.need() {
            let run = &mut saved.value;
            match need {
                Need::Outcome(place) => {
                    let Some(submission) = run.submission(place) else { break };
                    let receipt = automation.outcome(fleet, submission, run.wants_cancelled(place)).await?;
                    run.take_outcome(place, &receipt);
                }
                Need::State(index) => automation.watch_device(fleet, run, index).await?,
            }
            run.update_time = automation.now();
            if !won(automation.save(fleet, &mut saved, Vec::new()).await)? {
                break;
            }
        }
        Ok(())
    }
}

impl Run {
    fn submission(&self, place: Place) -> Option<Submission> {
        let (_, action) = self.actions().find(|(other, _)| *other == place)?;
        let id = self.command_id(place, &action.errand);
        let compensates = match place {
            Place::Compensation(index) => {
                Some(self.command_id(Place::Step(index), &self.steps[index].action.errand))
            }
            Place::Step(_) => None,
        };
        let plain = submission(id, &action.errand, &action.type_name, &action.params, &self.source);
        Some(Submission { compensates, ..plain })
    }
}

impl Automation {
    /// Cancels the command that a run no longer wants, without waiting for its outcome.
    pub(super) async fn cancel_live(&self, fleet: &Fleet, run: &Run) -> Result<(), Refusal> {
        if let Some(Need::Outcome(place)) = run.need()
            && let Some(submission) = run.submission(place).filter(|_| run.wants_cancelled(place))
        {
            self.close(fleet, submission).await?;
        }
        Ok(())
    }

    async fn close(&self, fleet: &Fleet, submission: Submission) -> Result<Vec<Command>, Refusal> {
        let (id, actor) = (submission.spec.id.clone(), submission.actor.clone());
        let receipts = self.send(fleet, vec![spent(submission)], Duration::ZERO).await?;
        // One that ours has joined is another caller's, and goes on.
        if receipts.iter().any(|receipt| *receipt.id() == id && !receipt.status.state.is_done()) {
            self.engine
                .cancel(fleet, CancelRequest { id, actor, note: "Its run was cancelled.".into() })
                .await?;
        }
        Ok(receipts)
    }

    async fn outcome(&self, fleet: &Fleet, submission: Submission, cancel: bool) -> Result<Command, Refusal> {
        let mut receipts = if cancel {
            self.close(fleet, submission).await?
        } else {
            self.send(fleet, vec![submission], WAIT).await?
        };
        loop {
            if let Some(outcome) = receipts.pop_if(|receipt| receipt.status.state.is_done()) {
                return Ok(outcome);
            }
            receipts = self.follow(fleet, &receipts, WAIT).await?;
        }
    }

    async fn watch_device(&self, fleet: &Fleet, run: &mut Run, index: usize) -> Result<(), Refusal> {
        let (ids, mut pause) = ([run.steps[index].action.errand.device.clone()], LOOKS.0);
        loop {
            let now = self.now();
            let devices = self.devices(fleet, &ids).await?;
            if run.take_device(index, devices.values().next().map(|view| &view.device), now) {
                return Ok(());
            }
            sleep(pause).await;
            pause = (pause * 2).min(LOOKS.1);
        }
    }
}
