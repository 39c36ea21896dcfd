//! The real worker on a real journal file, against a server that each test scripts.

mod devices;
mod faulty;
mod once;
mod proof;
pub mod rig;
mod running;
mod stream;
