//! TCP and TLS connections that never deliver late what was written to them.

mod tls;

use std::{fmt, io, time::Duration};

use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use url::{Host, Url};

pub use self::tls::TlsFiles;

/// A setting that cannot be used. The text names the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(pub String);

#[derive(Clone)]
pub(super) struct Endpoint {
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
}

impl Endpoint {
    /// `None` if the URL has no host.
    pub fn new(url: &Url, default_port: u16, tls: Option<TlsConnector>) -> Option<Self> {
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        Some(Self { host, port: url.port().unwrap_or(default_port), tls })
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        // After an ordinary close, even by `kill -9`, the system goes on sending what is in the buffer.
        socket.set_zero_linger()?;
        let Some(tls) = &self.tls else { return Ok(Either::Left(socket)) };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Either::Right(Box::new(tls.connect(name, socket).await?)))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// The user name and password in a URL.
pub(super) fn credentials(url: &Url) -> (Option<String>, Option<String>) {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (Some(url.username()).filter(|name| !name.is_empty()).map(decode), url.password().map(decode))
}

/// Dropping it discards whatever the peer has not taken.
pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Has the system break the connection if written bytes stay untaken for this long. Unlike a timer of
/// ours, that works while this process is stopped. Only Linux offers it.
pub(super) fn discard_after(stream: &Stream, time: Duration) -> io::Result<()> {
    let socket = match stream {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_ref().0,
    };
    // Zero would mean the system's default, and it takes a signed count of milliseconds.
    let time = time.clamp(Duration::from_millis(1), Duration::from_secs(3600));
    cfg_select! {
        target_os = "linux" => socket2::SockRef::from(socket).set_tcp_user_timeout(Some(time)),
        _ => { let _ = (socket, time); Ok(()) }
    }
}
