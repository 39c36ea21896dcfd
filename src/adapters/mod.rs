//! Ready-made workers.

#[cfg(any(feature = "http", feature = "mqtt"))]
pub mod config;
#[cfg(feature = "exec")]
pub mod exec;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "mqtt")]
pub mod mqtt;
#[cfg(any(feature = "http", feature = "mqtt"))]
mod net;

#[cfg(any(feature = "http", feature = "mqtt"))]
pub use net::{InvalidSetting, TlsFiles};
