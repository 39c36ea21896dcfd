//! The docs name tests that exist, and their SQL runs.

use crate::harness::*;

#[tokio::test]
async fn every_rule_names_tests_that_exist() {
    let mut search = program("grep", &["-rhE", "-A1", r"#\[(tokio::)?test", "src", "tests"]);
    search.current_dir(env!("CARGO_MANIFEST_DIR"));
    let tests = run(search).await.exits(0).stdout;
    let (_, rules) = include_str!("../../docs/guarantees.md").split_once("## Rules").unwrap();
    let named = rules
        .lines()
        .filter(|line| line.starts_with("| **"))
        .flat_map(|rule| rule.rsplit('|').nth(1).unwrap().split(','));
    let missing: Vec<_> =
        named.filter(|name| !tests.contains(&format!("fn {}(", name.trim_matches([' ', '`'])))).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}

#[tokio::test]
async fn the_documented_queries_find_what_they_ask_for() {
    let (database, server) = start(CATALOG).await;
    let _worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    for id in ["order-8841", "ruled"] {
        server.outcome_of(doing(id, "door-1", "door.unlock", "be unsure")).await;
    }
    server.cli(&["resolve", "ruled", "--acted", "--note", "Seen"]).await.exits(0);
    let (_, rest) = include_str!("../../docs/observability.md").split_once("```sql").unwrap();
    for query in rest.split_once(";\n```").unwrap().0.split(';') {
        assert!(!database.rows(query).await.is_empty(), "{query}");
    }
}
