//! The SDK for programs that touch devices.
