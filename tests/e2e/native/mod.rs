//! The native protocol on a real broker: the gateway, the example device, and the check of devices.

mod check;
#[path = "../../../examples/native_device/main.rs"]
mod example;
mod exchanges;
mod faults;
mod relay;
mod rig;

const BROKER: &str = "allow_anonymous true\nset_tcp_nodelay true";
