//! The server's side of the contract: requests are checked into the model here, and replies are made from it.

pub mod attach;
pub mod automation;
pub mod fleet;
pub mod receipt;
pub mod request;
