//! Ready-made workers.

#[cfg(feature = "exec")]
pub mod exec;
#[cfg(feature = "mqtt")]
pub mod mqtt;
#[cfg(any(feature = "http", feature = "mqtt"))]
mod net;

#[cfg(any(feature = "http", feature = "mqtt"))]
pub use net::{InvalidSetting, TlsFiles};
