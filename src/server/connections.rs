//! Accepts connections and speaks HTTP/1 and HTTP/2 on them.

use std::{sync::Arc, time::Duration};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{front::Front, gathering::Gathering, tls::Certificates};

/// A client that says nothing for this long after connecting is dropped.
const FIRST_WORD: Duration = Duration::from_secs(10);

/// Ends once `closing` is cancelled and every call has finished. Dropping it closes every connection.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Certificates>,
    front: Arc<Front>,
    closing: CancellationToken,
) {
    let mut connections = JoinSet::new();
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) => {
                let tls = tls.as_ref().map(|current| TlsAcceptor::from(current.borrow().clone()));
                connections.spawn(greet(socket, tls, front.clone(), closing.clone()));
            }
            Err(error) => {
                tracing::warn!(%error, "A connection could not be accepted");
                // Usually there are no file descriptors left, and trying again at once would spin.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn greet(socket: TcpStream, tls: Option<TlsAcceptor>, front: Arc<Front>, closing: CancellationToken) {
    let spoke = closing.run_until_cancelled(timeout(FIRST_WORD, socket.peek(&mut [0]))).await;
    if !matches!(spoke, Some(Ok(Ok(1)))) || socket.set_nodelay(true).is_err() {
        return;
    }
    let Some(tls) = tls else { return converse(socket, front, closing).await };
    match closing.run_until_cancelled(timeout(FIRST_WORD, tls.accept(socket))).await {
        Some(Ok(Ok(secured))) => converse(secured, front, closing).await,
        Some(Ok(Err(error))) => tracing::debug!(%error, "A TLS handshake failed"),
        Some(Err(_)) | None => {}
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    front: Arc<Front>,
    closing: CancellationToken,
) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(FIRST_WORD);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(20))
        .keep_alive_timeout(Duration::from_secs(20))
        .max_frame_size(256 << 10)
        .initial_stream_window_size(2 << 20)
        .initial_connection_window_size(8 << 20)
        .max_concurrent_streams(10_000);
    let mut connection = std::pin::pin!(builder.serve_connection(
        TokioIo::new(Gathering(socket)),
        service_fn(move |request| front.clone().answer(request))
    ));
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        // However it ends, the client learns of it from the socket.
        let _ = connection.await;
    }
}
