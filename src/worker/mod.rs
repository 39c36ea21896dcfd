//! The SDK for programs that touch devices.
//!
//! You write a [`Handler`] that acts on a device. The [`Worker`] does the rest: it records each
//! attempt in a [`Journal`] before the handler sees it, answers copies and queries from that record,
//! and replays outcomes over its [`Link`] until the server has saved them. `examples/worker.rs` is a
//! whole worker, and `docs/workers.md` is the guide.

mod attempts;
mod builder;
mod clock;
mod connection;
mod devices;
mod execution;
mod handler;
pub mod journal;
mod link;
mod outbox;
mod outcome;
mod probes;
mod reports;
mod run;
#[cfg(test)]
pub(crate) mod tests;

pub use builder::{Worker, WorkerError};
pub use clock::Clock;
pub use devices::{Devices, Update};
pub use execution::{Attempt, Execution};
pub use handler::Handler;
pub use journal::{FileJournal, Journal};
pub use link::{Link, Responses};
pub use outcome::{Cause, Outcome, Setback, Succeeded};

/// Maps that iterate in the same order in every run, so that a simulation can be replayed.
type Map<K, V> = std::collections::HashMap<K, V, std::hash::BuildHasherDefault<std::hash::DefaultHasher>>;

/// No user code runs under our locks, so a poisoned one still guards whole data.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
