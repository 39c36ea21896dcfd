//! The caller's library.

mod server;

pub use server::{Connection, Credentials, InvalidServer, Server};
