//! Reads a database URL the way psql does.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::model::did_you_mean;

/// A database URL that cannot be used. The message repeats nothing from the URL but file names, since
/// a badly escaped password can end up in any part of it.
#[derive(Debug, thiserror::Error)]
#[error("The database URL cannot be used: {0}")]
pub struct InvalidUrl(pub(super) String);

/// Each parameter, and the variable that stands in where the URL leaves it out.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", None),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("options", None),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", None),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

pub(super) const ESCAPING: &str = "In a password, write @ / ? & % as %40 %2F %3F %26 %25.";

/// Parameters by name. `host`, `hostaddr` and `port` are lists with commas.
pub(super) type Parameters = BTreeMap<&'static str, String>;

pub(super) fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Parameters, InvalidUrl> {
    let rest = ["postgres://", "postgresql://"]
        .iter()
        .find_map(|scheme| url.trim().strip_prefix(scheme))
        .ok_or_else(|| InvalidUrl("write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE.".into()))?;
    let mut parameters = Parameters::new();

    let before_path = rest.split('/').next().unwrap_or_default();
    let (credentials, rest) = before_path.rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let (user, password) = split(credentials, ':');
    let (rest, query) = split(rest, '?');
    let (addresses, dbname) = split(rest, '/');
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    for (name, value) in
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)]
    {
        parameters.insert(name, decode(value)?);
    }

    for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
        // psql takes this form too, for URLs that were written for JDBC.
        let (name, value) = if pair == "ssl=true" { ("sslmode", "require") } else { split(pair, '=') };
        let names = PARAMETERS.iter().map(|(name, _)| *name);
        let Some(known) = names.clone().find(|known| *known == name && pair.contains('=')) else {
            let meant = did_you_mean(name, names.clone());
            let all = names.collect::<Vec<_>>().join(", ");
            return Err(InvalidUrl(format!(
                "parameter {} after the ? is not NAME=VALUE with a known name.{meant} Use one of {all}. {ESCAPING}",
                index + 1
            )));
        };
        parameters.insert(known, decode(value)?);
    }

    parameters.retain(|_, value| !value.is_empty());
    for (name, fallback) in PARAMETERS {
        if let Some(value) = fallback.and_then(&variable).filter(|value| !value.is_empty()) {
            parameters.entry(name).or_insert(value);
        }
    }
    Ok(parameters)
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|bracketed| bracketed.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => split(address, ':'),
    }
}

fn decode(text: &str) -> Result<String, InvalidUrl> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| InvalidUrl(format!("a % escape in it is not UTF-8. {ESCAPING}")))?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_psql_reads_it() {
        for (url, expected) in [
            ("postgres://me:p%40s+s@db:6432/app", "dbname=app host=db password=p@s+s port=6432 user=me"),
            ("postgresql://me:a?b@db", "host=db password=a?b user=me"),
            ("postgres://a:1,[::1]:2,c/app", "dbname=app host=a,::1,c password=variable port=1,2,"),
            ("postgres://%2Frun%2Fpg/app", "dbname=app host=/run/pg password=variable"),
            ("postgres://db/app?host=/run/pg&user=a@b", "dbname=app host=/run/pg password=variable user=a@b"),
            ("postgres://db?ssl=true\n", "host=db password=variable sslmode=require"),
        ] {
            let parameters = parse(url, |name| (name == "PGPASSWORD").then(|| "variable".into())).unwrap();
            let pairs: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
            assert_eq!(pairs.join(" "), expected);
        }
    }
}
