//! Where the broker is, and how to log in.

use url::Url;

use crate::adapters::{
    InvalidSetting, TlsFiles,
    net::{Endpoint, credentials},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Version {
    #[strum(serialize = "3.1.1")]
    V3,
    #[strum(serialize = "5")]
    V5,
}

/// It has no `Debug`, since it holds a password.
#[derive(Clone, Default)]
pub struct Settings {
    /// `mqtt://HOST[:PORT]` or `mqtts://HOST[:PORT]`, perhaps with `USER:PASSWORD@`.
    pub url: String,
    /// The broker drops an older connection that has the same one.
    pub client_id: String,
    /// `None` is 5, or 3.1.1 if the broker refuses that.
    pub version: Option<Version>,
    /// These two win over those in the URL.
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: TlsFiles,
}

pub(super) struct Target {
    pub endpoint: Endpoint,
    pub client_id: String,
    pub version: Option<Version>,
    pub login: Option<(String, Option<String>)>,
}

impl Settings {
    pub(super) fn check(self) -> Result<Target, InvalidSetting> {
        // The URL may hold a password, so it is never quoted.
        let invalid = |problem: &str| {
            InvalidSetting(format!(
                "The broker's URL {problem}. Write mqtt://HOST:1883, or mqtts://HOST:8883 for TLS."
            ))
        };
        let url = Url::parse(&self.url).map_err(|error| invalid(&format!("cannot be read: {error}")))?;
        let (port, tls) = match url.scheme() {
            "mqtts" | "ssl" => (8883, Some(self.tls.connector()?)),
            "mqtt" | "tcp" if self.tls == TlsFiles::default() => (1883, None),
            "mqtt" | "tcp" => return Err(invalid("asks for no TLS, yet certificates are given")),
            _ => return Err(invalid("starts with neither mqtt:// nor mqtts://")),
        };
        if !matches!(url.path(), "" | "/") || url.query().or(url.fragment()).is_some() {
            return Err(invalid("goes on after its port"));
        }
        let (username, password) = credentials(&url);
        let (username, password) = (self.username.or(username), self.password.or(password));
        if username.is_none() && password.is_some() {
            return Err(InvalidSetting("The broker's password has no user name. Add one.".into()));
        }
        Ok(Target {
            endpoint: Endpoint::new(&url, port, tls).ok_or_else(|| invalid("has no host"))?,
            client_id: self.client_id,
            version: self.version,
            login: username.map(|name| (name, password)),
        })
    }
}
