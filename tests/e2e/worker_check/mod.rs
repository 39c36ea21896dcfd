//! `actonce worker check` passes our own workers, and names the rule that a flawed one breaks.

mod flawed;

use futures_util::future::join_all;
use serde_json::{Value, json};

use self::flawed::Flaw;
use crate::harness::*;

const ACTONCE: &str = env!("CARGO_BIN_EXE_actonce");
const ACTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/check-action.sh");

/// The rules of which `--json` has this finding.
pub fn rules(output: &Output, finding: &str) -> Vec<String> {
    let all = output.json()["rules"].as_array().unwrap().clone();
    let found = all.iter().filter(|rule| rule["finding"] == finding);
    found.map(|rule| rule["rule"].as_str().unwrap().to_owned()).collect()
}

/// Checks the exec worker, after some lines of shell that run at each start.
async fn check_exec(options: &[&str], prelude: &str, action: &str) -> Output {
    let script = format!("{prelude}\nexec \"$0\" worker exec -- \"$1\"");
    let mut command = actonce(&["worker", "check"]);
    command.args(options).args(["--", "/bin/sh", "-c", &script, ACTONCE, action]);
    run(command).await
}

async fn check_sdk(flaw: Option<Flaw>, options: &[&str]) -> Output {
    let folder = scratch();
    let mut command = actonce(&["worker", "check", "--json", "--actions", "actions"]);
    command.args(options).current_dir(&folder);
    let mut check = Process::spawn(command);
    let url = check.wait_for_line("Waiting for a worker on ").await;
    let _worker = flawed::start(&url, folder.path(), flaw);
    check.exit().await
}

#[tokio::test]
async fn the_exec_worker_keeps_every_rule() {
    let output = check_exec(&["--json"], "", ACTION).await.exits(0);
    assert_eq!((rules(&output, "kept").len(), rules(&output, "skipped")), (26, vec![]), "{output:#?}");
    assert_eq!((&output.json()["passed"], &output.json()["error"]), (&json!(true), &Value::Null));
}

#[tokio::test]
async fn an_sdk_worker_started_by_hand_keeps_every_rule_that_needs_no_kill() {
    let output = check_sdk(None, &[]).await.exits(0);
    assert_eq!(rules(&output, "skipped"), ["restart", "crash", "repeatable", "wipe", "drain"]);
}

#[tokio::test]
async fn a_flawed_worker_fails_by_the_rule_that_it_breaks() {
    // Each row checks a second rule too, which that flaw does not break.
    let rows = [
        (Flaw::RunsCopies, "duplicate", "deadline", "It ran one command 2 times."),
        (Flaw::RunsCopies, "duplicate-running", "stale-fence", "It ran one command 3 times."),
        (Flaw::IgnoresFingerprints, "fingerprint", "duplicate", "The right answer is REJECTED."),
        (Flaw::KeepsNoBars, "bar", "retry", "It ran an attempt that it had called not sent."),
        (Flaw::KeepsNoBars, "cancel", "duplicate", "cancelled before it arrived"),
        (Flaw::KeepsNoBars, "query-running", "deadline", "with NOT_SENT"),
        (Flaw::IgnoresLanes, "stale-fence", "duplicate", "a lower fence"),
        (Flaw::IgnoresLanes, "lanes", "bar", "in the same lane"),
        (Flaw::IgnoresDeadlines, "deadline", "bar", "deadline had long passed"),
        (Flaw::ChecksDeadlinesOnArrival, "late-start", "deadline", "while it waited"),
        (Flaw::TrustsWallClock, "clock", "deadline", "wall clock"),
        (Flaw::VouchesForAll, "other-journal", "bar", "The right answer is UNKNOWN."),
        (Flaw::VouchesForAll, "forgotten", "query", "past keep_until"),
        (Flaw::NeverReplays, "replay", "duplicate", "never acknowledged"),
        (Flaw::RenamesJournal, "reconnect", "duplicate", "another journal ID"),
        (Flaw::IgnoresRewinds, "rewound", "duplicate", "kept its journal ID"),
    ];
    let checks = rows.map(async |(flaw, broken, kept, detail)| {
        let output = check_sdk(Some(flaw), &["--only", broken, "--only", kept]).await.exits(1).says(detail);
        assert_eq!(output.json()["broken"], json!([broken]), "{output:#?}");
        assert!(rules(&output, "kept").contains(&kept.to_owned()), "{output:#?}");
    });
    join_all(checks).await;
}

#[tokio::test]
async fn a_journal_that_does_not_outlive_its_process_is_found_out() {
    let forgets = r#"rm -f "$ACTONCE_JOURNAL""#;
    let output = check_exec(&["--only", "duplicate,restart"], forgets, ACTION).await;
    output.exits(1).says("another journal ID").says("3 kept, 1 broken (restart), 0 skipped.");

    let resumes = r#"if [ -e "$ACTONCE_JOURNAL" ]; then
        last=$(tail -n 1 "$ACTONCE_CHECK_ACTIONS"); echo "$last" >>"$ACTONCE_CHECK_ACTIONS"; fi"#;
    let output = check_exec(&["--only", "crash"], resumes, ACTION).await;
    output.exits(1).says("It ran one command 2 times.").says("1 broken (crash)");
}

#[tokio::test]
async fn a_check_that_cannot_be_made_neither_passes_nor_blames_a_rule() {
    check_exec(&[], "exit 7", ACTION).await.exits(3).says("before it connected");
    check_exec(&["--timeout", "5s"], "", "true").await.exits(3).says("$ACTONCE_CHECK_ACTIONS");
    run(actonce(&["worker", "check", "--", "./missing"])).await.exits(3).says("Cannot start");
    run(actonce(&["worker", "check"])).await.exits(2).says("--actions");
}
