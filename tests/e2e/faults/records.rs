//! What the database holds at the end, read with plain SQL.

use std::collections::{BTreeMap, HashMap};

use actonce::model::{State, Timestamp};

use super::checker::{Line, Receipt};
use crate::harness::*;

const AUDIT: &str = "select position, command_id, step, from_state, to_state, effect, evidence, reason,
    (date_part('epoch', time) * 1e6)::bigint from actonce.audit_log";
const COMMANDS: &str =
    "select command_id, number, state, effect from actonce.records where joined_to is null";
const JOINED: &str = "select command_id, joined_to from actonce.commands where joined_to is not null";

pub struct Records {
    pub audit: Vec<Line>,
    pub stored: BTreeMap<String, Receipt>,
    pub arrivals: BTreeMap<String, i64>,
    pub times: HashMap<String, Times>,
}

/// When a command was created and dispatched, by its audit rows.
#[derive(Debug, Default)]
pub struct Times {
    pub created: Timestamp,
    pub dispatches: Vec<Timestamp>,
    steps: u32,
}

impl Records {
    pub fn read(postgres: &Cluster) -> Self {
        let (audit, times) = read_audit(postgres);
        let (mut stored, mut arrivals) = (Vec::new(), Vec::new());
        each_row(postgres, COMMANDS, |[id, number, state, effect]| {
            let (step, state, effect) = (times.get(id).map_or(0, |it| it.steps), word(state), word(effect));
            stored.push((id.to_owned(), Receipt { command: id.into(), step, state, effect }));
            arrivals.push((id.to_owned(), word(number)));
        });
        let mut stored = BTreeMap::from_iter(stored);
        each_row(postgres, JOINED, |[id, leader]| drop(stored.insert(id.into(), stored[leader].clone())));
        Self { audit, stored, arrivals: arrivals.into_iter().collect(), times }
    }
}

fn read_audit(postgres: &Cluster) -> (Vec<Line>, HashMap<String, Times>) {
    let mut rows: Vec<(i64, Timestamp, Line)> = Vec::new();
    each_row(postgres, AUDIT, |[position, id, step, from, to, effect, evidence, reason, time]| {
        let line = Line {
            command: id.into(),
            step: word(step),
            from: from.parse().ok(),
            to: word(to),
            effect: word(effect),
            evidence: word(evidence),
            reason: reason.into(),
        };
        rows.push((word(position), Timestamp(word(time)), line));
    });
    // The sort is stable, and the rows of one page come in their order.
    rows.sort_by_key(|row| row.0);
    let mut times: HashMap<String, Times> = HashMap::new();
    for together in rows.chunk_by(|one, next| one.2.command == next.2.command) {
        let times = times.entry(together[0].2.command.clone()).or_default();
        for (_, time, line) in together {
            times.steps = line.step;
            match line.from {
                None => times.created = *time,
                Some(from) if line.to == State::Dispatched && from != line.to => times.dispatches.push(*time),
                Some(_) => {}
            }
        }
    }
    (rows.into_iter().map(|row| row.2).collect(), times)
}

/// Through `psql`, which reads millions of rows far sooner than a debug build of the driver does.
fn each_row<const COLUMNS: usize>(postgres: &Cluster, query: &str, mut take: impl FnMut([&str; COLUMNS])) {
    let (statement, url) = (format!("copy ({query}) to stdout"), postgres.database().url());
    let output = program(postgres.program("psql"), &["-Xqc", &statement, &url]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for row in String::from_utf8(output.stdout).unwrap().lines() {
        let mut fields = row.split('\t');
        take(std::array::from_fn(|_| fields.next().unwrap()));
    }
}

fn word<T: std::str::FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} cannot be read."))
}
