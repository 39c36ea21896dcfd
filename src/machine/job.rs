//! Which commands keep a job, and when each next needs the machine.

use super::{
    Machine,
    deadline::{attempt_deadline, execution_deadline, start_before},
};
use crate::model::{
    Command, Completion, Fate, Job, JournalId, LastAction, OnUnknown, Shelf, State, Timestamp,
};

/// How many of a device's unknown commands stay in its view once their journals have no more to say.
/// Older ones are read only when it is time to ask again, so that they do not slow its other commands.
const RECENT_UNKNOWNS: usize = 32;

/// The journal that may still be running this command's last attempt, and until when.
pub(super) fn tied_journal(command: &Command, now: Timestamp) -> Option<(&JournalId, Timestamp)> {
    let attempt = command.status.attempts.last().filter(|attempt| attempt.fate.is_open())?;
    let until = start_before(command, attempt) + command.policy().execution_timeout;
    let until = until.max(execution_deadline(command).unwrap_or_default());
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
        let now = self.world.now;
        let mut dormant = Vec::new();
        for tracked in self.view.commands.values_mut() {
            match job_for(&tracked.command, last_action, now) {
                Some(job) if job.shelf == Shelf::Dormant => dormant.push((tracked, job)),
                job => tracked.set_job(job),
            }
        }
        dormant.sort_unstable_by_key(|(tracked, _)| std::cmp::Reverse(tracked.command.number));
        for (place, (tracked, job)) in dormant.into_iter().enumerate() {
            let shelf = if place < RECENT_UNKNOWNS { Shelf::Active } else { Shelf::Dormant };
            tracked.set_job(Some(Job { shelf, ..job }));
        }
    }
}

fn job_for(command: &Command, last_action: LastAction, now: Timestamp) -> Option<Job> {
    let (status, expire_time) = (&command.status, command.terms.expire_time);
    let active = |due| Some(Job { shelf: Shelf::Active, due });
    if status.state == State::Created {
        if !command.is_due(now) {
            return Some(Job { shelf: Shelf::Scheduled, due: command.due_from() });
        }
        // A desired state is weighed against every later one.
        let shelf = if command.is_desired_state() { Shelf::Active } else { Shelf::Waiting };
        return Some(Job { shelf, due: expire_time });
    }
    if status.state.is_out() {
        return active(attempt_deadline(command).map_or(now, |(due, _)| due));
    }
    if status.state == State::Reconciling {
        return active(match status.retry_time {
            Some(retry_time) if retry_time > now => retry_time,
            // Once its last attempt cannot be running, another journal may have it.
            Some(_) => tied_journal(command, now).map_or(expire_time, |(_, until)| until.min(expire_time)),
            None => status.question.map_or(now, |question| question.until),
        });
    }

    let state_may_confirm = command.policy().completion == Completion::Observed
        && status.attempts.last().is_some_and(|attempt| last_action == LastAction::InDoubt(attempt.fence));
    let may_settle =
        status.rewound || state_may_confirm || status.attempts.iter().any(|it| it.fate.is_open());
    let asking = status.question.filter(|_| may_settle && now < command.keep_until());
    let ask_at = asking.map(|question| question.until.min(command.keep_until()));
    let tied_until = tied_journal(command, now).map(|(_, until)| until);
    let held_until = holds_lane(command).then_some(Timestamp::NEVER);
    let due = [ask_at, tied_until, held_until].into_iter().flatten().min()?;
    let is_dormant = tied_until.or(held_until).is_none()
        && !state_may_confirm
        && asking.is_some_and(|question| question.asked.is_some())
        && status.attempts.iter().all(|attempt| attempt.fate >= Fate::Unknown);
    Some(Job { shelf: if is_dormant { Shelf::Dormant } else { Shelf::Active }, due })
}
