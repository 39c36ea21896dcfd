//! One suite for every `Store`. Each test runs on the simulation's store in memory and on PostgreSQL,
//! so what the simulation shows holds for the real store too.

#![allow(clippy::unwrap_used)]

#[expect(dead_code, unused_imports, reason = "only the end-to-end tests use all of it")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
#[path = "../sim/memory/mod.rs"]
mod memory;
mod rig;

/// Declares each test for both stores.
macro_rules! contract {
    ($($name:ident,)+) => {$(
        mod $name {
            #[tokio::test]
            async fn in_memory() {
                super::$name(crate::rig::Rig::in_memory().await).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$name(crate::rig::Rig::on_postgres().await).await;
            }
        }
    )+};
}

mod documents;
mod epochs;
mod lookups;
mod neighbours;
mod races;
mod reads;
mod workers;
