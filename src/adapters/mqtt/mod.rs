//! A gateway to devices behind an MQTT broker.

pub mod broker;
