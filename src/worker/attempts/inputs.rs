//! Answers deliveries, queries and cancels.

use std::sync::Arc;

use super::{
    Attempts, Busy, Claim, Conclusion, Input, Order, Then,
    rules::{self, Verdict},
};
use crate::{
    model::{DeviceId, Fence, ReportStatus},
    wire::{
        self,
        pb::{self, instruction::Instruction},
    },
    worker::{
        Attempt, Handler, Journal,
        journal::{Key, Record},
        reports::{
            self, BEGUN_NOT_SAVED, ID_REUSED, JOURNAL_FAILED, LANE_BUSY, STALE_FENCE, START_DEADLINE,
            WORKER_STOPPING,
        },
    },
};

/// Inputs that may wait for one command. More are dropped, and the server asks again.
const DEFERRED: usize = 256;

impl Input {
    fn key(&self) -> Key {
        match self {
            Self::Deliver(order) => order.attempt.key(),
            Self::Query(attempt) | Self::Cancel(attempt) => attempt.key(),
            Self::Late(late) => late.key.clone(),
        }
    }
}

impl<J: Journal, H: Handler> Attempts<J, H> {
    pub fn instruct(&mut self, instruction: pb::Instruction) {
        let input = match instruction.instruction {
            Some(Instruction::Deliver(delivery)) => {
                delivery.attempt.as_ref().and_then(Attempt::from_wire).map(|attempt| {
                    // With no deadline that can be read, it is too late.
                    let start_before =
                        delivery.start_before.and_then(wire::time::timestamp).unwrap_or_default();
                    Input::Deliver(Box::new(Order { attempt, start_before, delivery }))
                })
            }
            Some(Instruction::Query(attempt)) => Attempt::from_wire(&attempt).map(Input::Query),
            Some(Instruction::Cancel(attempt)) => Attempt::from_wire(&attempt).map(Input::Cancel),
            Some(Instruction::Probe(probe)) => return self.probes.ask(DeviceId::trusted(&probe.device_id)),
            None => None,
        };
        match input {
            Some(input) => self.take(input),
            None => tracing::warn!("An instruction from the server was not understood. Upgrade this worker."),
        }
    }

    pub(super) fn take(&mut self, input: Input) {
        let key = input.key();
        if self.busy.contains_key(&key) {
            return self.take_while_busy(&key, input);
        }
        let record = match self.journal().find(&key) {
            Ok(found) => found.unwrap_or_else(|| Arc::new(Record { key, ..Record::default() })),
            Err(error) => return self.unreadable(&key, input, &error),
        };
        match input {
            Input::Deliver(order) => self.deliver(&record, order),
            Input::Query(attempt) | Input::Cancel(attempt) => match self.witness().query(&record, &attempt) {
                Verdict::Answer(answer) if answer.status() == pb::ReportStatus::Unknown => {
                    let run = record.run.as_ref().filter(|run| run.fence == attempt.fence);
                    let device_journal = run.and_then(|run| run.device_journal.clone());
                    self.recall(Attempt { device_journal, ..attempt }, answer);
                }
                verdict => self.carry_out(&record, &attempt, verdict),
            },
            Input::Late(late) => self.settle(&record, *late),
        }
    }

    fn deliver(&mut self, record: &Record, mut order: Box<Order>) {
        order.attempt.device_journal = self.supervisor.handler.device_journal(&order.attempt.device_id);
        let attempt = order.attempt.clone();
        let not_sent = |finding| Verdict::bar(finding, ReportStatus::NotSent);
        let verdict = if let Some(verdict) = self.witness().delivery(record, &attempt, &order.delivery) {
            verdict
        } else if self.lanes.is_stale(&attempt) {
            not_sent(STALE_FENCE)
        } else if self.now() >= order.start_before {
            not_sent(START_DEADLINE)
        } else if self.stopping {
            not_sent(WORKER_STOPPING)
        } else if self.journal().is_running_out() {
            not_sent(BEGUN_NOT_SAVED)
        } else if self.lanes.take(&attempt) {
            let begun = Arc::new(rules::begun(record, &attempt, &order.delivery.fingerprint));
            self.busy.insert(begun.key.clone(), Busy::default());
            let claim = Claim { attempt, record: begun.clone(), earlier: record.run.clone() };
            return self.commits.stage(begun, Then::Start(order, Box::new(claim)));
        } else if self.lanes.wait(order).is_some() {
            not_sent(LANE_BUSY)
        } else {
            return;
        };
        self.carry_out(record, &attempt, verdict);
    }

    fn carry_out(&mut self, record: &Record, attempt: &Attempt, verdict: Verdict) {
        match verdict {
            Verdict::Answer(answer) => self.answer(&record.key, attempt.fence, answer),
            Verdict::Bar { cause, answer } => {
                let barred = rules::with_bar(record, attempt, record.run.clone(), cause);
                self.conclude(Conclusion {
                    record: barred.into(),
                    fence: attempt.fence,
                    report: answer,
                    ran: None,
                });
            }
        }
    }

    fn take_while_busy(&mut self, key: &Key, input: Input) {
        let Some(busy) = self.busy.get_mut(key) else { return };
        let Some(running) = &busy.running else { return busy.defer(input) };
        let status = pb::Report { duplicate: true, ..running.status() };
        // A newer attempt is decided once this one has ended and the record is whole.
        let (fence, answer, decide_later) = match &input {
            Input::Late(_) => return busy.defer(input),
            Input::Query(attempt) if attempt.fence == Fence(0) => {
                (attempt.fence, reports::NO_RECORD.unknown(), false)
            }
            Input::Query(attempt) => (attempt.fence, status, false),
            Input::Cancel(attempt) => {
                running.cancel();
                (attempt.fence, status, attempt.fence > running.fence())
            }
            Input::Deliver(order) => {
                let newer = order.attempt.fence > running.fence();
                if *order.delivery.fingerprint != *running.claim.record.fingerprint {
                    (order.attempt.fence, ID_REUSED.report(ReportStatus::Rejected), newer)
                } else if newer && order.delivery.repeatable {
                    return busy.defer(input);
                } else {
                    (order.attempt.fence, status, newer)
                }
            }
        };
        if decide_later {
            busy.defer(input);
        }
        self.answer(key, fence, answer);
    }

    fn unreadable(&mut self, key: &Key, input: Input, error: &std::io::Error) {
        let (fence, correlation_id) = match &input {
            Input::Deliver(order) => (order.attempt.fence, Some(order.delivery.correlation_id.as_str())),
            Input::Query(attempt) | Input::Cancel(attempt) => (attempt.fence, None),
            Input::Late(late) => (late.fence, None),
        };
        let command_id = key.command.as_str();
        tracing::error!(command_id, correlation_id, %error, "The journal cannot be read, so nothing is sent.");
        self.answer(key, fence, JOURNAL_FAILED.unknown());
    }

    pub(super) fn answer(&mut self, key: &Key, fence: Fence, report: pb::Report) {
        self.outbox.say(reports::addressed(report, key, fence));
    }
}

impl Busy {
    fn defer(&mut self, input: Input) {
        match input {
            _ if self.deferred.len() >= DEFERRED => {}
            // Ahead of the delivery that it may be about.
            Input::Cancel(_) => self.deferred.insert(0, input),
            Input::Deliver(_) | Input::Query(_) | Input::Late(_) => self.deferred.push(input),
        }
    }
}
