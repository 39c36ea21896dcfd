//! A submission: a copy, the same intent under another ID, or a new command.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Join, Machine, Signal, Taken, Tracked, Verdict, update::unknown_device};
use crate::model::{
    Cause, Code, Command, CommandId, Disposition, Expiration, Fingerprint, IntentKey, Lane, Number, Refusal,
    Spec, State, Status, Submission, Terms, WhenBusy, did_you_mean, limits, outside_limits, reason,
};

enum Admission {
    Copy(CommandId),
    SameIntent(CommandId),
    New(Box<Terms>),
}

/// Indexes what one decision has taken in, so that a submission does not search those before it.
#[derive(Default)]
pub(super) struct Intake {
    /// The commands that wait for this device, once counted.
    waiting: Option<usize>,
    /// Each joined ID's place among the decision's joins.
    joins: HashMap<CommandId, usize>,
    intents: HashMap<IntentKey, CommandId>,
    /// The last desired state, for each lane where nothing has come after it.
    pub newest: HashMap<Lane, CommandId>,
}

impl Machine<'_, '_> {
    pub(super) fn submit(&mut self, submission: &Submission, index: usize) -> Taken {
        let (disposition, id) = match self.admission(submission)? {
            Admission::Copy(id) => {
                self.decision.signals.push(Signal::Duplicate("command_id"));
                (Disposition::Duplicate, id)
            }
            Admission::SameIntent(command_id) => {
                let layer = if submission.spec.intent_key.is_some() { "intent_key" } else { "desired_state" };
                self.decision.signals.push(Signal::Duplicate(layer));
                let (id, fingerprint) = (submission.spec.id.clone(), submission.fingerprint);
                self.intake.joins.insert(id.clone(), self.decision.joins.len());
                self.decision.joins.push(Join { id, fingerprint, command_id: command_id.clone() });
                (Disposition::SameIntent, command_id)
            }
            Admission::New(terms) => {
                self.create(submission, *terms, index);
                self.intake.waiting = self.intake.waiting.map(|waiting| waiting + 1);
                (Disposition::New, submission.spec.id.clone())
            }
        };
        Ok((Verdict::Submitted(disposition), Some(id)))
    }

    pub(super) fn vet(&mut self, submission: &Submission) -> Result<(), Refusal> {
        self.admission(submission).map(drop)
    }

    pub(super) fn create(&mut self, submission: &Submission, terms: Terms, index: usize) {
        let mut status = Status::created(Cause::server(reason::SUBMITTED), self.world.now, self.world.epoch);
        if let Some(original) = &submission.compensates {
            status.cause.message = format!("Stored, to make up for {original}.");
            status.related = Some(original.clone());
        }
        for key in &terms.sensitive_params {
            let memory = self.view.device.as_mut().map(|device| &mut device.memory);
            self.decision.device_changed |= memory.is_some_and(|it| it.sensitive_keys.insert(key.clone()));
        }
        let (number, spec) = (Number::provisional(index), submission.spec.clone());
        let command = Command { number, spec, terms: Arc::new(terms), status, abridged: false };
        if let Some(key) = &command.spec.intent_key {
            self.intake.intents.insert(key.clone(), command.id().clone());
        }
        if command.is_desired_state() {
            self.intake.newest.insert(command.policy().lane.clone(), command.id().clone());
        } else if !self.intake.newest.is_empty() {
            self.intake.newest.remove(&command.policy().lane);
        }
        self.view.commands.insert(submission.spec.id.clone(), Tracked::created(command, &submission.actor));
        self.check_version(&submission.spec.id);
    }

    /// Copies are recognised first, so that no later change can hide a receipt.
    fn admission(&mut self, submission: &Submission) -> Result<Admission, Refusal> {
        let (spec, reach) = (&submission.spec, &submission.reach);
        // A copy or a join has the same device and type, so no receipt past here is out of reach.
        if !self.is_within(reach) || !reach.admits_type(&spec.type_name) {
            return Err(outside_limits(format_args!("{} on {}", spec.type_name, spec.device)));
        }
        if let Some((fingerprint, id)) = self.claim_on(&spec.id) {
            if fingerprint.is_some_and(|fingerprint| fingerprint != submission.fingerprint) {
                let message = format!(
                    "The ID {} already belongs to a different command. This request stored and sent nothing. \
                     Look that one up, or use a new ID for a new intent.",
                    spec.id
                );
                return Err(Refusal::new(Code::AlreadyExists, "ID_REUSED", message));
            }
            return Ok(Admission::Copy(id));
        }
        let mut intent_round = 0;
        if let Some((key, holder)) =
            spec.intent_key.as_ref().and_then(|key| Some((key, self.holder_of(key)?)))
        {
            if holder.status.ended_without_effect() {
                intent_round = holder.terms.intent_round + 1;
            } else if holder.terms.fingerprint == submission.fingerprint {
                return Ok(Admission::SameIntent(holder.id().clone()));
            } else {
                let which = if reach.is_limited() { String::new() } else { format!(", {}", holder.id()) };
                let message = format!(
                    "The intent key {key} is held by a different command{which}. This request stored and sent \
                     nothing. Look that one up, or use another key."
                );
                return Err(Refusal::new(Code::AlreadyExists, "INTENT_KEY_REUSED", message));
            }
        }
        let terms = Terms { intent_round, ..self.terms(submission)? };
        if let Some(twin) = self.live_twin(&terms) {
            return Ok(Admission::SameIntent(twin));
        }
        self.check_room(spec, &terms)?;
        Ok(Admission::New(Box::new(terms)))
    }

