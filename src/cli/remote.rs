//! The options of every subcommand that talks to a server.

use std::{path::PathBuf, time::Duration};

use tonic::{Response, Status};

use crate::{
    client::{self, Client, InvalidServer, Server},
    wire::pb::{device_service_client::DeviceServiceClient, fleet_service_client::FleetServiceClient},
    wire::tls::TlsFiles,
};

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The server's address.
    #[arg(long, env = "ACTONCE_SERVER", value_name = "URL", default_value = Server::DEFAULT_URL)]
    #[arg(global = true, display_order = 98)]
    server: String,
    /// The token to show it.
    #[arg(long, env = "ACTONCE_TOKEN", hide_env_values = true, global = true, display_order = 99)]
    token: Option<String>,
    /// Trusts these authorities for an https server, in place of this machine's own.
    #[arg(long, env = "ACTONCE_SERVER_CA", value_name = "PEM", global = true, display_order = 100)]
    server_ca: Option<PathBuf>,
    /// The certificate to show a server that asks for one.
    #[arg(long, env = "ACTONCE_IDENTITY_CERT", value_name = "PEM", requires = "identity_key")]
    #[arg(global = true, display_order = 101)]
    identity_cert: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, env = "ACTONCE_IDENTITY_KEY", value_name = "PEM", requires = "identity_cert")]
    #[arg(global = true, display_order = 102)]
    identity_key: Option<PathBuf>,
}

impl Remote {
    pub fn server(&self) -> Result<Server, InvalidServer> {
        let mut server = Server::new(&self.server)?;
        let identity = self.identity_cert.clone().zip(self.identity_key.clone());
        let files = TlsFiles { ca: self.server_ca.clone(), identity };
        if files != TlsFiles::default() {
            server = server.tls(files)?;
        }
        match self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            Some(token) => server.token(token),
            None => Ok(server),
        }
    }

    /// Whether a server or a token was given.
    pub fn is_named(&self) -> bool {
        self.server != Server::DEFAULT_URL || self.token.is_some()
    }

    pub fn client(&self) -> Result<Client, InvalidServer> {
        Ok(Client::new(&self.server()?))
    }

    pub fn fleet(&self) -> Result<FleetServiceClient<client::Connection>, InvalidServer> {
        Ok(FleetServiceClient::new(self.server()?.connection()))
    }

    pub fn devices(&self) -> Result<DeviceServiceClient<client::Connection>, InvalidServer> {
        Ok(DeviceServiceClient::new(self.server()?.connection()))
    }

    fn url(&self) -> String {
        Server::new(&self.server).map_or_else(|_| self.server.clone(), |server| server.url())
    }

    /// Makes a call of a generated client in bounded time, and words its failure.
    pub async fn ask<R>(
        &self,
        call: impl Future<Output = Result<Response<R>, Status>>,
    ) -> Result<R, client::Error> {
        self.hear(call).await.map(Response::into_inner)
    }

    /// The same for the next message of a stream.
    pub async fn hear<R>(&self, call: impl Future<Output = Result<R, Status>>) -> Result<R, client::Error> {
        let worded = async { call.await.map_err(|status| client::Error::from_status(&status, &self.url())) };
        client::answer(Duration::ZERO, worded).await
    }
}
