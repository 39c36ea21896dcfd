//! The SDK for programs that touch devices.
//!
//! You write a [`Handler`] that acts on a device. The [`Worker`] does the rest: it records each
//! attempt in a [`Journal`] before the handler sees it, answers copies and queries from that record,
//! and replays outcomes over its [`Link`] until the server has saved them. `examples/worker.rs` is a
//! whole worker, and `docs/workers.md` is the guide.
//!
//! ```
//! use actonce::{
//!     client::Server,
//!     worker::{Cause, Execution, FileJournal, Outcome, Setback, Succeeded, Worker},
//! };
//!
//! async fn unlock(execution: Execution) -> Outcome {
//!     let Some(seconds) = execution.params.get("seconds") else {
//!         return Err(Setback::Rejected(Cause::new("NO_DURATION", "Say for how many seconds.")));
//!     };
//!     // Act on the device here. An error that `?` passes on makes the outcome unknown.
//!     Ok(Succeeded::replied().result(format!("open for {seconds} s")))
//! }
//!
//! # mod stage { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/stage.rs")); }
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let stage = stage::Stage::start().await;
//! # let (url, folder) = (&stage.url, stage.folder.path());
//! # let shutdown = async {
//! #     let opened = stage.unlock("a", serde_json::json!({ "seconds": 5 })).await;
//! #     assert_eq!(opened.result(), Some("open for 5 s".into()));
//! #     assert_eq!(stage.unlock("b", serde_json::json!({})).await.reason, "NO_DURATION");
//! # };
//! let journal = FileJournal::open(folder.join("doors.journal"))?;
//! let worker = Worker::new("doors".parse()?, journal, Server::new(url)?);
//! worker.devices().serve(&"door-1".parse()?);
//! // `shutdown` is any future, such as `tokio::signal::ctrl_c()`.
//! worker.run(unlock, shutdown).await?;
//! # Ok(())
//! # }
//! ```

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
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// No user code runs under our locks, so a poisoned one still guards whole data.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
