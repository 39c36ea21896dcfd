//! The files in `deploy/` name only metrics and variables that exist, and each alert has its runbook entry.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{pb::ReportStatus, *};

const ALERTS: &str = include_str!("../../deploy/prometheus/alerts.yml");
const KEYWORDS: [&str; 4] = ["and", "or", "unless", "offset"];

/// The values of each label of each metric.
type Exported = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// A query, and the text that names labels of its result as `{{fleet}}` or `{{ $labels.fleet }}`.
struct Query<'a> {
    expr: &'a str,
    caption: &'a str,
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

/// Each alert's name, and the rest of its rule.
fn alerts() -> impl Iterator<Item = (&'static str, &'static str)> {
    ALERTS.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap())
}

/// The label, the operator and the value of each part of `{a="b", c!~"d|e"}`.
fn matchers(braces: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let parts: Vec<_> = braces.split('"').collect();
    (0..parts.len() / 2).map(move |index| {
        let before = parts[2 * index].trim_start_matches(['{', ',', ' ']);
        let (label, operator) = before.split_at(before.find(['=', '!']).unwrap());
        (label, operator, parts[2 * index + 1])
    })
}

/// A scrape, with what Prometheus adds to it.
fn exported(scrape: &str) -> Exported {
    let mut metrics = Exported::new();
    for sample in scrape.lines().filter(|line| line.starts_with("actonce_")).chain(["up{} 1"]) {
        let (name, labels) = sample.split_once('{').unwrap();
        let known = metrics.entry(name.into()).or_default();
        for (label, _, value) in matchers(labels).chain(matchers(r#"job="actonce", instance="a""#)) {
            known.entry(label.into()).or_default().insert(value.into());
        }
    }
    metrics
}

/// The metrics that a query selects with their matchers, and the labels that it groups or joins by.
fn names_in(expr: &str) -> (Vec<(&str, &str)>, Vec<&str>) {
    let (mut selectors, mut grouping, mut rest) = (Vec::new(), Vec::new(), expr);
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_$".contains(letter);
    while let Some(start) = rest.find(is_word) {
        let word = rest[start..].split(|letter| !is_word(letter)).next().unwrap();
        rest = rest[start + word.len()..].trim_start();
        if ["by", "on"].contains(&word) {
            let labels;
            (labels, rest) = rest[1..].split_once(')').unwrap();
            grouping.extend(labels.split(',').map(str::trim));
        } else if rest.starts_with('{') {
            let braces;
            (braces, rest) = rest.split_once('}').unwrap();
            selectors.push((word, braces));
        } else if word.starts_with(char::is_alphabetic)
            && !KEYWORDS.contains(&word)
            && !rest.starts_with('(')
            && !rest.starts_with("by ")
        {
            selectors.push((word, ""));
        }
    }
    (selectors, grouping)
}

/// What the query names that the server does not export.
fn faults(query: &Query, exported: &Exported) -> Vec<String> {
    let (selectors, grouping) = names_in(query.expr);
    assert!(!selectors.is_empty(), "{} selects nothing.", query.expr);
    let captioned: Vec<_> = (query.caption.split("{{").skip(1))
        .map(|field| field.split_once("}}").unwrap().0.trim().trim_start_matches("$labels."))
        .filter(|field| !field.starts_with("$value"))
        .collect();
    let mut faults = Vec::new();
    for (metric, braces) in selectors {
        let Some(labels) = exported.get(metric) else {
            faults.push(format!("no metric {metric}"));
            continue;
        };
        let lacking = grouping.iter().chain(&captioned).filter(|label| !labels.contains_key(**label));
        faults.extend(lacking.map(|label| format!("no label {label} on {metric}")));
        for (label, operator, values) in matchers(braces) {
            for value in values.split(|letter| letter == '|' && operator.ends_with('~')) {
                if !labels.get(label).is_some_and(|known| known.contains(value) || value.starts_with('$')) {
                    faults.push(format!("no {label}={value} on {metric}"));
                }
            }
        }
    }
    if query.expr.contains(" by (") {
        let dropped = captioned.iter().filter(|label| !grouping.contains(label));
        faults.extend(dropped.map(|label| format!("no label {label} after grouping")));
    }
    faults
}

/// Makes each metric count, with each label value that a query may name.
async fn scrape_of_an_eventful_fleet() -> String {
    let (_database, server) = start(CATALOG).await;
    let mut worker = ScriptedWorker::attach(&server, "w1", &["door-1"]).await;
    let mut stream = server.stream_after(&server.cursor().await, false).await.unwrap();
    for (id, reports) in [
        ("contradicted", &[ReportStatus::Succeeded, ReportStatus::Failed][..]),
        ("rejected", &[ReportStatus::Rejected]),
        ("failed", &[ReportStatus::Failed]),
        ("late", &[ReportStatus::Unknown, ReportStatus::Succeeded]),
    ] {
        server.submit(spec(id, "door-1", "card.charge")).await.unwrap();
        let (attempt, _) = worker.delivery().await;
        for status in reports {
            let error_code = if *status == ReportStatus::Failed { "E42" } else { "" }.into();
            let said = pb::Report { error_code, ..report(&attempt, *status) };
            worker.tell([pb::worker_event::Event::Report(said)]).await;
        }
    }
    server.submit(spec("retried", "door-1", "meter.read")).await.unwrap();
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, ReportStatus::NotSent).await;
    worker.delivery().await;
    let never_sent = pb::Attempt { command_id: "never-sent".into(), ..attempt };
    worker.report(&never_sent, ReportStatus::Succeeded).await;
    for _copy in 0..2 {
        server.outcome_of(with_ttl(spec("expired", "lamp-1", "door.unlock"), 50)).await;
    }
    stream.events(1).await;
    server.scrape().await
}

