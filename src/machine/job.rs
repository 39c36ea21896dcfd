//! Which commands keep a job, and when each next needs the machine.

use super::{
    Machine,
    deadline::{attempt_deadline, start_before},
};
use crate::model::{
    Command, Completion, Job, JournalId, LastAction, OnUnknown, Shelf, State, Timestamp, WhenBusy,
};

/// The journal that may still be running this command's last attempt, and until when.
pub(super) fn tied_journal(command: &Command, now: Timestamp) -> Option<(&JournalId, Timestamp)> {
    let attempt = command.status.attempts.last().filter(|attempt| attempt.fate.is_open())?;
    let until = start_before(command, attempt) + command.policy().execution_timeout;
    (now < until).then_some((&attempt.journal, until))
}

pub(super) fn holds_lane(command: &Command) -> bool {
    let status = &command.status;
    status.state == State::Unknown
        && status.ruling.is_none()
        && command.policy().on_unknown == OnUnknown::Hold
}

impl Machine<'_, '_> {
    pub(super) fn shelve(&mut self) {
        let last_action =
            self.view.device.as_ref().map_or(LastAction::None, |device| device.memory.last_action);
        for tracked in self.view.commands.values_mut() {
            let job = job_for(&tracked.command, last_action, self.world.now);
            tracked.changed |= job != tracked.job;
            tracked.job = job;
        }
    }
}

fn job_for(command: &Command, last_action: LastAction, now: Timestamp) -> Option<Job> {
    let (status, expire_time) = (&command.status, command.terms.expire_time);
    let active = |due| Some(Job { shelf: Shelf::Active, due });
    if status.state == State::Created {
        if command.due_from() > now && command.spec.start_time.is_some() {
            return Some(Job { shelf: Shelf::Scheduled, due: command.due_from() });
        }
        // These are weighed against every later submission.
        let always_read = command.is_desired_state() || command.policy().when_busy == WhenBusy::Reject;
        return Some(Job {
            shelf: if always_read { Shelf::Active } else { Shelf::Waiting },
            due: expire_time,
        });
    }
    if status.state.is_out() {
        return active(attempt_deadline(command).map_or(now, |(due, _)| due));
    }
    if status.state == State::Reconciling {
        return active(match status.retry_time {
            Some(retry_time) if retry_time > now => retry_time,
            Some(_) => expire_time,
            None => status.question.map_or(now, |question| question.until),
        });
    }

    let state_may_confirm = command.policy().completion == Completion::Observed
        && status.attempts.last().is_some_and(|attempt| last_action == LastAction::InDoubt(attempt.fence));
    let may_settle =
        status.rewound || state_may_confirm || status.attempts.iter().any(|it| it.fate.is_open());
    let asking = status.question.filter(|_| may_settle && now < command.keep_until());
    let due = [
        asking.map(|question| question.until.min(command.keep_until())),
        tied_journal(command, now).map(|(_, until)| until),
        holds_lane(command).then_some(Timestamp::NEVER),
    ];
    active(due.into_iter().flatten().min()?)
}
