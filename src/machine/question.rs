//! Puts the queries and cancels that are owed to the journals that can answer them.

use std::time::Duration;

use super::Machine;
use crate::model::{AttemptRef, Command, Fence, Instruction, JournalId, Question, State, Timestamp};

/// The pause between queries about an unknown command: a second, growing fourfold to four and a half hours.
fn pause_after(rounds: u32) -> Duration {
    Duration::from_secs(1 << (2 * rounds.min(7)))
}

pub(super) fn attempt_ref(command: &Command, fence: Fence, journal: &JournalId) -> AttemptRef {
    let (spec, terms) = (command.spec.clone(), command.terms.clone());
    AttemptRef { spec, terms, fence, journal: journal.clone(), keep_until: command.keep_until() }
}

impl Machine<'_, '_> {
    pub(super) fn ask(&mut self) {
        let servings = self.view.device.as_ref().map_or(&[][..], |device| &device.servings);
        for tracked in self.view.commands.values_mut() {
            let (command, status) = (&tracked.command, &tracked.command.status);
            // A cancel outlasts the question that first carried it, if the worker turns out to have the attempt.
            let owed_cancel = (status.cancel_requested && status.state.is_out())
                .then_some(Question { until: Timestamp::NEVER, ..Question::default() });
            let Some(question) = status.question.or(owed_cancel) else { continue };
            let wrap = if status.cancel_requested { Instruction::Cancel } else { Instruction::Query };

            // Streams only get newer, so this also keeps two replicas from taking turns to ask.
            let unasked = self.world.outlets.iter().filter(|(stream, _)| Some(**stream) > question.asked);
            let mut instructions = Vec::new();
            for (stream, outlet) in unasked.filter(|(_, outlet)| !outlet.closing) {
                let witness = &outlet.witness;
                // A journal that took a new ID can vouch for nothing, but it may still have the outcome.
                let its_own = status.attempts.iter().filter(|attempt| {
                    attempt.fate.is_open()
                        && (attempt.journal == witness.journal || attempt.worker == witness.worker)
                });
                instructions
                    .extend(its_own.map(|it| (*stream, wrap(attempt_ref(command, it.fence, &it.journal)))));
                if status.rewound && status.state.is_done() && servings.iter().any(|it| it.stream == *stream)
                {
                    instructions.push((
                        *stream,
                        Instruction::Query(attempt_ref(command, Fence(0), &witness.journal)),
                    ));
                }
            }
            let newest = instructions.iter().map(|(stream, _)| *stream).max();
            if newest.is_none() {
                continue;
            }
            let until = if status.state == State::Unknown {
                self.world.now + pause_after(question.rounds)
            } else {
                question.until
            };
            tracked.command.status.question =
                Some(Question { asked: newest, rounds: question.rounds + 1, until });
            tracked.changed = true;
            self.decision.instructions.append(&mut instructions);
        }
    }
}
