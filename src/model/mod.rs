//! Plain types that every other module shares. Nothing here does I/O or reads a clock.

#[cfg(feature = "server")]
pub mod catalog;
mod ids;
pub mod json;
pub mod limits;
mod nearest;
mod policy;
mod refusal;
mod state;
mod time;
mod trace;

pub use ids::*;
pub use nearest::*;
pub use policy::*;
pub use refusal::*;
pub use state::*;
pub use time::*;
pub use trace::*;
