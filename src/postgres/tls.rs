//! What `sslmode`, `sslrootcert`, `sslcert` and `sslkey` ask of a connection.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{InvalidUrl, Parameters};

#[derive(Clone, Copy, PartialEq, PartialOrd, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    /// The ways to try each host over TCP, in order.
    pub tries: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

impl Tls {
    /// Takes its own parameters out of `parameters`.
    pub fn take_from(parameters: &mut Parameters, over_tcp: bool) -> Result<Self, InvalidUrl> {
        let [mode, root, certificate, key] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|name| parameters.remove(name));
        let system = root.as_deref() == Some("system");
        let mode = mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" });
        let mode: Mode = mode.parse().map_err(|_| {
            InvalidUrl("set sslmode to disable, allow, prefer, require, verify-ca or verify-full.".into())
        })?;
        if system && mode != Mode::VerifyFull {
            let problem = "anyone can get a certificate that sslrootcert=system trusts, so the host's name \
                           must be checked. Set sslmode=verify-full.";
            return Err(InvalidUrl(problem.into()));
        }
        let mode = if over_tcp { mode } else { Mode::Disable };
        let file = |named: Option<String>, usual| {
            named.map(PathBuf::from).or_else(|| usual_file(usual)).filter(|_| mode != Mode::Disable)
        };

        let trusted = match file(root, "root.crt") {
            Some(_) if system => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) => Some(certificates("sslrootcert", &path)?),
            None if mode >= Mode::VerifyCa => {
                let problem = "this sslmode needs root certificates. Add sslrootcert=FILE, or \
                               sslrootcert=system for this machine's own.";
                return Err(InvalidUrl(problem.into()));
            }
            None => None,
        };
        let identity = file(certificate, "postgresql.crt").map(|path| (path, file(key, "postgresql.key")));
        let tries: &[SslMode] = match mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        };
        Ok(Self { tries, connector: connector(trusted, mode == Mode::VerifyFull, identity)? })
    }
}

fn connector(
    trusted: Option<Vec<CertificateDer<'static>>>,
    check_name: bool,
    identity: Option<(PathBuf, Option<PathBuf>)>,
) -> Result<MakeRustlsConnect, InvalidUrl> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().flatten().cloned());
    let verifier =
        Verifier { trusted, roots, check_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| InvalidUrl(format!("TLS could not be set up: {error}.")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some((_, None)) => return Err(InvalidUrl("sslcert needs its key. Add sslkey=FILE.".into())),
        Some((certificate, Some(path))) => {
            let key =
                PrivateKeyDer::from_pem_file(&path).map_err(|error| unusable("sslkey", &path, error))?;
            builder
                .with_client_auth_cert(certificates("sslcert", &certificate)?, key)
                .map_err(|error| unusable("sslkey", &path, error))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

/// Where psql looks when the URL names no file.
fn usual_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, InvalidUrl> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(parameter, path, error))?;
    if found.is_empty() { Err(unusable(parameter, path, "it holds no certificate")) } else { Ok(found) }
}

fn unusable(parameter: &str, path: &Path, cause: impl Display) -> InvalidUrl {
    InvalidUrl(format!("{parameter} names {path:?}: {cause}. Name a readable, unencrypted PEM file."))
}

#[derive(Debug)]
struct Verifier {
    /// Without any, the connection is encrypted but the server is not identified.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(shown)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
        {
            // `openssl req -x509` marks a self-signed certificate as an authority. rustls refuses that
            // in a server, after it has checked the dates, while psql accepts it.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if trusted.contains(shown) => {}
            verdict => verdict?,
        }
        if self.check_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
