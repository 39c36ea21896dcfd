//! Turns SIGTERM and Ctrl-C into a request to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Starts listening at once. The future ends at the first signal.
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
