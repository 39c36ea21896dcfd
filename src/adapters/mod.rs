//! Ready-made workers.

#[cfg(feature = "exec")]
pub mod exec;
