//! The options for TLS towards a broker or a device.

use std::path::PathBuf;

use crate::adapters::TlsFiles;

#[derive(clap::Args)]
pub struct TlsOptions {
    /// A PEM file with the authorities to trust, in place of this machine's own.
    #[arg(long, env = "ACTONCE_DEVICE_CA", value_name = "FILE")]
    device_ca: Option<PathBuf>,
    /// A PEM certificate to show to the broker or device.
    #[arg(long, env = "ACTONCE_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// The PEM key of --client-cert.
    #[arg(long, env = "ACTONCE_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

impl From<TlsOptions> for TlsFiles {
    fn from(options: TlsOptions) -> Self {
        Self { ca: options.device_ca, identity: options.client_cert.zip(options.client_key) }
    }
}
