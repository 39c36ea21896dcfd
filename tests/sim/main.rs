//! The checker's own tests.

#![allow(clippy::unwrap_used)]

#[path = "../checker/mod.rs"]
mod checker;
mod checker_rules;
