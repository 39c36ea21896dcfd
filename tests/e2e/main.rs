//! Tests of the real binary on real PostgreSQL. `harness/mod.rs` shows how to write one.

#![allow(clippy::unwrap_used)]

mod harness;

mod apply;
mod database_urls;
mod dev;
mod harness_checks;
mod worker_exec;
mod worker_start;
