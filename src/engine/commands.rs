//! What callers do: submit, look up, list and cancel.

use std::time::Duration;

use async_trait::async_trait;

use super::{Engine, Listing, Within, shutting_down};
use crate::{
    machine::{Answer, CancelRequest, Input, Verdict},
    model::{
        Cancellation, Command, CommandId, Cursor, DeviceId, Disposition, Fleet, Number, Reach, Refusal,
        State, Submission, Transition, did_you_mean, outside_limits,
    },
};

/// Looking for the nearest device's name costs a query, so a batch gets only this many.
const HINTS: usize = 8;

#[derive(Clone, Debug)]
pub struct Submitted {
    pub disposition: Disposition,
    pub command: Command,
}

#[derive(Clone, Debug)]
pub struct Cancelled {
    pub cancellation: Cancellation,
    pub duplicate: bool,
    pub command: Command,
}

pub struct CommandPage {
    pub commands: Vec<Command>,
    /// Where the next page begins, if there is one.
    pub next: Option<Number>,
    /// A stream from here misses nothing that happened since this listing.
    pub cursor: Cursor,
}

#[async_trait]
pub trait Commands: Send + Sync + 'static {
    /// One result for each submission, in order. With `wait`, receipts show the outcomes that come by then.
    async fn submit(
        &self,
        fleet: &Fleet,
        submissions: Vec<Submission>,
        wait: Duration,
    ) -> Result<Vec<Result<Submitted, Refusal>>, Refusal>;

    async fn submit_one(
        &self,
        fleet: &Fleet,
        submission: Submission,
        wait: Duration,
    ) -> Result<Submitted, Refusal> {
        self.submit(fleet, vec![submission], wait).await?.pop().unwrap_or_else(|| Err(shutting_down()))
    }

    /// It never runs anything.
    async fn get(&self, fleet: &Fleet, id: &CommandId, wait: Duration) -> Result<Option<Command>, Refusal>;

    async fn cancel(&self, fleet: &Fleet, request: CancelRequest) -> Result<Cancelled, Refusal>;
}

#[async_trait]
impl Commands for Engine {
    async fn submit(
        &self,
        fleet: &Fleet,
        submissions: Vec<Submission>,
        wait: Duration,
    ) -> Result<Vec<Result<Submitted, Refusal>>, Refusal> {
        // The nearest name may be out of a limited token's reach.
        let hints = if submissions.iter().all(|it| it.reach.has_every_device()) { HINTS } else { 0 };
        let devices: Vec<DeviceId> =
            submissions.iter().map(|submission| submission.spec.device.clone()).collect();
        let inputs = devices.iter().cloned().zip(submissions.into_iter().map(Input::Submit)).collect();
        let answers = self.ask(fleet, inputs, wait).await?;
        let mut results: Vec<_> = (answers.into_iter())
            .map(|answer| match answer? {
                Answer { verdict: Verdict::Submitted(disposition), command: Some(command) } => {
                    Ok(Submitted { disposition, command })
                }
                _ => Err(shutting_down()),
            })
            .collect();

        let refusals =
            results.iter_mut().zip(&devices).filter_map(|(result, id)| Some((result.as_mut().err()?, id)));
        let unknown: Vec<_> =
            refusals.filter(|(refusal, _)| refusal.reason == "UNKNOWN_DEVICE").take(hints).collect();
        for (refusal, device) in unknown {
            self.suggest_device(fleet, device, refusal).await;
        }
        if !wait.is_zero() {
            let commands = results.iter_mut().flatten().map(|submitted| &mut submitted.command);
            self.refresh(fleet, commands.filter(|command| !command.status.state.is_done()).collect()).await;
        }
        Ok(results)
    }

    async fn get(&self, fleet: &Fleet, id: &CommandId, wait: Duration) -> Result<Option<Command>, Refusal> {
        let Some(mut command) = self.0.store.command(fleet, id).await? else { return Ok(None) };
        let waits = !wait.is_zero() && !command.status.state.is_done();
        if waits {
            let look = Input::Look(command.id().clone());
            command = self
                .ask_one(fleet, command.spec.device.clone(), look, wait)
                .await?
                .command
                .unwrap_or(command);
        }
        if command.status.state == State::Created || (waits && !command.status.state.is_done()) {
            self.refresh(fleet, vec![&mut command]).await;
        }
        Ok(Some(command))
    }

