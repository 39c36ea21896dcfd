//! The options of every subcommand that talks to a server.

use crate::client::{InvalidServer, Server};

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The server's address.
    #[arg(long, env = "ACTONCE_SERVER", value_name = "URL", default_value = Server::DEFAULT_URL)]
    server: String,
    /// The token to show it.
    #[arg(long, env = "ACTONCE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Remote {
    pub fn server(&self) -> Result<Server, InvalidServer> {
        let server = Server::new(&self.server)?;
        match &self.token {
            Some(token) => server.token(token),
            None => Ok(server),
        }
    }
}
