//! The server's certificates, read again whenever their files change.

use std::{sync::Arc, time::Duration};

use rustls::ServerConfig;
use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use crate::wire::tls::{InvalidTls, TlsFiles};

/// Contents are compared, since a renewal may swap a link or keep a file's time.
const LOOK: Duration = Duration::from_secs(1);

/// What new connections get. Those that are open keep what they began with.
pub type Certificates = watch::Receiver<Arc<ServerConfig>>;

/// The future does the reloading, and never ends by itself.
pub fn load(files: TlsFiles) -> Result<(Certificates, impl Future<Output = ()> + Send), InvalidTls> {
    let mut seen = contents(&files);
    let (current, certificates) = watch::channel(config(&files)?);
    let reloading = async move {
        loop {
            sleep(LOOK).await;
            let (files, before) = (files.clone(), seen.clone());
            let changed = spawn_blocking(move || {
                Some(contents(&files)).filter(|now| *now != before).map(|now| (now, config(&files)))
            });
            let Ok(Some((now, loaded))) = changed.await else { continue };
            seen = now;
            match loaded {
                Ok(config) => {
                    current.send_replace(config);
                    tracing::info!("The TLS certificates were reloaded");
                }
                // As when a certificate has been renewed and its key not yet.
                Err(error) => tracing::warn!(%error, "The TLS files changed, and the old ones stay in use"),
            }
        }
    };
    Ok((certificates, reloading))
}

fn config(files: &TlsFiles) -> Result<Arc<ServerConfig>, InvalidTls> {
    let mut config = files.server_config()?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

fn contents(files: &TlsFiles) -> Vec<Option<Vec<u8>>> {
    let identity = files.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
    identity.chain(&files.ca).map(|path| std::fs::read(path).ok()).collect()
}
