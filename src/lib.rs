//! actonce sends commands to physical devices. A command that is unsafe to repeat goes out at most
//! once, and every command ends in an outcome that says what is known: it acted, it did not, or it
//! may have.
//!
//! Backend services use `client`, and programs that touch devices use `worker`. Each is a cargo
//! feature that builds no server dependency.

pub mod model;
pub mod wire;

#[cfg(feature = "client")]
pub mod client;

#[cfg(feature = "worker")]
pub mod worker;

#[cfg(feature = "worker")]
pub mod adapters;

#[cfg(feature = "server")]
pub mod auth;

#[cfg(feature = "server")]
pub mod machine;

#[cfg(feature = "server")]
pub mod engine;

#[cfg(feature = "server")]
pub mod automation;

#[cfg(feature = "server")]
pub mod postgres;

#[cfg(feature = "server")]
pub mod api;

#[cfg(feature = "server")]
pub mod console;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "cli")]
pub mod cli;
