//! The one read that a batch makes.

use std::cmp::Reverse;

use serde::Deserialize;

use super::{Postgres, call::Call, page, record};
use crate::{
    engine::{Head, News, Read, Snapshot, StoreResult},
    machine::{Backlog, Rank, Tracked, View},
    model::{CommandId, DeviceId, Fence, Fleet, IntentKey, Lane, Number, Position, Shelf, TypeName},
};

#[derive(Deserialize)]
struct StoredNews {
    complete: bool,
    barrier: bool,
    touched: Vec<DeviceId>,
}

type StoredBacklog = (Lane, TypeName, Shelf, usize, (i64, i64), i64);

pub fn names<'a, T: std::ops::Deref<Target = str> + 'a>(
    names: impl IntoIterator<Item = &'a T>,
) -> Vec<&'a str> {
    names.into_iter().map(|name| &**name).collect()
}

impl Postgres {
    pub(super) async fn read_snapshot(&self, fleet: &Fleet, read: Read<'_>) -> StoreResult<Snapshot> {
        let Read { after, own, with_pages, missing, cached, ids, intents } = read;
        let rows = (self.call(
            Call::Follow,
            "select * from actonce.read($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            &[
                &fleet.as_str(),
                &after.epoch.0,
                &after.position.0,
                &own,
                &with_pages,
                &names(missing),
                &names(cached),
                &names(ids),
                &names(intents),
                &(View::FRONT as i32),
                &(View::FRONT_BYTES as i32),
            ],
        ))
        .await?;

        let mut snapshot = Snapshot::default();
        for row in &rows {
            let key = row.get::<_, Option<&str>>("key").unwrap_or_default();
            let text = row.get::<_, Option<&str>>("params");
            let view = snapshot.views.get_mut(key);
            match (row.get("kind"), view) {
                ("id", _) => drop(snapshot.named.ids.insert(CommandId::trusted(key), record::claim(row)?)),
                ("intent", _) => {
                    drop(snapshot.named.intents.insert(IntentKey::trusted(key), record::claim(row)?))
                }
                ("device", _) => {
                    let view = View { device: text.map(record::device).transpose()?, ..View::default() };
                    snapshot.views.insert(DeviceId::trusted(key), view);
                }
                ("job", Some(view)) => {
                    let claim = record::claim(row)?;
                    view.commands
                        .insert(claim.command.id().clone(), Tracked::stored(claim.command, claim.job));
                }
                ("backlog", Some(view)) => {
                    view.backlog.push(backlog(record::parse(text.unwrap_or_default())?))
                }
                ("page", _) => {
                    snapshot.news.pages.push(page::read(row.get("number"), text.unwrap_or_default())?)
                }
                ("news", _) => {
                    let StoredNews { complete, barrier, touched } = record::parse(text.unwrap_or_default())?;
                    let due = row.get("create_time");
                    snapshot.news = News { skipped: !complete, barrier, touched, due, ..News::default() };
                }
                (kind, _) => {
                    let fence = after.fence.max(Fence(key.parse().unwrap_or_default()));
                    snapshot.head = Head { epoch: after.epoch, position: Position(row.get("number")), fence };
                    snapshot.now = row.get("create_time");
                    snapshot.news.rewound = kind == "rewound";
                }
            }
        }
        Ok(snapshot)
    }
}

fn backlog((lane, type_name, shelf, count, (negated_priority, first), newest): StoredBacklog) -> Backlog {
    let first = Rank(Reverse(-negated_priority as i32), Number(first));
    Backlog { lane, type_name, shelf, count, first, newest: Number(newest) }
}
