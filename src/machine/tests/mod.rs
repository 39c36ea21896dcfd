//! The machine's tests, on a rig that drives it as the engine does.

mod capacity;
mod desired;
mod identity;
mod lanes;
mod operators;
mod properties;
mod readiness;
mod reports;
mod retries;
mod rig;
mod scale;
mod script;
mod store;
mod table;