    async fn cancel(&self, fleet: &Fleet, request: CancelRequest) -> Result<Cancelled, Refusal> {
        self.within(fleet, &Reach::default()).cancel(request).await
    }
}

impl Engine {
    pub(super) async fn cancel_within(
        &self,
        within: &Within,
        mut request: CancelRequest,
    ) -> Result<Cancelled, Refusal> {
        let fleet = within.fleet();
        // The second round is for a submission that lands between the lookup and the claim.
        for _ in 0..2 {
            let found = self.0.store.command(fleet, &request.id).await?;
            if let Some(command) = &found
                && !within.admits(command).await?
            {
                return Err(outside_limits(format_args!("The ID {}", request.id)));
            }
            let device = found.as_ref().map(|command| command.spec.device.clone()).unwrap_or_default();
            request.id = found.map_or(request.id, |command| command.id().clone());
            let answer = self.ask_one(fleet, device, Input::Cancel(request.clone()), Duration::ZERO).await?;
            if let (Verdict::Cancelled { cancellation, duplicate }, Some(command)) =
                (answer.verdict, answer.command)
            {
                return Ok(Cancelled { cancellation, duplicate, command });
            }
        }
        Err(super::StoreError::Raced.into())
    }

    /// A command with its audit trail, as of one moment.
    pub async fn history(
        &self,
        fleet: &Fleet,
        id: &CommandId,
        wait: Duration,
    ) -> Result<Option<(Command, Vec<Transition>)>, Refusal> {
        let Some(mut command) = self.get(fleet, id, wait).await? else { return Ok(None) };
        let transitions = self.0.store.transitions(fleet, &command).await?;
        command.abridged |= transitions.first().is_none_or(|first| first.step > 1);
        Ok(Some((command, transitions)))
    }

    pub async fn list(&self, fleet: &Fleet, listing: &Listing) -> Result<CommandPage, Refusal> {
        // Read first, so that a change in between is seen twice and not missed.
        let head = self.0.store.extent(fleet).await?.head;
        let mut commands =
            self.0.store.commands(fleet, &Listing { limit: listing.limit + 1, ..listing.clone() }).await?;
        let has_more = commands.len() > listing.limit;
        commands.truncate(listing.limit);
        let next = commands.last().filter(|_| has_more).map(|last| last.number);

        let mut waiting: Vec<_> =
            commands.iter().filter(|it| it.status.state == State::Created).cloned().collect();
        self.refresh(fleet, waiting.iter_mut().collect()).await;
        let listed = commands.iter_mut().filter(|command| command.status.state == State::Created);
        for (listed, explained) in listed.zip(waiting).filter(|(_, it)| it.status.state == State::Created) {
            listed.status = explained.status;
        }
        Ok(CommandPage { commands, next, cursor: Cursor::after(head.epoch, head.position) })
    }

    /// Brings receipts up to date, with what they wait for. If that fails they are still true, only older.
    async fn refresh(&self, fleet: &Fleet, commands: Vec<&mut Command>) {
        if commands.is_empty() {
            return;
        }
        let looks =
            commands.iter().map(|it| (it.spec.device.clone(), Input::Look(it.id().clone()))).collect();
        let answers = self.ask(fleet, looks, Duration::ZERO).await.unwrap_or_default();
        for (command, answer) in commands.into_iter().zip(answers) {
            if let Ok(Answer { command: Some(fresh), .. }) = answer {
                *command = fresh;
            }
        }
    }

    pub(super) async fn suggest_device(&self, fleet: &Fleet, id: &DeviceId, refusal: &mut Refusal) {
        let near = self.0.store.devices_near(fleet, id).await.unwrap_or_default();
        refusal.message += &did_you_mean(id, near.iter().map(DeviceId::as_str));
    }
}