#[tokio::test]
async fn queries_name_only_exported_metrics_labels_and_values_and_the_dashboard_shows_each_metric() {
    let exported = exported(&scrape_of_an_eventful_fleet().await);
    let dashboard: Value = serde_json::from_str(include_str!("../../deploy/grafana/actonce.json")).unwrap();
    let panels: Vec<_> = (dashboard["panels"].as_array().unwrap().iter())
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| Query {
            expr: target["expr"].as_str().unwrap(),
            caption: target["legendFormat"].as_str().unwrap_or_default(),
        })
        .collect();
    let rules = alerts().map(|(_, rule)| Query {
        expr: between(rule, "expr:", "labels:").split("for:").next().unwrap(),
        caption: between(rule, "summary:", "\n"),
    });
    let fleets = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let chooser = format!("max by ({}) ({})", between(fleets, ", ", ")"), between(fleets, "(", ","));
    let notes = include_str!("../../deploy/helm/actonce/templates/NOTES.txt");
    let scaling = notes.lines().find(|line| line.contains("actonce_")).unwrap();
    let others: Vec<_> = rules.chain([&*chooser, scaling].map(|expr| Query { expr, caption: "" })).collect();
    for query in panels.iter().chain(&others) {
        assert_eq!(faults(query, &exported), [""; 0], "in {}", query.expr);
    }

    let shown: Vec<_> =
        panels.iter().flat_map(|panel| names_in(panel.expr).0).map(|(name, _)| name).collect();
    for metric in exported.keys().filter(|name| !name.ends_with("_sum") && !name.ends_with("_count")) {
        assert!(shown.contains(&metric.as_str()), "No panel shows {metric}.");
    }
}

#[test]
fn a_query_that_strays_from_the_metrics_is_caught() {
    let exported = exported(r#"actonce_backlog{fleet="a",state="created"} 1"#);
    for (expr, caption, fault) in [
        ("max(actonse_backlog) > 0", "", "no metric actonse_backlog"),
        ("max by (type) (actonce_backlog)", "", "no label type on actonce_backlog"),
        (r#"actonce_backlog{fleet="$fleet", state=~"created|new"}"#, "", "no state=new on actonce_backlog"),
        (r#"actonce_backlog{kind!="$kind"}"#, "", "no kind=$kind on actonce_backlog"),
        ("max by (state) (actonce_backlog)", "{{ $labels.fleet }}", "no label fleet after grouping"),
    ] {
        assert_eq!(faults(&Query { expr, caption }, &exported), [fault]);
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_case_in_which_it_fires() {
    let headings = include_str!("../../docs/runbook.md").lines().filter_map(|line| line.strip_prefix("## "));
    let entries: Vec<_> = headings.filter(|heading| heading.starts_with("Actonce")).collect();
    assert_eq!(entries, alerts().map(|(name, _)| name).collect::<Vec<_>>());
    for (name, rule) in alerts() {
        let link = format!("runbook: docs/runbook.md#{}\n", name.to_lowercase());
        assert!(rule.contains(&link), "{name}");
        // promtool compares the annotations of an alert that is expected to fire.
        assert!(include_str!("../../deploy/prometheus/alerts.test.yml").contains(&link), "{name}");
    }
}

#[tokio::test]
async fn every_variable_that_the_files_set_is_one_that_the_binary_reads() {
    let mut help = String::new();
    for subcommand in [&["serve"][..], &["worker", "mqtt"], &["worker", "http"]] {
        help += &run(actonce(&[subcommand, &["--help"]].concat())).await.exits(0).stdout;
    }
    let read: Vec<_> = help.split(|letter: char| letter != '_' && !letter.is_ascii_uppercase()).collect();
    let mut search = program("grep", &["-rhoE", "ACTONCE_[A-Z_]+", "deploy"]);
    search.current_dir(env!("CARGO_MANIFEST_DIR"));
    for variable in run(search).await.exits(0).stdout.lines() {
        assert!(read.contains(&variable), "Nothing reads {variable}.");
    }
}
