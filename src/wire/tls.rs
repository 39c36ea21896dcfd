//! Which certificates a connection trusts, and which it shows.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

/// The text names the cause and the next step.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidTls(pub String);

/// PEM files. They are read anew for each configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// The authorities to trust. Without them a client trusts this machine's own, and a server asks for no
    /// certificate.
    pub ca: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub fn client_config(&self) -> Result<ClientConfig, InvalidTls> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(not_set_up)?.with_root_certificates(self.roots()?);
        let Some((certificate, path)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        builder
            .with_client_auth_cert(certificates(certificate)?, key(path)?)
            .map_err(|error| unusable(path, error))
    }

    pub fn server_config(&self) -> Result<ServerConfig, InvalidTls> {
        let (certificate, path) =
            self.identity.as_ref().ok_or_else(|| not_set_up("a server needs a certificate"))?;
        let verifier = match self.ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(_) => WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider())
                .build()
                .map_err(not_set_up)?,
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(not_set_up)?.with_client_cert_verifier(verifier);
        builder
            .with_single_cert(certificates(certificate)?, key(path)?)
            .map_err(|error| unusable(path, error))
    }

    fn roots(&self) -> Result<RootCertStore, InvalidTls> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, InvalidTls> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

/// The parser's own errors can quote the file.
fn key(path: &Path) -> Result<PrivateKeyDer<'static>, InvalidTls> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| unusable(path, "it holds no unencrypted private key"))
}

/// A byte order mark would hide the first certificate of a chain, and only that one.
fn read(path: &Path) -> Result<Vec<u8>, InvalidTls> {
    let text = std::fs::read_to_string(path).map_err(|error| unusable(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn unusable(path: &Path, cause: impl Display) -> InvalidTls {
    InvalidTls(format!("{} cannot be used: {cause}. Name a readable PEM file.", path.display()))
}

fn not_set_up(cause: impl Display) -> InvalidTls {
    InvalidTls(format!("TLS could not be set up: {cause}."))
}
