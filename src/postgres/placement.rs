//! Which database a fleet lives in. The first place that the main database records for it stands for good.

use uuid::Uuid;

use super::{Postgres, call::Call};
use crate::{
    engine::{StoreError, StoreResult},
    model::Fleet,
};

#[derive(Debug, thiserror::Error)]
pub enum PlacementError {
    #[error(
        "The fleet {0} lives in another database, which was named {1:?} when the fleet began. Served from \
         anywhere else, it could act twice. Correct --fleet-database, or leave the fleet out of it if it lives \
         in --database-url."
    )]
    Elsewhere(Fleet, String),
    #[error(
        "The URL of the fleet {0} leads to the same database as another URL, or to a copy of it. Write one \
         database's URL the same way each time. A copy cannot serve beside its original."
    )]
    Twin(Fleet),
    #[error("A fleet's place could not be checked: {0}.")]
    Database(#[from] StoreError),
}

impl PlacementError {
    /// Whether a database failed to answer, so that nothing is known against the map.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Database(error) if !matches!(error, StoreError::Refused(_)))
    }
}

struct Placement {
    fleet: Fleet,
    database: Uuid,
    database_name: String,
    is_mapped: bool,
}

impl Postgres {
    /// The same by any URL, and in a copy.
    pub async fn identity(&self) -> StoreResult<Uuid> {
        Ok(self.call_one(Call::Lookup, "select database from actonce.identity", &[]).await?.get(0))
    }

    /// The fleets that live in other databases, each with its database's name.
    pub async fn fleets_elsewhere(&self) -> StoreResult<Vec<(Fleet, String)>> {
        Ok(self.placements(None).await?.into_iter().map(|it| (it.fleet, it.database_name)).collect())
    }

    /// Whether `accept` has succeeded before, so that the fleet can be served while the main database is down.
    pub async fn has_accepted(&self, fleet: &Fleet) -> StoreResult<bool> {
        Ok(self.placements(Some(fleet)).await?.iter().any(|placement| placement.is_mapped))
    }

    pub async fn holds(&self, fleet: &Fleet) -> StoreResult<bool> {
        let here = self.identity().await?;
        Ok(self.placements(Some(fleet)).await?.iter().any(|placement| placement.database == here))
    }

    /// Fails if this database knows that the fleet lives in another.
    pub async fn check_home_of(&self, fleet: &Fleet) -> Result<(), PlacementError> {
        self.check_place(fleet, self.identity().await?).await
    }

    /// Fails as `accept` would, and changes nothing.
    pub async fn may_accept(&self, fleet: &Fleet, main: &Self) -> Result<(), PlacementError> {
        let here = self.identity().await?;
        if here == main.identity().await? {
            return Err(PlacementError::Twin(fleet.clone()));
        }
        self.check_place(fleet, here).await?;
        main.check_place(fleet, here).await
    }

    /// Records that the fleet lives here: first in the main database, which decides between rivals.
    pub async fn accept(&self, fleet: &Fleet, main: &Self) -> Result<(), PlacementError> {
        self.may_accept(fleet, main).await?;
        let sql = "select database, current_database()::text from actonce.identity";
        let row = self.call_one(Call::Lookup, sql, &[]).await?;
        let (here, name): (Uuid, &str) = (row.get(0), row.get(1));
        main.call(Call::Write, "select from actonce.place($1, $2, $3)", &[&fleet.as_str(), &here, &name])
            .await?;
        main.check_place(fleet, here).await?;
        self.call(Call::Write, include_str!("sql/accept_fleet.sql"), &[&fleet.as_str()]).await?;
        Ok(())
    }

    async fn check_place(&self, fleet: &Fleet, expected: Uuid) -> Result<(), PlacementError> {
        match self.placements(Some(fleet)).await?.pop().filter(|placement| placement.database != expected) {
            Some(other) => Err(PlacementError::Elsewhere(other.fleet, other.database_name)),
            None => Ok(()),
        }
    }

    /// One fleet's, or with `None` those in other databases.
    async fn placements(&self, fleet: Option<&Fleet>) -> StoreResult<Vec<Placement>> {
        let sql = include_str!("sql/placements.sql");
        let rows = self.call(Call::Lookup, sql, &[&fleet.map(Fleet::as_str)]).await?;
        let placements = rows.iter().map(|row| Placement {
            fleet: Fleet::trusted(row.get(0)),
            database: row.get(1),
            database_name: row.get(2),
            is_mapped: row.get(3),
        });
        Ok(placements.collect())
    }
}
