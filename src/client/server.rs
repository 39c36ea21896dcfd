//! Where the server is, and how to reach it.

use std::time::Duration;

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, ClientTlsConfig, Endpoint},
};

/// What the generated gRPC clients are built on.
pub type Connection = InterceptedService<Channel, Credentials>;

/// A server's address and the token to show it.
#[derive(Clone, Debug)]
pub struct Server {
    endpoint: Endpoint,
    credentials: Credentials,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidServer {
    #[error("{0:?} is not a server's address. Write one like {default}.", default = Server::DEFAULT_URL)]
    Url(String),
    #[error("The token has characters that no token has. Copy it again.")]
    Token,
    #[error("TLS could not be set up: {0}. Check this machine's root certificates.")]
    Tls(#[source] tonic::transport::Error),
}

impl Server {
    pub const DEFAULT_URL: &str = "http://127.0.0.1:7411";

    /// Takes `http://HOST:PORT`, `https://HOST:PORT` or `HOST:PORT`.
    pub fn new(url: &str) -> Result<Self, InvalidServer> {
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(full).map_err(|_| InvalidServer::Url(url.to_owned()))?;
        let endpoint = match endpoint.uri().scheme_str() {
            Some("http") => endpoint,
            Some("https") => {
                endpoint.tls_config(ClientTlsConfig::new().with_native_roots()).map_err(InvalidServer::Tls)?
            }
            _ => return Err(InvalidServer::Url(url.to_owned())),
        };
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20);
        Ok(Self { endpoint, credentials: Credentials(None) })
    }

    pub fn token(mut self, token: &str) -> Result<Self, InvalidServer> {
        let mut header: AsciiMetadataValue =
            format!("Bearer {token}").parse().map_err(|_| InvalidServer::Token)?;
        header.set_sensitive(true);
        self.credentials = Credentials(Some(header));
        Ok(self)
    }

    pub fn url(&self) -> String {
        self.endpoint.uri().to_string().trim_end_matches('/').to_owned()
    }

    /// A new connection, opened by its first call and again whenever it breaks.
    pub fn connection(&self) -> Connection {
        InterceptedService::new(self.endpoint.connect_lazy(), self.credentials.clone())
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
