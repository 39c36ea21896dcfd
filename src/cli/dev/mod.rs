//! `actonce dev`: a private PostgreSQL, a server and demo devices in one process.

mod cluster;
mod installation;
mod postgres;

pub use self::{cluster::Cluster, installation::Installation, postgres::Postgres};
