//! The pages, who may see each, and what all of them show.

mod automation;
mod command;
mod commands;
mod devices;
mod fleet;
mod overview;
mod remote;
mod search;

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    http::HeaderMap,
    response::{Html, IntoResponse, Redirect, Response},
};
use serde_json::{Value, json};

pub use search::search;

use super::{Visit, counts::Counts, live, render};
use crate::{auth::Permission, model::Refusal};

/// What a template is given.
type Shown = Result<Value, Refusal>;

/// The rows on a page of a list.
const ROWS: usize = 50;

/// Each is named like its template.
#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Page {
    Overview,
    Commands,
    Command,
    Review,
    Devices,
    Device,
    Workers,
    Pauses,
    Catalog,
    Type,
    Runs,
    Run,
    Schedules,
    Schedule,
    Rollouts,
    Rollout,
}

impl Page {
    /// IDs go in the query, since a browser would rewrite a path with one like `..` in it.
    pub fn path(self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Commands => "/commands",
            Self::Command => "/command",
            Self::Review => "/review",
            Self::Devices => "/devices",
            Self::Device => "/device",
            Self::Workers => "/workers",
            Self::Pauses => "/pauses",
            Self::Catalog => "/catalog",
            Self::Type => "/type",
            Self::Runs => "/runs",
            Self::Run => "/run",
            Self::Schedules => "/schedules",
            Self::Schedule => "/schedule",
            Self::Rollouts => "/rollouts",
            Self::Rollout => "/rollout",
        }
    }

    fn admit(self, visit: &Visit) -> Result<(), Refusal> {
        match self {
            Self::Commands
            | Self::Command
            | Self::Review
            | Self::Devices
            | Self::Device
            | Self::Run
            | Self::Rollout => Ok(()),
            Self::Runs | Self::Rollouts => visit.who.may_in_whole_fleet(Permission::Read),
            Self::Pauses | Self::Catalog | Self::Type => visit.who.may(Permission::Inspect),
            Self::Overview | Self::Workers | Self::Schedules | Self::Schedule => {
                visit.who.may_in_whole_fleet(Permission::Inspect)
            }
        }
    }

    pub async fn answer(self, visit: Visit, headers: HeaderMap) -> Response {
        if live::is_asked_for(&headers) {
            return live::stream(self, visit);
        }
        if self == Self::Overview && self.admit(&visit).is_err() {
            return Redirect::to(Self::Devices.path()).into_response();
        }
        match self.draw(&visit).await {
            Ok(html) => Html(html).into_response(),
            Err(refusal) => problem(&visit, &refusal),
        }
    }

    pub async fn draw(self, visit: &Visit) -> Result<String, Refusal> {
        self.admit(visit)?;
        let counts = visit.fleet_counts().await;
        let counts = counts.as_deref();
        let mut shown = match self {
            Self::Overview => overview::show(visit, counts).await,
            Self::Commands => commands::list(visit).await,
            Self::Command => command::show(visit).await,
            Self::Review => commands::review(visit, counts).await,
            Self::Devices => devices::list(visit, counts).await,
            Self::Device => devices::show(visit).await,
            Self::Workers => fleet::workers(visit, counts).await,
            Self::Pauses => Ok(json!({})),
            Self::Catalog => fleet::catalog(visit).await,
            Self::Type => fleet::command_type(visit).await,
            Self::Runs => automation::runs(visit).await,
            Self::Run => automation::run(visit).await,
            Self::Schedules => automation::schedules(visit).await,
            Self::Schedule => automation::schedule(visit).await,
            Self::Rollouts => automation::rollouts(visit).await,
            Self::Rollout => automation::rollout(visit).await,
        }?;
        if Self::Pauses.admit(visit).is_ok() {
            shown["pauses"] = visit.within.pauses().await?.iter().map(fleet::pause).collect();
        }
        shown["to_review"] = json!(counts.map(|counts| counts.census.needs_review));
        shown["path"] = json!(self.path());
        render::html(self.into(), framed(visit, shown))
    }
}

impl Visit {
    /// Counts cannot be cut down to a token's limits, so a limited one gets none.
    async fn fleet_counts(&self) -> Option<Arc<Counts>> {
        self.who.may_in_whole_fleet(Permission::Inspect).ok()?;
        self.console.counts_so_far(&self.who.fleet).await
    }

    /// The queries of the first page of a list, and of the one that follows `next`.
    fn paging(&self, next: &str) -> Value {
        json!({
            "first": self.query.with("after", ""),
            "is_first": self.query.text("after").is_empty(),
            "next": (!next.is_empty()).then(|| self.query.with("after", next)),
        })
    }
}

fn problem(visit: &Visit, refusal: &Refusal) -> Response {
    let status = render::status(refusal);
    let shown = json!({ "heading": status.canonical_reason(), "message": refusal.message });
    (status, render::page("problem", framed(visit, shown))).into_response()
}

/// Adds what the layout needs.
fn framed(visit: &Visit, mut shown: Value) -> Value {
    let who = &visit.who;
    let open = <Page as strum::VariantArray>::VARIANTS.iter().filter(|page| page.admit(visit).is_ok());
    shown["open_paths"] = open.map(|page| page.path()).collect();
    shown["now"] = json!(visit.console.engine.now());
    shown["query"] = json!(BTreeMap::from_iter(visit.query.pairs().iter().rev().cloned()));
    shown["who"] = json!({
        "name": who.actor,
        "role": who.role,
        "fleet": who.fleet,
        "is_limited": who.reach.is_limited(),
        "has_login": visit.console.asks_for_tokens,
        "may_send": who.may(Permission::Send).is_ok(),
        "may_operate": who.may(Permission::Operate).is_ok(),
    });
    shown
}
