//! A command in a view, and the only place where its state moves.

use std::sync::Arc;

use serde_json::Value;

use crate::model::{Actor, Cause, Command, Effect, Entry, Job, State, Timestamp, Transition};

#[derive(Clone, Debug)]
pub struct Tracked {
    pub command: Command,
    /// The job that it should have once this batch commits.
    pub job: Option<Job>,
    pub stored_job: bool,
    /// Its stored job is known to be the one that it was dispatched with as it was created.
    pub has_first_job: bool,
    pub stored_outcome: bool,
    pub changed: bool,
    pub(super) transitions: Vec<Transition>,
    pub(super) reported_result: Option<Arc<Value>>,
}

impl Tracked {
    pub fn stored(command: Command, job: Option<Job>) -> Box<Self> {
        Box::new(Self {
            stored_job: job.is_some(),
            has_first_job: false,
            stored_outcome: command.status.state.is_done(),
            command,
            job,
            changed: false,
            transitions: Vec::new(),
            reported_result: None,
        })
    }

    /// A new command, with the audit line of its creation.
    pub(super) fn created(command: Command, actor: &Actor) -> Box<Self> {
        let (cause, now) = (command.status.cause.clone(), command.terms.create_time);
        let mut tracked = Self::stored(command, None);
        tracked.record(None, cause, actor, now, false);
        tracked
    }

    pub fn is_new(&self) -> bool {
        self.command.number.index().is_some()
    }

    /// Most commands that go out as they are created end at once, so a store may put off writing their job.
    pub fn starts_dispatched(&self) -> bool {
        self.is_new() && self.command.status.state == State::Dispatched
    }

    pub(super) fn set_job(&mut self, job: Option<Job>) {
        self.changed |= std::mem::replace(&mut self.job, job) != job;
    }

    /// Moves to `state`, with the effect that the attempts add up to.
    pub(super) fn enter(&mut self, state: State, cause: Cause, actor: &Actor, now: Timestamp) {
        let status = &mut self.command.status;
        let from = status.state;
        debug_assert!(from.leads_to(state), "{from} does not lead to {state}");
        status.effect = status.proven_effect();
        status.late |= from == State::Unknown;
        // Evidence that disagrees with other evidence is for a person to weigh.
        status.needs_review =
            state == State::Unknown || status.attempts.iter().any(|attempt| !attempt.disputes.is_empty());
        status.ruling = None;
        status.retry_time = None;
        if !(status.cancel_requested && from.is_out() && state.is_out()) {
            status.question = None;
        }
        self.put(state, cause, actor, now, from == State::Unknown);
    }

    /// Sets the outcome on a person's word.
    pub(super) fn rule(&mut self, state: State, effect: Effect, cause: Cause, actor: &Actor, now: Timestamp) {
        self.command.status.effect = effect;
        self.put(state, cause, actor, now, false);
    }

    /// Adds an audit line that moves nothing.
    pub(super) fn note(&mut self, cause: Cause, actor: &Actor, now: Timestamp, late: bool) {
        self.record(Some(self.command.status.state), cause, actor, now, late);
    }

    fn put(&mut self, state: State, cause: Cause, actor: &Actor, now: Timestamp, late: bool) {
        let status = &mut self.command.status;
        let from = std::mem::replace(&mut status.state, state);
        status.cause = Cause { device_time: cause.device_time.or(status.cause.device_time), ..cause.clone() };
        self.record(Some(from), cause, actor, now, late);
    }

    fn record(&mut self, from: Option<State>, cause: Cause, actor: &Actor, now: Timestamp, late: bool) {
        let status = &mut self.command.status;
        // Replicas estimate the database's clock separately, and a trail must not run backwards.
        let time = now.max(status.update_time);
        status.step += 1;
        self.transitions.push(Transition {
            step: status.step,
            from,
            to: status.state,
            effect: status.effect,
            cause,
            actor: actor.clone(),
            attempt: status.attempts.len() as u32,
            late,
            time,
            after: time.since(status.update_time),
        });
        status.update_time = time;
        self.changed = true;
    }

    /// The audit lines since the last commit.
    pub fn take_entry(&mut self) -> Option<Entry> {
        let (spec, status) = (&self.command.spec, &self.command.status);
        (!self.transitions.is_empty()).then(|| Entry {
            command_id: spec.id.clone(),
            device_id: spec.device.clone(),
            type_name: spec.type_name.clone(),
            correlation_id: spec.correlation_id.clone(),
            traceparent: spec.trace.traceparent.clone(),
            labels: spec.labels.clone(),
            intent_key: spec.intent_key.clone(),
            worker_id: status.worker().cloned(),
            needs_review: status.needs_review,
            result: self.reported_result.take(),
            transitions: std::mem::take(&mut self.transitions),
        })
    }
}
