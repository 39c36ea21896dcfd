//! The operator's pages, rendered on the server, and the browser module.
//!
//! A page is a function from a `Visit` to what its template shows. Asked for as an event stream, the
//! same page is sent again whenever it changes.

mod actions;
mod assets;
mod counts;
mod export;
mod live;
mod pages;
mod plots;
mod query;
mod render;
mod rows;
mod session;
mod steering;
mod store;

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    middleware::from_fn,
    routing::{MethodRouter, get, post},
};
use strum::VariantArray;

pub use store::{ConsoleStore, DeviceGroup, Revision, Window};

use self::{counts::Counter, pages::Page, session::Visit};
use crate::{auth::Tokens, automation::Automation, engine::Engine, model::Refusal};

pub struct Parts {
    pub engine: Engine,
    pub automation: Automation,
    pub tokens: Tokens,
    pub store: Arc<dyn ConsoleStore>,
    /// False when there is no login.
    pub asks_for_tokens: bool,
    /// Where a trace is shown, with `{trace_id}` in it.
    pub trace_url: Option<String>,
}

/// One database's pages. Clones share it.
#[derive(Clone)]
pub struct Console(Arc<(Parts, Counter)>);

impl Console {
    /// Starts saving this replica's tallies, for as long as the engine runs.
    pub fn start(parts: Parts) -> Self {
        parts.engine.spawn(store::save_tallies(parts.engine.clone(), parts.store.clone()));
        Self(Arc::new((parts, Counter::default())))
    }
}

impl Deref for Console {
    type Target = Parts;
    fn deref(&self) -> &Parts {
        &self.0.0
    }
}

type ConsoleOf = dyn Fn(&str) -> Result<Console, Refusal> + Send + Sync;

/// What is known before a visitor's fleet is.
#[derive(Clone)]
struct Entrance {
    console_of: Arc<ConsoleOf>,
    asks_for_tokens: bool,
}

/// `console_of` gives a fleet's console, or says why the fleet cannot be served.
pub fn router(
    console_of: impl Fn(&str) -> Result<Console, Refusal> + Send + Sync + 'static,
    asks_for_tokens: bool,
) -> Router {
    let router = routes().fold(Router::new(), |router, (path, route)| router.route(path, route));
    let entrance = Entrance { console_of: Arc::new(console_of), asks_for_tokens };
    router.route_layer(from_fn(session::guard)).with_state(entrance)
}

/// Every path that the console serves.
pub fn paths() -> Vec<&'static str> {
    routes().map(|(path, _)| path).collect()
}

fn routes() -> impl Iterator<Item = (&'static str, MethodRouter<Entrance>)> {
    let pages =
        Page::VARIANTS.iter().map(|page| (page.path(), get(|visit, headers| page.answer(visit, headers))));
    let others = [
        ("/commands.csv", get(export::commands)),
        ("/search", get(pages::search)),
        ("/login", get(session::login_page).post(session::login)),
        ("/logout", post(session::logout)),
        ("/remote-token", post(session::remote_token)),
        ("/rule", post(actions::rule)),
        ("/cancel", post(actions::cancel)),
        ("/pause", post(actions::pause)),
        ("/resume", post(actions::resume)),
        ("/steer-run", post(steering::run)),
        ("/steer-rollout", post(steering::rollout)),
        ("/steer-schedule", post(steering::schedule)),
    ];
    pages.chain(others).chain(assets::routes())
}
