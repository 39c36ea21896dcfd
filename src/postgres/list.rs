//! Lists commands. The filter picks which table to walk, so that a rare match is found without a long scan.

use std::ops::Range;

use super::{
    Postgres,
    call::{Call, Param},
    read::names,
    record,
    runs::RUN_COMMANDS,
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
        let (states, review) = (&listing.filter.states, listing.filter.needs_review);
        if review && !states.is_empty() && !states.iter().any(|state| state.is_done()) {
            return Ok(Vec::new());
        }
        let Some(numbers) = self.numbers(fleet, listing).await? else { return Ok(Vec::new()) };
        let mut query = Query::default();
        let sql = Conditions::of(&mut query, fleet, listing, numbers).statement(listing);
        let params: Vec<&dyn Param> = query.params.iter().map(|param| param.as_ref() as _).collect();
        let rows = self.call(Call::Scan, &sql, &params).await?;
        rows.iter().map(|row| Ok(record::claim(row)?.command)).collect()
    }

    /// The numbers that the listing's commands lie among. `None` if no command was created in its time.
    async fn numbers(&self, fleet: &Fleet, listing: &Listing) -> StoreResult<Option<Range<i64>>> {
        let before = listing.before.map_or(i64::MAX, |before| before.0);
        if listing.created_after.or(listing.created_before).is_none() {
            return Ok(Some(0..before));
        }
        let params: [&dyn Param; 3] = [&fleet.as_str(), &listing.created_after, &listing.created_before];
        let row =
            self.call_one(Call::Lookup, "select * from actonce.numbers_created($1, $2, $3)", &params).await?;
        Ok(row.get::<_, Option<i64>>(0).map(|lowest| lowest..before.min(row.get(1))))
    }
}

/// A listing's conditions, grouped by the tables that can test them.
struct Conditions {
    in_fleet: String,
    lowest: String,
    above: String,
    /// Of a command's own row, with an index that finds few.
    selective: Vec<String>,
    broad: Vec<String>,
    in_state: Vec<String>,
    /// Of its job or outcome, beside the state.
    of_status: Vec<String>,
}

impl Conditions {
    fn of<'a>(query: &mut Query<'a>, fleet: &'a Fleet, listing: &'a Listing, numbers: Range<i64>) -> Self {
        let filter = &listing.filter;
        let in_fleet = query.with("fleet = ?", fleet.as_str());
        // The index has a range of keys for each stretch of the log.
        let has_correlation = "correlation_id = ? and hashtext(correlation_id) = hashtext(?) and number >> 32 = any(array(\
            select generate_series(min(number) >> 32, max(number) >> 32) from actonce.commands \
            where joined_to is null and fleet = $1))";
        let selective = [
            query.one_of("command_id", names(&filter.command_ids)),
            query.one_of("device_id", names(&filter.device_ids)),
            query.one_of("intent_key", names(&filter.intent_key)),
            filter.correlation_id.as_deref().map(|id| query.with(has_correlation, id)),
            (!filter.labels.is_empty())
                .then(|| query.with("labels @> ?::jsonb", json::to_text(&filter.labels))),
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
            query.one_of("reason", names(&filter.reasons)),
            query.one_of("worker_id", names(&filter.worker_ids)),
            filter.needs_review.then(|| "needs_review".to_owned()),
        ];
        Self {
            in_fleet,
            lowest: query.with("?", numbers.start),
            above: query.with("?", numbers.end),
            selective: selective.into_iter().flatten().collect(),
            broad: broad.into_iter().flatten().collect(),
            in_state: query
                .one_of("state", filter.states.iter().map(Into::into).collect())
                .into_iter()
                .collect(),
            of_status: of_status.into_iter().flatten().collect(),
        }
    }

    fn statement(&self, listing: &Listing) -> String {
        let page = if !self.selective.is_empty() || (self.in_state.is_empty() && self.of_status.is_empty()) {
            let conditions = self.in_range(&[&self.selective, &self.broad, &self.in_state, &self.of_status]);
            format!(
                "select * from actonce.records where joined_to is null and {conditions} order by number desc limit {}",
                listing.limit
            )
        } else {
            self.walk_by_status(listing)
        };
        format!(
            "select null::bytea as claim, command_id, number, create_time, fingerprint, device_id, type, correlation_id, \
             intent_key, intent_round, labels::text, terms, status, positions, shelf, due, size is null or large as abridged, \
             case when not large then params end as params, case when not large then payload end as payload, \
             case when not large then result end as result \
             from ({page}) page left join lateral actonce.body(page.fleet, page.number) on true, \
             lateral (select coalesce(size, 0) + coalesce(octet_length(result), 0) > {BODY_BYTES} as large) whole \
             order by number desc"
        )
    }

    /// Walks the outcomes and the jobs, and looks each command up.
    fn walk_by_status(&self, Listing { filter, limit, .. }: &Listing) -> String {
        let (lowest, above) = (&self.lowest, &self.above);
        // A row of outcomes can reach this far past the range.
        let outcomes = format!(
            "{} and last_number >= {lowest} and last_number < least({above}, 1::bigint << 62) + {RUN_COMMANDS}",
            self.all(&[&self.of_status])
        );
        // A walk for each state, since an index has the order only for one.
        let done = filter.states.iter().filter(|state| state.is_done());
        let states = done.map(|state| format!(" and state = '{state}'"));
        let ended = states.chain(filter.states.is_empty().then(String::new)).map(|in_state| {
            format!(
                "select generate_series(last_number, first_number, -1) as number \
                 from (select * from actonce.outcomes where {outcomes}{in_state} order by last_number desc) runs"
            )
        });

        let may_be_live = filter.states.is_empty() || !filter.states.iter().copied().all(State::is_done);
        let live = (may_be_live && !filter.needs_review).then(|| {
            // Jobs have no index by number, and keeping only the first few makes their sort cheap.
            let most = if self.broad.is_empty() { limit.to_string() } else { "all".to_owned() };
            // An ended command may have a job as well, and is listed from its outcome.
            format!(
                "select number from actonce.jobs where {} \
                 and state in ('created', 'dispatched', 'accepted', 'executing', 'reconciling') \
                 order by number desc limit {most}",
                self.in_range(&[&self.in_state, &self.of_status])
            )
        });

        let record = format!(
            "from actonce.records where joined_to is null and number = found.number and {}",
            self.in_range(&[&self.broad])
        );
        // Across a join the planner would forget the limit, and sort all of a walk's rows.
        let page = |walk| {
            format!("(select number from ({walk} offset 0) found where (select true {record}) limit {limit})")
        };
        let pages: Vec<_> = ended.chain(live).map(page).collect();
        format!(
            "select r.* from (select number from ({}) pages order by number desc limit {limit}) found \
             cross join lateral (select * {record} offset 0) r",
            pages.join(" union all ")
        )
    }

    fn in_range(&self, groups: &[&[String]]) -> String {
        format!("{} and number >= {} and number < {}", self.all(groups), self.lowest, self.above)
    }

    fn all(&self, groups: &[&[String]]) -> String {
        let given = groups.iter().copied().flatten().map(String::as_str);
        [self.in_fleet.as_str()].into_iter().chain(given).collect::<Vec<_>>().join(" and ")
    }
}
