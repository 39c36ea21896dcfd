//! The configuration's map from fleets to databases.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use crate::{
    auth::check_plain_name,
    model::Fleet,
    postgres::{Postgres, connection::InvalidUrl},
};

/// It names an entry by its position, since any part of a mistyped one can be a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidMap {
    #[error(transparent)]
    Main(#[from] InvalidUrl),
    #[error(
        "Entry {0} of --fleet-database is not FLEET=URL. A fleet's name has letters, digits and - _ . @ only. \
         White space separates entries, so in a URL write a space as %20."
    )]
    Form(usize),
    #[error("Entry {0} of --fleet-database: {1}")]
    Url(usize, InvalidUrl),
    #[error("Entry {0} of --fleet-database gives a second URL for its fleet. Keep one.")]
    Twice(usize),
}

/// The main database, which has every fleet that is not named, and the others. Nothing is connected yet.
pub struct DatabaseMap(Vec<Mapped>);

pub struct Mapped {
    /// `main`, or a number from 1 in the order of the map. Metrics show it to every fleet, so it is no address.
    pub name: String,
    /// Empty for the main database.
    pub fleets: BTreeSet<Fleet>,
    pub store: Arc<Postgres>,
}

impl DatabaseMap {
    /// Each of `lists` has entries of the form `FLEET=URL`, with white space between them.
    pub fn new(main_url: &str, lists: &[String], lossless_failover: bool) -> Result<Self, InvalidMap> {
        let open = |url| Postgres::new(url).map(|store| store.with_lossless_failover(lossless_failover));
        let (main_url, main) = (main_url.trim(), open(main_url)?);
        let mut urls = BTreeMap::new();
        let mut others: Vec<(&str, Postgres, BTreeSet<Fleet>)> = Vec::new();
        for (entry, position) in lists.iter().flat_map(|list| list.split_whitespace()).zip(1..) {
            let pair = entry.split_once('=').filter(|(fleet, _)| check_plain_name("fleet", fleet).is_ok());
            let (fleet, url) = pair.ok_or(InvalidMap::Form(position))?;
            if urls.insert(fleet, url).is_some_and(|earlier| earlier != url) {
                return Err(InvalidMap::Twice(position));
            }
            let fleet = Fleet::trusted(fleet);
            if let Some((.., fleets)) = others.iter_mut().find(|(known, ..)| *known == url) {
                fleets.insert(fleet);
            } else if url != main_url {
                others.push((
                    url,
                    open(url).map_err(|error| InvalidMap::Url(position, error))?,
                    [fleet].into(),
                ));
            }
        }
        let main = Mapped { name: "main".into(), fleets: BTreeSet::new(), store: Arc::new(main) };
        let others = others.into_iter().zip(1_u32..).map(|((_, store, fleets), number)| Mapped {
            name: number.to_string(),
            store: Arc::new(store.with_only(fleets.clone())),
            fleets,
        });
        Ok(Self([main].into_iter().chain(others).collect()))
    }

    /// The main one comes first.
    pub fn all(&self) -> &[Mapped] {
        &self.0
    }

    pub fn has_several(&self) -> bool {
        self.0.len() > 1
    }

    pub fn main(&self) -> &Mapped {
        &self.0[0]
    }

    pub fn of(&self, fleet: &Fleet) -> &Mapped {
        self.0.iter().find(|database| database.fleets.contains(fleet)).unwrap_or(self.main())
    }

    pub(super) fn into_all(self) -> Vec<Mapped> {
        self.0
    }
}

impl Mapped {
    pub fn is_main(&self) -> bool {
        self.fleets.is_empty()
    }
}

impl fmt::Display for Mapped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_main() {
            return out.write_str(&self.name);
        }
        write!(out, "{} ({})", self.name, Vec::from_iter(self.fleets.iter().map(Fleet::as_str)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(list: &str) -> Result<DatabaseMap, InvalidMap> {
        DatabaseMap::new("postgres:///main", &[list.into()], false)
    }

    #[test]
    fn fleets_that_share_a_url_share_a_database() {
        let map =
            map("a=postgres:///x?port=1\r\nb=postgres:///y\tc=postgres:///x?port=1  d=postgres:///main\n");
        let map = map.unwrap();
        assert_eq!(Vec::from_iter(map.all().iter().map(Mapped::to_string)), ["main", "1 (a, c)", "2 (b)"]);
        assert_eq!(["c", "d", "e"].map(|fleet| &*map.of(&Fleet::trusted(fleet)).name), ["1", "main", "main"]);
    }

    #[test]
    fn a_bad_entry_is_named_by_its_position_and_never_shows_the_password() {
        for (list, cause) in [
            ("postgres://me:hunter2@db/app?sslmode=disable", "Entry 1 of --fleet-database is not FLEET=URL"),
            ("a=postgres:///x hunter2@db/app", "Entry 2 of --fleet-database is not FLEET=URL"),
            ("hunter2=mysql://me:hunter2@db/app", "Entry 1 of --fleet-database: The database URL"),
            (
                "a=postgres:///main a=postgres://me:hunter2@db/app",
                "Entry 2 of --fleet-database gives a second",
            ),
        ] {
            let error = map(list).err().unwrap();
            assert!(error.to_string().contains(cause), "{list}: {error}");
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
