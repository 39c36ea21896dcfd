//! The real engine, automation, client and worker on one paused, seeded thread, under faults. See docs/testing.md.

#![allow(clippy::unwrap_used)]

mod ahead;
mod automation;
mod callers;
mod catalog;
#[path = "../checker/mod.rs"]
mod checker;
mod checker_rules;
mod clock;
mod connection;
mod devices;
mod evidence;
mod faults;
mod journal;
mod link;
mod memory;
mod process;
mod replica;
mod run;
mod seeds;
mod transport;
mod workers;
mod world;
