//! Plain types that every other module shares. Nothing here does I/O or reads a clock.

#[cfg(feature = "server")]
pub mod automation;
#[cfg(feature = "server")]
pub mod catalog;
mod command;
mod device;
#[cfg(any(feature = "server", feature = "http", feature = "mqtt"))]
#[doc(hidden)]
pub mod entry;
mod filter;
#[cfg(test)]
pub mod fuzz;
mod ids;
pub mod json;
pub mod limits;
mod log;
mod nearest;
mod pause;
mod policy;
mod reach;
pub mod reason;
mod refusal;
mod report;
mod secrets;
mod state;
mod status;
mod time;
mod trace;

pub use command::*;
pub use device::*;
pub use filter::*;
pub use ids::*;
pub use log::*;
pub use nearest::*;
pub use pause::*;
pub use policy::*;
pub use reach::*;
pub use refusal::*;
pub use report::*;
pub use secrets::*;
pub use state::*;
pub use status::*;
pub use time::*;
pub use trace::*;

/// Lets stored JSON leave out what is empty.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
