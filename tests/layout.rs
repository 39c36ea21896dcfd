//! Modules use each other in one direction only.

#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Each module, and those that it may use along with all that they may use. An arrow can only point up
/// this list, so there is no cycle.
const ARROWS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("wire", &["model"]),
    ("auth", &["model"]),
    ("machine", &["model"]),
    ("engine", &["machine"]),
    ("automation", &["engine"]),
    ("console", &["engine", "automation", "auth", "wire"]),
    ("postgres", &["engine", "automation", "auth", "console"]),
    ("api", &["engine", "automation", "auth", "wire"]),
    ("server", &["api", "console", "postgres"]),
    ("client", &["wire"]),
    ("worker", &["client"]),
    ("adapters", &["worker"]),
    ("cli", &["server", "adapters", "client"]),
];

fn reachable(module: &str, among: &[(&'static str, &[&str])]) -> BTreeSet<&'static str> {
    let place = among.iter().position(|(name, _)| *name == module);
    let place = place.unwrap_or_else(|| panic!("{module} must be in ARROWS, above whatever uses it."));
    let (name, arrows) = among[place];
    arrows.iter().flat_map(|next| reachable(next, &among[..place])).chain([name]).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            path.extension().filter(|ending| *ending == "rs").map(|_| path.into()).into_iter().collect()
        }
    }
}

/// The first name of each path that follows `root`, as in `crate::a::b` or `crate::{a::{b, c}, d}`.
fn names_after(root: &str, source: &str) -> BTreeSet<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_name =
        |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = BTreeSet::new();
    for path in code.split(root).skip(1) {
        names.insert(first_name(path));
        let mut depth = 0;
        for (offset, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&path[offset + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn modules_use_only_what_their_arrows_lead_to() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in sources(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<_> =
            path.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        if matches!(parts[0], "lib" | "main") {
            continue;
        }
        let (allowed, source) = (reachable(parts[0], ARROWS), fs::read_to_string(&file).unwrap());
        let outside_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let mut used = names_after("crate::", &source);
        used.extend(names_after(&"super::".repeat(parts.len()), outside_tests));
        let forbidden = ARROWS.iter().filter(|(name, _)| used.contains(*name) && !allowed.contains(name));
        violations.extend(forbidden.map(|(name, _)| format!("{} uses {name}", path.display())));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn every_form_of_import_is_seen() {
    let source =
        "use crate::{\n  api::{a, b},\n  wire,\n};\n// crate::cli\nfn f() { crate::engine::run(c, d) }";
    let names: Vec<_> = names_after("crate::", source).into_iter().filter(|name| !name.is_empty()).collect();
    assert_eq!(names, ["api", "engine", "wire"]);
}
