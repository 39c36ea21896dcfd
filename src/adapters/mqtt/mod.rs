//! A gateway to devices behind an MQTT broker.

pub mod broker;
mod discovery;
#[cfg(test)]
mod fuzz;
mod gateway;
mod hearing;
pub mod native;
mod replies;
mod roster;
mod routes;
mod rules;
mod sending;
mod watches;

pub use self::{gateway::Gateway, rules::PRESETS};
