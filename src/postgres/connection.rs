//! Turns a database URL into a pool of connections.

use std::{error::Error as _, time::Duration};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Pool, QueueMode, RecyclingMethod, Runtime};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, Error, config::SslMode, error::SqlState};

pub use super::url::InvalidUrl;
use super::{
    tls::Tls,
    url::{self, ESCAPING, Parameters},
};

const DEFAULTS: &[(&str, &str)] = &[
    ("application_name", "actonce"),
    ("connect_timeout", "5"),
    ("keepalives_count", "3"),
    ("keepalives_idle", "10"),
    ("keepalives_interval", "5"),
    ("target_session_attrs", "read-write"),
    ("tcp_user_timeout", "25000"),
];

const USUAL_SOCKET_FOLDER: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };

/// A pool of up to `size` connections, each opened when it is first needed.
///
/// The pool sets no session state and runs no query on reuse. To work through a pooler in transaction
/// mode, its users must likewise keep to unnamed statements, unless `Prepared` gives them one.
pub fn pool(url: &str, size: usize) -> Result<Pool, InvalidUrl> {
    let connector = Connector::new(url::parse(url, |name| std::env::var(name).ok())?)?;
    let recycling = ManagerConfig { recycling_method: RecyclingMethod::Fast };
    Pool::builder(Manager::from_connect(Config::new(), connector, recycling))
        .max_size(size)
        // The backend that was used last has the warmest caches.
        .queue_mode(QueueMode::Lifo)
        .runtime(Runtime::Tokio1)
        .build()
        .map_err(|error| InvalidUrl(error.to_string()))
}

/// Tries the hosts itself. The driver's timeout ends at the TCP handshake, so a frozen first host
/// would hide the others for ever.
struct Connector {
    /// For each host, the ways to try it.
    hosts: Vec<Vec<Config>>,
    tls: Tls,
}

impl Connector {
    fn new(mut parameters: Parameters) -> Result<Self, InvalidUrl> {
        for (name, value) in DEFAULTS {
            parameters.entry(name).or_insert_with(|| (*value).to_owned());
        }
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| {
            parameters.remove(name).unwrap_or_default().split(',').map(str::to_owned).collect::<Vec<_>>()
        });
        let count = names.len().max(addresses.len());
        if [&names, &addresses, &ports].iter().any(|list| list.len() != 1 && list.len() != count) {
            return Err(InvalidUrl("give each host one port, or give one port for all.".into()));
        }
        let places: Vec<[&str; 3]> = (0..count)
            .map(|index| match [&names, &addresses, &ports].map(|list| list[index % list.len()].as_str()) {
                ["", "", port] => [USUAL_SOCKET_FOLDER, "", port],
                ["", address, port] => [address, address, port],
                place => place,
            })
            .collect();
        let is_socket = |[name, address, _]: &[&str; 3]| name.starts_with('/') && address.is_empty();
        let tls = Tls::take_from(&mut parameters, !places.iter().all(is_socket))?;

        let mut hosts = Vec::new();
        for place in &places {
            let shared = parameters.iter().map(|(name, value)| (*name, value.as_str()));
            let config = driver_config(shared.chain(["host", "hostaddr", "port"].into_iter().zip(*place)))?;
            let tries = if is_socket(place) { &[SslMode::Disable] } else { tls.tries };
            hosts.push(tries.iter().map(|mode| config.clone().ssl_mode(*mode).clone()).collect());
        }
        Ok(Self { hosts, tls })
    }

    async fn first_that_answers(&self) -> Result<(Client, JoinHandle<()>), Error> {
        let mut failures = Vec::new();
        for tries in &self.hosts {
            for config in tries {
                let limit = config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
                // Half is for TCP, which leaves time for a name's second address if its first is silent.
                let config = config.clone().connect_timeout(limit / 2).clone();
                match tokio::time::timeout(limit, config.connect(self.tls.connector.clone())).await {
                    Ok(Ok((client, connection))) => {
                        // The pool aborts this task when it drops the client.
                        let task = tokio::spawn(async move {
                            if let Err(error) = connection.await {
                                tracing::debug!(%error, "A database connection ended");
                            }
                        });
                        return Ok((client, task));
                    }
                    Ok(Err(error)) => failures.push(error),
                    Err(_) => break,
                }
            }
        }
        // The pool takes only the driver's errors, and this is the one way to make a timeout.
        Err(failures.into_iter().min_by_key(vagueness).unwrap_or_else(Error::__private_api_timeout))
    }
}

impl Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(self.first_that_answers())
    }
}

/// A wrong password says more than the other try's "no pg_hba.conf entry", and that more than silence.
fn vagueness(error: &Error) -> u8 {
    match error.code() {
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => 1,
        Some(_) => 0,
        None => 2,
    }
}

fn driver_config<'a>(parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Config, InvalidUrl> {
    let pairs = parameters.filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
        let (name, value) = match (name, value) {
            ("keepalives_count", _) => ("keepalives_retries", value),
            ("target_session_attrs", "primary") => (name, "read-write"),
            other => other,
        };
        format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
    });
    pairs.collect::<String>().parse().map_err(|error: Error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        InvalidUrl(format!("{cause}. Correct it. {ESCAPING}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_url_is_refused_by_its_cause_and_never_shows_the_password() {
        for (url, cause) in [
            ("mysql://me:hunter2@db/app", "postgres://USER"),
            ("postgres://me:hunter2/x@db/app", "`port`"),
            ("postgres://me:1/?hunter2=x@db/app", "parameter 1"),
            ("postgres://me:hunter2@db/app?sslmod=require", "Did you mean \"sslmode\"?"),
            ("postgres://me:hunter2@db/app?sslmode=on", "verify-ca or verify-full"),
            ("postgres://me:hunter2@db/app?sslmode=require&sslrootcert=system", "Set sslmode=verify-full"),
            ("postgres://me:hunter2@db/app?sslrootcert=/no/such.pem", "/no/such.pem"),
            ("postgres://me:hunter2@a,b,c/app?port=1,2", "each host one port"),
            ("postgres://me:hunter2%ff@db/app", "not UTF-8"),
        ] {
            let error = pool(url, 1).unwrap_err();
            assert!(error.to_string().contains(cause), "{url}: {error}");
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn quotes_in_a_password_stay_in_the_password() {
        let password = r"a' host='b\";
        let config = driver_config([("password", password)].into_iter()).unwrap();
        assert_eq!((config.get_password(), config.get_hosts().len()), (Some(password.as_bytes()), 0));
    }
}
