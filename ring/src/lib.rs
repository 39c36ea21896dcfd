#![doc = include_str!("../README.md")]
#![no_std]

mod history;
mod journal;
mod sectors;
mod slot;
mod words;

pub use journal::Journal;
pub use slot::Outcome;
pub use words::{Answer, Attempt, Delivery, Error, NotSent, Unacknowledged, Unknown};