    /// The command that `id` leads to, and the fingerprint that a copy must have. An ID that was
    /// cancelled unseen has none: it answers any command.
    fn claim_on(&mut self, id: &CommandId) -> Option<(Option<Fingerprint>, CommandId)> {
        if let Some(claim) = self.world.named.ids.get(id) {
            if claim.command.was_never_seen() {
                return Some((None, id.clone()));
            }
            self.admit(claim);
            return Some((Some(claim.fingerprint), claim.command.id().clone()));
        }
        if let Some(command) = self.view.commands.get(id).map(|tracked| &tracked.command) {
            return Some(((!command.was_never_seen()).then_some(command.terms.fingerprint), id.clone()));
        }
        let join = self.decision.joins.get(*self.intake.joins.get(id)?)?;
        Some((Some(join.fingerprint), join.command_id.clone()))
    }

    fn holder_of(&mut self, key: &IntentKey) -> Option<&Command> {
        if self.intake.intents.contains_key(key) {
            return self.view.commands.get(self.intake.intents.get(key)?).map(|tracked| &tracked.command);
        }
        let stored = self.world.named.intents.get(key)?;
        self.admit(stored);
        // An earlier input may have ended it.
        Some(self.view.commands.get(stored.command.id()).map_or(&stored.command, |tracked| &tracked.command))
    }

    pub(super) fn terms(&self, submission: &Submission) -> Result<Terms, Refusal> {
        let (spec, catalog, now) = (&submission.spec, &self.world.settings.catalog, self.world.now);
        let kind = catalog.types.get(&spec.type_name).ok_or_else(|| {
            let names = catalog.types.keys().map(|name| name.as_str());
            let hint = did_you_mean(&spec.type_name, names.filter(|name| submission.reach.admits_type(name)));
            let message = format!(
                "The catalog has no command type {:?}.{hint} Add types with `actonce apply`.",
                spec.type_name.as_str()
            );
            Refusal::new(Code::NotFound, "UNKNOWN_TYPE", message)
        })?;
        let device = self.view.device.as_ref().ok_or_else(|| unknown_device(self.device))?;
        if let Some(Err(problem)) = kind.params_schema.as_ref().map(|schema| schema.check(&spec.params)) {
            let message =
                format!("The params do not fit the schema of {}: {problem}. Correct them.", spec.type_name);
            return Err(Refusal::invalid("INVALID_PARAMS", message));
        }
        let policy = catalog.policy(&spec.type_name, kind, self.device, &device.labels);
        let start = spec.start_time.unwrap_or(now);
        let expire_time = match submission.expiration {
            Expiration::Default => start + policy.dispatch_timeout,
            Expiration::After(ttl) => start + ttl,
            Expiration::At(time) => time,
        };
        if expire_time <= now.max(start) {
            let message = format!(
                "It would expire at {expire_time}, and could not be sent before {}. Give it a later expiry.",
                now.max(start)
            );
            return Err(Refusal::invalid("ALREADY_EXPIRED", message));
        }
        Ok(Terms {
            fingerprint: submission.fingerprint,
            create_time: now,
            expire_time,
            revision: kind.revision,
            policy,
            sensitive_params: kind.sensitive_params.clone(),
            requires: kind.requires.clone(),
            intent_round: 0,
        })
    }

    fn check_room(&mut self, spec: &Spec, terms: &Terms) -> Result<(), Refusal> {
        let view = &*self.view;
        let is_busy = || {
            view.commands()
                .any(|other| other.spec.type_name == spec.type_name && !other.status.state.is_done())
                || view.live_backlog().any(|backlog| backlog.type_name == spec.type_name)
        };
        if terms.policy.when_busy == WhenBusy::Reject && is_busy() {
            let message = format!(
                "{} already has a live {} command. This request stored and sent nothing. Wait for its outcome.",
                spec.device, spec.type_name
            );
            return Err(Refusal::new(Code::FailedPrecondition, "DEVICE_BUSY", message));
        }
        let waiting = *self.intake.waiting.get_or_insert_with(|| {
            view.commands().filter(|command| command.status.state == State::Created).count()
                + view.live_backlog().map(|backlog| backlog.count).sum::<usize>()
        });
        if waiting >= limits::WAITING_PER_DEVICE {
            let message = format!(
                "{} has {waiting} waiting commands, which is the limit. This request stored and sent nothing. \
                 Wait until some have ended, or cancel some.",
                spec.device
            );
            return Err(Refusal::new(Code::ResourceExhausted, "DEVICE_QUEUE_FULL", message));
        }
        Ok(())
    }
}
