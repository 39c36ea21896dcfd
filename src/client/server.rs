//! Where the server is, and how to reach it.

use std::{sync::Arc, time::Duration};

use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::spawn_blocking};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tower::{BoxError, service_fn};

use crate::wire::tls::{InvalidTls, TlsFiles};

/// What the generated gRPC clients are built on.
pub type Connection = InterceptedService<Channel, Credentials>;

/// A server's address and the token to show it.
#[derive(Clone, Debug)]
pub struct Server {
    url: Uri,
    endpoint: Endpoint,
    tls: Option<TlsFiles>,
    credentials: Credentials,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidServer {
    #[error("{0:?} is not a server's address. Write one like {default}.", default = Server::DEFAULT_URL)]
    Url(String),
    #[error("The token has characters that no token has. Copy it again.")]
    Token,
    #[error(transparent)]
    Tls(#[from] InvalidTls),
    #[error("Certificates were given, and {0} does not use TLS. Begin the address with https://.")]
    NotHttps(String),
}

impl Server {
    pub const DEFAULT_URL: &str = "http://127.0.0.1:7411";

    /// Takes `http://HOST:PORT`, `https://HOST:PORT` or `HOST:PORT`.
    pub fn new(url: &str) -> Result<Self, InvalidServer> {
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let invalid = || InvalidServer::Url(url.to_owned());
        let url: Uri = full.parse().map_err(|_| invalid())?;
        let tls = match url.scheme_str() {
            Some("http") => None,
            Some("https") => Some(TlsFiles::default()),
            _ => return Err(invalid()),
        };
        // tonic is told `http` either way, since its own TLS would read the files only once.
        let plain = format!("http://{}", url.authority().ok_or_else(invalid)?);
        let endpoint = Endpoint::from_shared(plain).map_err(|_| invalid())?.origin(url.clone());
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            // Each frame is a write to the socket.
            .max_frame_size(256 << 10)
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20);
        Ok(Self { url, endpoint, tls, credentials: Credentials(None) })
    }

    pub fn token(mut self, token: &str) -> Result<Self, InvalidServer> {
        let mut header: AsciiMetadataValue =
            format!("Bearer {token}").parse().map_err(|_| InvalidServer::Token)?;
        header.set_sensitive(true);
        self.credentials = Credentials(Some(header));
        Ok(self)
    }

    /// Sets whom to trust, and the certificate to show. The files are read again for each connection, so
    /// they can be renewed in place.
    pub fn tls(self, files: TlsFiles) -> Result<Self, InvalidServer> {
        if self.tls.is_none() {
            return Err(InvalidServer::NotHttps(self.url()));
        }
        files.client_config()?;
        Ok(Self { tls: Some(files), ..self })
    }

    pub fn url(&self) -> String {
        self.url.to_string().trim_end_matches('/').to_owned()
    }

    /// A new connection, opened by its first call and again whenever it breaks.
    pub fn connection(&self) -> Connection {
        let channel = match self.tls.clone() {
            None => self.endpoint.connect_lazy(),
            Some(files) => self.endpoint.connect_with_connector_lazy(service_fn(move |address| {
                connect_securely(files.clone(), address)
            })),
        };
        InterceptedService::new(channel, self.credentials.clone())
    }
}

/// Puts the token on each call.
#[derive(Clone, Debug)]
pub struct Credentials(Option<AsciiMetadataValue>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

async fn connect_securely(files: TlsFiles, address: Uri) -> Result<TokioIo<TlsStream<TcpStream>>, BoxError> {
    let mut config = spawn_blocking(move || files.client_config()).await??;
    config.alpn_protocols = vec![b"h2".into()];
    let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, address.port_u16().unwrap_or(443))).await?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(TlsConnector::from(Arc::new(config)).connect(host.to_owned().try_into()?, socket).await?))
}
