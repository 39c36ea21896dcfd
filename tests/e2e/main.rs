//! Tests of the real binary on real PostgreSQL. `harness/mod.rs` shows how to write one.

#![allow(clippy::unwrap_used)]

mod harness;

mod access_table;
mod apply;
mod at_most_once;
mod console;
mod crashes;
mod database_faults;
mod database_urls;
mod databases;
mod deadlines;
mod deploy;
mod dev;
mod doctor;
#[cfg(target_os = "linux")]
mod faults;
mod formats;
mod fuzz;
mod harness_checks;
mod install;
mod intent;
mod json_api;
mod manual;
mod native;
mod operators;
#[cfg(target_os = "linux")]
mod overload;
mod presence;
mod query_plans;
mod records;
mod refusals;
mod replicas;
mod restores;
mod retention;
mod rollouts;
mod routines;
mod schedules;
mod secrets;
mod signals;
mod tls;
mod token_limits;
mod token_workers;
mod tokens;
mod web_pages;
mod worker_check;
mod worker_exec;
mod worker_http;
mod worker_mqtt;
mod worker_start;
