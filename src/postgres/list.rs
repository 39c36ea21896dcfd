//! Lists commands. The filter picks which table to walk, so that a rare match is found without a long scan.

use super::{
    Postgres,
    call::{Call, Param},
    read::names,
    record,
};
use crate::{
    engine::{Listing, StoreResult},
    model::{Command, Fleet, Patterns, State, json},
};

/// A listed command whose params, payload and result are larger than this comes without them.
const BODY_BYTES: usize = 2048;

/// Conditions with their parameters. Every value goes in as a parameter, never as SQL.
#[derive(Default)]
struct Query<'a> {
    params: Vec<Box<dyn Param + Send + 'a>>,
}

impl<'a> Query<'a> {
    /// `condition`, with each `?` standing for `value`.
    fn with(&mut self, condition: &str, value: impl Param + Send + 'a) -> String {
        self.params.push(Box::new(value));
        condition.replace('?', &format!("${}", self.params.len()))
    }

    /// One value is an equality, so that an index can give the order too.
    fn one_of(&mut self, column: &str, values: Vec<&'a str>) -> Option<String> {
        match values[..] {
            [] => None,
            [only] => Some(self.with(&format!("{column} = ?"), only)),
            _ => Some(self.with(&format!("{column} = any(?)"), values)),
        }
    }

    fn matching(&mut self, column: &str, patterns: &'a Patterns) -> Option<String> {
        let prefixes: Vec<_> = patterns.prefixes().collect();
        let prefixed = (!prefixes.is_empty()).then(|| self.with(&format!("{column} ^@ any(?)"), prefixes));
        let either: Vec<_> =
            self.one_of(column, patterns.exact().collect()).into_iter().chain(prefixed).collect();
        (!either.is_empty()).then(|| format!("({})", either.join(" or ")))
    }
}

impl Postgres {
    pub(super) async fn list(&self, fleet: &Fleet, listing: &Listing) -> StoreResult<Vec<Command>> {
        let mut query = Query::default();
        let sql = build(&mut query, fleet, listing);
        let params: Vec<&dyn Param> = query.params.iter().map(|param| param.as_ref() as _).collect();
        let rows = self.call(Call::Scan, &sql, &params).await?;
        rows.iter().map(|row| Ok(record::claim(row)?.command)).collect()
    }
}

fn build<'a>(query: &mut Query<'a>, fleet: &'a Fleet, listing: &'a Listing) -> String {
    let filter = &listing.filter;
    let in_fleet = query.with("fleet = ?", fleet.as_str());
    let in_range = query.with("number < ?", listing.before.map_or(i64::MAX, |before| before.0));
    let selective = [
        query.one_of("command_id", names(&filter.command_ids)),
        query.one_of("device_id", names(&filter.device_ids)),
        query.one_of("intent_key", names(&filter.intent_key)),
        (filter.correlation_id.as_deref())
            .map(|id| query.with("hashtext(correlation_id) = hashtext(?) and correlation_id = ?", id)),
        (!filter.labels.is_empty()).then(|| query.with("labels @> ?::jsonb", json::to_text(&filter.labels))),
    ];
    let bounds = filter.reach.bounds();
    let has_labels = format!(
        "device_id in (select d.device_id from actonce.devices d where d.{in_fleet} and d.labels @> ?::jsonb)"
    );
    let broad = [
        bounds.and_then(|bounds| query.matching("device_id", &bounds.devices)),
        bounds.and_then(|bounds| query.matching("type", &bounds.types)),
        bounds
            .filter(|it| !it.labels.is_empty())
            .map(|it| query.with(&has_labels, json::to_text(&it.labels))),
        query.one_of("type", names(&filter.types)),
        listing.created_after.map(|time| query.with("create_time >= ?", time)),
        listing.created_before.map(|time| query.with("create_time < ?", time)),
    ];
    let of_status = [
        query.one_of("state", filter.states.iter().map(|state| state.into()).collect()),
        query.one_of("reason", names(&filter.reasons)),
        query.one_of("worker_id", names(&filter.worker_ids)),
    ];
    let review = filter.needs_review.then(|| "needs_review".to_owned());
    let all = |conditions: &[&[Option<String>]]| {
        let given = conditions.iter().copied().flatten().flatten().map(String::as_str);
        [in_fleet.as_str(), &in_range].into_iter().chain(given).collect::<Vec<_>>().join(" and ")
    };

    let walks_commands =
        selective.iter().any(Option::is_some) || (of_status.iter().all(Option::is_none) && review.is_none());
    let source = if walks_commands {
        format!(
            "select * from actonce.records where joined_to is null and {} order by number desc",
            all(&[&selective, &broad, &of_status, &[review]])
        )
    } else {
        let may_be = |wanted: fn(State) -> bool| {
            filter.states.is_empty() || filter.states.iter().any(|it| wanted(*it))
        };
        let unsuccessful =
            (!may_be(|state| state == State::Succeeded)).then(|| "state <> 'succeeded'".to_owned());
        let ended = format!(
            "select number from actonce.outcomes where {}",
            all(&[&of_status, &[review, unsuccessful]])
        );
        // An ended command may have a job as well, and is listed from its outcome.
        let is_live =
            Some("state in ('created', 'dispatched', 'accepted', 'executing', 'reconciling')".to_owned());
        let live = format!("select number from actonce.jobs where {}", all(&[&of_status, &[is_live]]));
        let tables = match (may_be(State::is_done), may_be(|state| !state.is_done()) && !filter.needs_review)
        {
            (_, false) => ended,
            (false, true) => live,
            (true, true) => format!("({ended} order by number desc) union all ({live} order by number desc)"),
        };
        format!(
            "select r.* from ({tables} order by number desc) found cross join lateral \
             (select * from actonce.records where joined_to is null and number = found.number and {} offset 0) r order by found.number desc",
            all(&[&broad])
        )
    };
    let size = "coalesce(octet_length(params), 0) + coalesce(octet_length(payload), 0) + coalesce(octet_length(result), 0)";
    format!(
        "select null::bytea as claim, command_id, number, create_time, fingerprint, device_id, type, correlation_id, \
         intent_key, intent_round, labels::text, terms, status, positions, shelf, due, pruned or large as abridged, \
         case when not large then params end as params, case when not large then payload end as payload, \
         case when not large then result end as result \
         from ({source} limit {}) page, lateral (select {size} > {BODY_BYTES} as large) body order by number desc",
        listing.limit
    )
}
