//! The journal on a model of NOR flash.

#![allow(clippy::unwrap_used)]

mod answers;
mod flash;
mod ledger;
mod power;

use actonce_ring::{Attempt, Delivery};

fn delivery(command_id: &str, fence: u64, journal: u64) -> Delivery<'_> {
    let attempt = Attempt { command_id, fence, journal: Some(journal) };
    Delivery { attempt, lane: "main", fingerprint: 7, repeatable: false }
}
