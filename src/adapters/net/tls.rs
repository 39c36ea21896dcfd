//! TLS towards a device or a broker.

use std::sync::Arc;

use tokio_rustls::TlsConnector;

use super::InvalidSetting;
pub use crate::wire::tls::TlsFiles;

impl TlsFiles {
    pub(in crate::adapters) fn connector(&self) -> Result<TlsConnector, InvalidSetting> {
        Ok(Arc::new(self.client_config().map_err(|error| InvalidSetting(error.0))?).into())
    }
}
