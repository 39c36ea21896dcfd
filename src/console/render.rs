//! Turns what a page shows into HTML. Templates escape every value, and none marks one as safe.

use std::{sync::LazyLock, time::Duration};

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use minijinja::{Environment, value::Serde};
use serde_json::Value;

use crate::model::{Code, Refusal, Timestamp, reason};

macro_rules! templates {
    ($($name:literal)+) => {
        [$((concat!($name, ".html"), include_str!(concat!("templates/", $name, ".html"))),)+]
    };
}

const SOURCES: &[(&str, &str)] = &templates![
    "frame" "icons" "layout" "parts" "login" "problem" "overview" "commands" "command" "review" "devices" "device"
    "workers" "pauses" "catalog" "type" "automation" "runs" "run" "schedules" "schedule" "rollouts" "rollout"
];

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_loader(|name| Ok(SOURCES.iter().find(|it| it.0 == name).map(|it| it.1)));
    templates.add_filter("iso", |micros: i64| Timestamp(micros).to_string());
    templates.add_filter("span", |micros: i64| span(Timestamp(micros).since(Timestamp(0))));
    templates.add_filter("count", count);
    templates.add_filter("words", |name: &str| name.replace('_', " "));
    templates.add_filter("explain", |name: &str| reason::explain(name));
    templates
});

pub fn html(template: &str, shown: Value) -> Result<String, Refusal> {
    let rendered = TEMPLATES.get_template(&format!("{template}.html")).and_then(|it| it.render(Serde(shown)));
    rendered.map_err(|error| {
        tracing::error!(%error, "A page could not be rendered");
        Refusal::new(
            Code::Internal,
            "PAGE_FAILED",
            "This page could not be drawn. The server's log says why.",
        )
    })
}

pub fn page(template: &str, shown: Value) -> Response {
    html(template, shown).map(Html).map_err(Problem).into_response()
}

/// A refusal as plain text, for a script to show.
pub struct Problem(pub Refusal);

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (status(&self.0), self.0.message).into_response()
    }
}

pub fn status(refusal: &Refusal) -> StatusCode {
    match refusal.code {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// A length of time, to be read at a glance.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let units = [(172_800.0, 86_400.0, "d"), (7200.0, 3600.0, "h"), (120.0, 60.0, "min"), (0.9995, 1.0, "s")];
    let (_, size, unit) = units.into_iter().find(|(from, ..)| seconds >= *from).unwrap_or((0.0, 0.001, "ms"));
    format!("{} {unit}", figure(seconds / size))
}

/// With one decimal below ten, and otherwise whole.
pub fn figure(number: f64) -> String {
    if number < 10.0 { ((number * 10.0).round() / 10.0).to_string() } else { count(number.round() as u64) }
}

fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_parses_and_leaves_escaping_on() {
        for (name, source) in SOURCES {
            TEMPLATES.get_template(name).unwrap();
            assert!(!source.replace(' ', "").contains("|safe") && !source.contains("autoescape"), "{name}");
        }
    }

    #[test]
    fn numbers_read_at_a_glance() {
        let spans = [0, 1240, 86_000, 999_900, 90_000_000, 600_000_000].map(Duration::from_micros).map(span);
        assert_eq!(spans, ["0 ms", "1.2 ms", "86 ms", "1 s", "90 s", "10 min"]);
        assert_eq!([0, 999, 1_002_003].map(count), ["0", "999", "1,002,003"]);
    }
}
