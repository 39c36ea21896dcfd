//! The store, on PostgreSQL.

pub mod connection;
mod tls;
mod url;
