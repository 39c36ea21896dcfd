//! What operators do about outcomes: rule on one, compensate, or rule on many.

use std::time::Duration;

use futures_util::future::OptionFuture;

use super::{Commands, Engine, Listing};
use crate::{
    machine::{Input, ResolveRequest, Verdict, unknown_command},
    model::{
        Actor, Command, CommandId, Expiration, Fleet, Number, Reach, Refusal, Ruling, Spec, Stored,
        Submission,
    },
};

#[derive(Clone, Debug)]
pub struct Resolution {
    pub ruling: Ruling,
    pub note: String,
    pub actor: Actor,
}

/// A command that makes up for another. Its device, type and correlation ID may be empty.
pub struct Compensation {
    pub spec: Spec,
    pub expiration: Expiration,
}

pub struct Resolved {
    pub command: Command,
    pub compensation: Option<Command>,
    pub duplicate: bool,
}

pub struct ResolvedPage {
    pub commands: Vec<Command>,
    /// They moved on between the listing and the ruling, so they were left alone.
    pub changed: Vec<CommandId>,
    pub next: Option<Number>,
}

impl Resolution {
    fn on(&self, command: &Command, expected_step: Option<u32>, compensation: Option<CommandId>) -> Input {
        let Self { ruling, note, actor } = self.clone();
        Input::Resolve(ResolveRequest {
            id: command.id().clone(),
            ruling,
            actor,
            note,
            expected_step,
            compensation,
        })
    }
}

impl Engine {
    pub async fn resolve(
        &self,
        fleet: &Fleet,
        id: &CommandId,
        resolution: &Resolution,
        expected_step: Option<u32>,
        compensation: Option<Compensation>,
        reach: &Reach,
    ) -> Result<Resolved, Refusal> {
        let command = self.0.store.command(fleet, id).await?.ok_or_else(|| unknown_command(id))?;
        let compensation = match compensation {
            Some(given) => {
                Some(self.vet_compensation(fleet, &command, given, &resolution.actor, reach).await?)
            }
            None => None,
        };
        let ruling =
            resolution.on(&command, expected_step, compensation.as_ref().map(|it| it.spec.id.clone()));
        let answer = self.ask_one(fleet, command.spec.device.clone(), ruling, Duration::ZERO).await?;

        // After the ruling, which can be refused, and then nothing may be sent.
        let submitted =
            OptionFuture::from(compensation.map(|it| self.submit_one(fleet, it, Duration::ZERO))).await;
        let submitted = submitted.transpose().map_err(|refusal| Refusal {
            message: format!("The ruling is recorded. Repeat it to submit the compensation. {refusal}"),
            stored: Stored::Unknown,
            ..refusal
        })?;
        Ok(Resolved {
            command: answer.command.unwrap_or(command),
            compensation: submitted.map(|submitted| submitted.command),
            duplicate: answer.verdict == Verdict::Repeated,
        })
    }

    /// Fills in a compensation's defaults and checks that it would be taken.
    async fn vet_compensation(
        &self,
        fleet: &Fleet,
        original: &Command,
        Compensation { mut spec, expiration }: Compensation,
        actor: &Actor,
        reach: &Reach,
    ) -> Result<Submission, Refusal> {
        if spec.device.is_empty() {
            spec.device = original.spec.device.clone();
        }
        if spec.correlation_id.is_empty() {
            spec.correlation_id = original.spec.correlation_id.clone();
        }
        if spec.type_name.is_empty() {
            let (settings, _) = self.0.store.settings(fleet).await?;
            let name = &original.spec.type_name;
            let declared = settings.catalog.types.get(name).and_then(|kind| kind.compensation.clone());
            spec.type_name = declared.ok_or_else(|| {
                let message = format!("The type {name} names no compensation. Give the compensation's type.");
                Refusal::invalid("MISSING_FIELD", message)
            })?;
        }
        let compensates = Some(original.id().clone());
        let submission = Submission {
            compensates,
            reach: reach.clone(),
            ..Submission::new(spec, expiration, actor.clone())
        };
        self.ask_one(fleet, submission.spec.device.clone(), Input::Vet(submission.clone()), Duration::ZERO)
            .await?;
        Ok(submission)
    }

    /// Rules on one page of the review queue. Without a resolution, only lists it.
    pub async fn resolve_page(
        &self,
        fleet: &Fleet,
        mut listing: Listing,
        resolution: Option<&Resolution>,
    ) -> Result<ResolvedPage, Refusal> {
        listing.filter.needs_review = true;
        let page = self.list(fleet, &listing).await?;
        let Some(resolution) = resolution else {
            return Ok(ResolvedPage { commands: page.commands, changed: Vec::new(), next: page.next });
        };
        let rulings = page
            .commands
            .iter()
            .map(|it| (it.spec.device.clone(), resolution.on(it, Some(it.status.step), None)));
        let answers = self.ask(fleet, rulings.collect(), Duration::ZERO).await?;
        let mut resolved = ResolvedPage { commands: Vec::new(), changed: Vec::new(), next: page.next };
        for (listed, answer) in page.commands.iter().zip(answers) {
            match answer {
                Ok(answer) => resolved.commands.extend(answer.command),
                Err(refusal) if refusal.reason == "STEP_CHANGED" => {
                    resolved.changed.push(listed.id().clone())
                }
                Err(refusal) => {
                    let message =
                        format!("Some of the rulings may be recorded. Repeat the request. {refusal}");
                    return Err(Refusal { message, stored: Stored::Unknown, ..refusal });
                }
            }
        }
        Ok(resolved)
    }
}
