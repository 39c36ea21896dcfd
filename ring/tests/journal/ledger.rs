//! Drives a journal as firmware would, and holds each answer against what really happened.

use actonce_ring::{Answer, Delivery, Error, Journal, Unknown};
use embedded_storage::nor_flash::{NorFlash, NorFlashErrorKind};

use crate::{delivery, flash::Random};

pub const JOURNAL: u64 = 1;
type Result<T = ()> = std::result::Result<T, Error<NorFlashErrorKind>>;

pub trait Model: NorFlash<Error = NorFlashErrorKind> {}
impl<F: NorFlash<Error = NorFlashErrorKind>> Model for F {}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Deliver(usize),
    DeliverLate(usize),
    Finish(usize),
    Query(usize),
    Acknowledge(usize),
}

/// One attempt. Its fence is its place in the ledger, plus one.
#[derive(Clone, Default)]
struct Truth {
    acted: bool,
    running: bool,
    finished: bool,
    called_not_sent: bool,
    /// An acknowledgement has at least begun to be written.
    released: bool,
}

#[derive(Clone, Default)]
pub struct Ledger(Vec<Truth>);

fn name(index: usize) -> String {
    format!("{index}-{}", "x".repeat(index * 37 % 120))
}

fn outcome(index: usize) -> Vec<u8> {
    // Bytes that look like erased flash are the hard case.
    [0xff, index as u8, 0xff, 0xff].repeat(index % 4)
}

fn sent(name: &str, index: usize) -> Delivery<'_> {
    Delivery { lane: ["main", "stop", "aside"][index % 3], ..delivery(name, index as u64 + 1, JOURNAL) }
}

impl Ledger {
    /// Any step, on a recent attempt or the next.
    pub fn any_step(&self, random: &mut Random) -> Step {
        let running = self.0.iter().position(|truth| truth.running);
        let waiting: Vec<_> =
            (0..self.0.len()).filter(|it| self.0[*it].acted && !self.0[*it].released).collect();
        let recent = (self.0.len() + 1).saturating_sub(random.below(8));
        match (random.below(12), running) {
            (0..4, Some(index)) => Step::Finish(index),
            (0..7, _) if !waiting.is_empty() => Step::Acknowledge(waiting[random.below(waiting.len())]),
            (7, _) => Step::Query(recent),
            (8, _) => Step::DeliverLate(recent),
            (9, _) => Step::Deliver(recent),
            _ => Step::Deliver(self.0.len()),
        }
    }

    pub fn actions(&self) -> usize {
        self.0.iter().filter(|truth| truth.acted).count()
    }

    pub fn take<F: Model>(&mut self, journal: &mut Journal<F>, step: Step) -> Result {
        let (Step::Deliver(index)
        | Step::DeliverLate(index)
        | Step::Finish(index)
        | Step::Query(index)
        | Step::Acknowledge(index)) = step;
        self.0.resize(self.0.len().max(index + 1), Truth::default());
        let name = name(index);
        let (delivery, fence) = (sent(&name, index), index as u64 + 1);
        match step {
            Step::Deliver(_) | Step::DeliverLate(_) => {
                let in_time = matches!(step, Step::Deliver(_));
                match journal.begin(&delivery, || in_time)? {
                    Some(answer) => self.hear(index, &answer),
                    None => self.act(index, in_time),
                }
            }
            Step::Query(_) => self.hear(index, &journal.query(&delivery.attempt)?),
            Step::Finish(_) => {
                journal.finish(&name, fence, &outcome(index))?;
                (self.0[index].running, self.0[index].finished) = (false, true);
            }
            Step::Acknowledge(_) => {
                self.0[index].released |= !self.0[index].running;
                journal.acknowledge(&name, fence)?;
            }
        }
        Ok(())
    }

    fn act(&mut self, index: usize, in_time: bool) {
        assert!(in_time, "{index} ran late");
        assert!(!self.0[index].acted, "{index} ran twice");
        assert!(!self.0[index].called_not_sent, "{index} ran after it was called not sent");
        for (other, truth) in self.0.iter().enumerate().filter(|(other, _)| other % 3 == index % 3) {
            assert!(!(truth.running || truth.acted && other > index), "{index} ran out of turn with {other}");
        }
        (self.0[index].acted, self.0[index].running) = (true, true);
    }

    fn hear(&mut self, index: usize, answer: &Answer) {
        let truth = &mut self.0[index];
        let is_true = match answer {
            Answer::Running => truth.running,
            Answer::Finished(stored) => truth.acted && **stored == outcome(index),
            Answer::NotSent(_) => !truth.acted,
            Answer::Unknown(Unknown::Interrupted) => {
                !truth.finished && !truth.running && !truth.called_not_sent
            }
            Answer::Unknown(Unknown::Forgotten) => !truth.acted || truth.released,
            Answer::Unknown(Unknown::OtherJournal) | Answer::IdReused => false,
        };
        assert!(is_true, "{index} was answered with {answer:?}");
        truth.called_not_sent |= matches!(answer, Answer::NotSent(_));
    }

    /// Opens the journal after a power cut, and checks that it replays all that it must.
    pub fn reboot<F: Model>(&mut self, flash: F) -> Result<Journal<F>> {
        self.0.iter_mut().for_each(|truth| truth.running = false);
        // Until something is recorded, the journal may still be unborn.
        let mut journal = Journal::open(flash, if self.0.is_empty() { JOURNAL } else { JOURNAL + 1 })?;
        assert_eq!(journal.id(), JOURNAL, "a power cut was taken for decay");
        let mut replayed = vec![0];
        while let Some(next) = journal.unacknowledged(*replayed.last().unwrap())? {
            let index = next.fence as usize - 1;
            assert_eq!(next.command_id(), name(index));
            self.hear(index, &next.answer);
            // The cut may have come between the record and the action. That is as good as acting.
            (self.0[index].acted, self.0[index].released) = (true, false);
            replayed.push(next.fence);
        }
        for (index, truth) in self.0.iter().enumerate() {
            assert!(
                !truth.acted || truth.released || replayed.contains(&(index as u64 + 1)),
                "{index} was lost"
            );
        }
        Ok(journal)
    }

    /// Delivers the latest attempts again, and then shows that a new command still runs.
    pub fn audit<F: Model>(&mut self, journal: &mut Journal<F>) -> Result {
        let known = self.0.len();
        for index in known.saturating_sub(8)..known {
            self.take(journal, Step::Deliver(index))?;
        }
        for index in 0..=known {
            if index == known {
                self.take(journal, Step::Deliver(index))?;
                assert!(self.0[index].acted, "the journal takes no more commands");
            }
            if self.0[index].running {
                self.take(journal, Step::Finish(index))?;
            }
            if self.0[index].acted && !self.0[index].released {
                self.take(journal, Step::Acknowledge(index))?;
            }
        }
        Ok(())
    }

    pub fn deliver_all<F: Model>(&mut self, journal: &mut Journal<F>) -> Result {
        (0..self.0.len()).try_for_each(|index| self.take(journal, Step::Deliver(index)))
    }
}
