//! The generated protobuf types, as `pb::X`, and every conversion between them and the model.

pub mod json;
pub mod refusal;
#[cfg(feature = "server")]
pub mod service;
pub mod time;
#[cfg(any(feature = "client", feature = "server"))]
pub mod tls;
pub mod trace;
mod words;

#[allow(clippy::all, clippy::unwrap_used)]
pub mod pb {
    tonic::include_proto!("actonce.v1");
}

/// The contract and all that it imports, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The request header that sets a command's default correlation ID.
pub const CORRELATION_HEADER: &str = "x-correlation-id";
