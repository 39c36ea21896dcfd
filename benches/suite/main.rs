//! Times each feature through each interface, on the real binary and a Postgres of its own.
//!
//! `cargo bench` runs the usual groups and prints one table. `cargo bench -- NAME...` runs those named.

#![allow(clippy::unwrap_used, reason = "a benchmark that goes wrong should stop there")]

mod automation;
mod backlog;
mod growth;
#[expect(dead_code, unused_imports, reason = "only the end-to-end tests use all of it")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod headline;
mod load;
mod shapes;
mod stack;
mod stored;
mod workers;

use std::fmt::Display;

use futures_util::{FutureExt, future::LocalBoxFuture};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One line of the table.
fn row(work: impl Display, result: impl Display) {
    println!("| {work} | {result} |");
}

#[tokio::main(worker_threads = 1)]
async fn main() {
    #[expect(deprecated, reason = "the binary uses the same provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    // The name, whether it runs without being named, and the work.
    let groups: [(&str, bool, LocalBoxFuture<()>); 11] = [
        ("headline", true, headline::closed_loops().boxed_local()),
        ("open-loop", true, headline::open_loop().boxed_local()),
        ("shapes", true, shapes::shapes().boxed_local()),
        ("interfaces", true, shapes::interfaces().boxed_local()),
        ("replicas", true, shapes::replicas().boxed_local()),
        ("backlog", true, backlog::all().boxed_local()),
        ("stored", true, stored::all().boxed_local()),
        ("workers", true, workers::all().boxed_local()),
        ("automation", true, automation::all().boxed_local()),
        ("growth", false, growth::ten_million().boxed_local()),
        ("soak", false, growth::soak().boxed_local()),
    ];
    let names: Vec<_> = groups.iter().map(|group| group.0).collect();
    if let Some(unknown) = named.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no group {unknown:?}. Name some of: {}.", names.join(", "));
        std::process::exit(2);
    }
    println!("| Work | Result |\n|---|---|");
    for (name, is_usual, work) in groups {
        if named.iter().any(|named| named == name) || (named.is_empty() && is_usual) {
            row(format_args!("**{name}**"), "");
            work.await;
        }
    }
}
