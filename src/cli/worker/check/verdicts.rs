//! Prints what became of each rule, and turns the whole into an exit code.

use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{
    rules::Rule,
    trial::{Step, Stop},
};
use crate::cli::{json, output};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Finding {
    Kept,
    Broken,
    Skipped,
}

#[derive(Serialize)]
struct Verdict {
    rule: &'static str,
    duty: &'static str,
    finding: Finding,
    detail: Option<String>,
}

pub struct Verdicts {
    all: Vec<Verdict>,
    as_json: bool,
}

impl Verdicts {
    pub fn new(as_json: bool) -> Self {
        Self { all: Vec::new(), as_json }
    }

    pub fn add(&mut self, rule: &Rule, ended: Step) {
        let (finding, word, detail) = match ended {
            Ok(()) => (Finding::Kept, "ok", None),
            Err(Stop::Broken(how)) => (Finding::Broken, "BROKEN", Some(how)),
            Err(Stop::Skipped(why)) => (Finding::Skipped, "skipped", Some(why.into())),
            Err(Stop::Failed(error)) => (Finding::Skipped, "skipped", Some(error.to_string())),
        };
        if !self.as_json {
            let below = detail.as_ref().map(|detail| format!("\n{:27}{}", "", output::inert(detail)));
            // The summary meets the same failure, and deals with it.
            let _ =
                output::say(format!("{word:8} {:17} {}{}", rule.name, rule.duty, below.unwrap_or_default()));
        }
        self.all.push(Verdict { rule: rule.name, duty: rule.duty, finding, detail });
    }

    fn rules(&self, finding: Finding) -> Vec<&'static str> {
        self.all.iter().filter(|verdict| verdict.finding == finding).map(|verdict| verdict.rule).collect()
    }

    /// `error` is why the check could not be finished.
    pub fn conclude(self, error: Option<anyhow::Error>) -> ExitCode {
        let [kept, broken, skipped] =
            [Finding::Kept, Finding::Broken, Finding::Skipped].map(|it| self.rules(it));
        let code = match (&broken[..], &error) {
            ([], None) => 0,
            ([], Some(_)) => 3,
            (_, _) => 1,
        };
        error.iter().for_each(output::complain);
        let printed = if self.as_json {
            let error = error.map(|error| format!("{error:#}"));
            json::say(&json!({ "passed": code == 0, "broken": broken, "rules": self.all, "error": error }))
        } else if self.all.is_empty() {
            Ok(())
        } else {
            let names = if broken.is_empty() { String::new() } else { format!(" ({})", broken.join(", ")) };
            let (kept, broken, skipped) = (kept.len(), broken.len(), skipped.len());
            output::say(format_args!("\n{kept} kept, {broken} broken{names}, {skipped} skipped."))
        };
        output::keeping(code.into(), printed)
    }
}
