//! Which certificates a connection trusts, and which it shows.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use super::InvalidSetting;

/// PEM files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// The authorities to trust, in place of this machine's own.
    pub ca: Option<PathBuf>,
    /// Our certificate and its key, for a peer that asks for one.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub(in crate::adapters) fn connector(&self) -> Result<TlsConnector, InvalidSetting> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| InvalidSetting(format!("TLS could not be set up: {error}.")))?
            .with_root_certificates(roots);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unusable(path, error))?;
                let config = builder.with_client_auth_cert(certificates(certificate)?, key);
                config.map_err(|error| unusable(path, error))?
            }
        };
        Ok(Arc::new(config).into())
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, InvalidSetting> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

fn unusable(path: &Path, cause: impl Display) -> InvalidSetting {
    InvalidSetting(format!("{} cannot be used: {cause}. Name a readable PEM file.", path.display()))
}
