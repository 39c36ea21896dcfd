use std::time::Duration;

use serde_json::json;

use super::*;
use crate::model::{Refusal, Retry, SideEffect};

pub(super) const FILE: &str = r#"
[types."door.unlock"]
side_effect = "action"
description = """
Opens it.
For a while."""
sensitive_params = ["pin"]
compensation = "switch.set"
requires = { valve = "open", level = 2.0 }
params_schema = '{"required": ["pin"], "properties": {"pin": {"type": "string"}}}'

[types."switch.set"]
side_effect = "desired_state"
params_schema = { properties = { level = { type = "number", maximum = 1e18 } } }

[devices.tv]
labels = { room = "living" }
wake = "switch.set"

[[overrides]]
match = { labels = { relay = "pulse" }, type = "switch.set" }
set = { retry = "never", ack_timeout = "45s" }
"#;

fn plan_after(earlier: &str, text: &str) -> Result<Plan, Refusal> {
    let first = CatalogFile::parse(earlier).unwrap().plan(&Catalog::default(), &BTreeMap::new()).unwrap();
    let stored = serde_json::from_str(&serde_json::to_string(&first.catalog).unwrap()).unwrap();
    CatalogFile::parse(text)?.plan(&stored, &first.devices.into_iter().collect())
}

fn revisions(plan: &Plan) -> Vec<u32> {
    plan.catalog.types.values().map(|kind| kind.revision).collect()
}

#[test]
fn a_file_becomes_types_devices_and_overrides() {
    let Plan { catalog, devices, changes, unchanged } = plan_after("", FILE).unwrap();
    let unlock = &catalog.types["door.unlock"];
    assert_eq!(unlock.policy, Policy::defaults(SideEffect::Action));
    assert_eq!(json!(unlock.requires), json!({ "valve": "open", "level": 2 }));
    assert!(unlock.params_schema.as_ref().unwrap().check(&Object::new()).unwrap_err().contains("pin"));
    assert_eq!(devices[0].1.wake.as_deref(), Some("switch.set"));
    assert_eq!((changes.len(), unchanged), (4, 0));

    let (name, pulse) = (TypeName::trusted("switch.set"), Labels::from([("relay".into(), "pulse".into())]));
    let policy = catalog.policy(&name, &catalog.types[&name], &DeviceId::trusted("gate"), &pulse);
    assert_eq!((policy.retry, policy.ack_timeout), (Retry::Never, Duration::from_secs(45)));
}

#[test]
fn applying_again_changes_nothing_however_the_file_was_saved() {
    for text in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
        let plan = plan_after(FILE, &text).unwrap();
        assert_eq!(
            (revisions(&plan), plan.changes, plan.devices, plan.unchanged),
            (vec![1, 1], vec![], vec![], 4)
        );
    }
}

#[test]
fn only_what_a_change_touches_gets_a_new_revision() {
    for (from, to, expected, difference) in [
        ("\"action\"", "\"action\"\nack_timeout = \"10s\"", [2, 1], "ack_timeout: 5s -> 10s"),
        ("\"45s\"", "\"1m\"", [1, 2], "#1 ack_timeout: 45s -> 1m"),
        (", type = \"switch.set\"", "", [2, 2], "#1 match.type: switch.set -> unset"),
        ("living", "hall", [1, 1], "labels.room: \"living\" -> \"hall\""),
    ] {
        let plan = plan_after(FILE, &FILE.replace(from, to)).unwrap();
        assert_eq!(revisions(&plan), expected, "{to}");
        let differences: Vec<_> = plan.changes.iter().flat_map(|change| &change.differences).collect();
        assert_eq!(differences, [difference]);
    }
}

#[test]
fn what_a_file_does_not_name_is_left_alone() {
    for (text, overrides) in [("[devices.radio]\nwake = 'switch.set'", 1), ("overrides = []", 0)] {
        let catalog = plan_after(FILE, text).unwrap().catalog;
        assert_eq!((catalog.types.len(), catalog.overrides.len()), (2, overrides));
    }
}

#[test]
fn a_preset_adds_missing_types_and_nothing_else() {
    let current = plan_after("", "types.'switch.set'.side_effect = 'action'").unwrap().catalog;
    let plan = CatalogFile::parse(FILE).unwrap().plan_missing_types(&current).unwrap();
    assert_eq!(plan.catalog.types["switch.set"], current.types["switch.set"]);
    assert!(plan.catalog.types.contains_key("door.unlock"));
    assert_eq!(
        (plan.changes.len(), plan.unchanged, plan.devices.len(), plan.catalog.overrides.len()),
        (1, 1, 0, 0)
    );
}

#[test]
fn a_mistake_is_refused_with_its_line_and_the_way_out() {
    let key = |line: &str| format!("[types.a]\nside_effect = 'action'\n{line}");
    let rule = |wanted: &str, set: &str| format!("[[overrides]]\nmatch = {{ {wanted} }}\nset = {{ {set} }}");
    for (text, line, advice) in [
        ("\n[types.a\n".into(), 2, "not valid TOML"),
        ("\n[type.a]".into(), 2, "Did you mean \"types\"?"),
        ("\n[types.a]".into(), 2, "Add side_effect"),
        ("[types.door.open]\nside_effect = 'action'".into(), 1, "needs quotes: \"door.open\""),
        ("[types.a]\nside_effect = 'Action'".into(), 2, "Did you mean \"action\"?"),
        ("[types.a]\nside_effect = 'irreversible'\nretry = 'query_first'".into(), 3, "Use \"never\""),
        (key("side_effect = 'none'"), 3, "duplicate key"),
        (key("ack_timout = '1s'"), 3, "Did you mean \"ack_timeout\"?"),
        (key("retry = 'safe'"), 3, "Use \"query_first\""),
        (key("completion = 'observed'"), 3, "needs side_effect = \"desired_state\""),
        (key("ack_timeout = '0s'"), 3, "at least 1ms"),
        (key("ack_timeout = '1500us'"), 3, "whole milliseconds"),
        (key("ack_timeout = '-1s'"), 3, "not a duration"),
        (key("ack_timeout = 5"), 3, "like \"30s\""),
        (key("max_attempts = 0"), 3, "Use 1 to"),
        (key("dedup_retention = '1m'"), 3, "add up to 65s"),
        (key("compensation = 'door.unlok'"), 3, "Did you mean \"door.unlock\"?"),
        (key("description = \"\\u0000\""), 3, "NUL"),
        (key("requires = { level = nan }"), 3, "finite number"),
        (key("params_schema = '{'"), 3, "not JSON"),
        (key("params_schema = { required = 5 }"), 3, "not a usable JSON Schema"),
        (key("params_schema = { '$ref' = 'http://127.0.0.1:1/a.json' }"), 3, "only inside the schema"),
        (key("params_schema = { requried = ['a'] }"), 3, "Did you mean \"required\"?"),
        (key("[types.a.params_schema]\nretry = 'never'"), 4, "above params_schema"),
        (key("params_schema.properties.pin = {}\nsensitive_params = ['pn']"), 4, "Did you mean \"pin\"?"),
        ("[devices.tv]\nwake = 'swich.set'".into(), 2, "Did you mean \"switch.set\"?"),
        ("[devices.tv]\nlabels = { floor = 2 }".into(), 2, "text in quotes"),
        ("\n[devices.'tür']".into(), 2, "printable ASCII"),
        ("[overrides]".into(), 1, "[[overrides]]"),
        (rule("", "retry = 'never'"), 2, "match is empty"),
        (rule("type = 'door.unlok'", ""), 2, "Did you mean \"door.unlock\"?"),
        (rule("type = 'door.unlock'", "retry = 'safe'"), 3, "looser than the \"query_first\""),
        (rule("device = 'tv'", "retry = 'safe'"), 3, "only make retry stricter"),
        (rule("device = 'tv'", "dispatch_timeout = '31d'"), 3, "Raise dedup_retention"),
        ((rule("device = 'tv'", "") + "\n").repeat(1001), 3001, "limit is 1000 overrides"),
    ] {
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            let message = plan_after(FILE, &text).unwrap_err().message;
            assert!(message.starts_with(&format!("line {line}: ")) && message.contains(advice), "{message}");
        }
    }
}

#[test]
fn a_schema_that_refers_to_itself_cannot_overflow_the_stack() {
    let text =
        "[types.a]\nside_effect = 'none'\nparams_schema = { allOf = [{ '$ref' = '#' }], required = ['a'] }";
    let catalog = plan_after("", text).unwrap().catalog;
    assert!(catalog.types["a"].params_schema.as_ref().unwrap().check(&Object::new()).is_err());
}

#[test]
fn a_hundred_thousand_devices_are_planned() {
    let text: String = (0..100_000).map(|n| format!("[devices.d{n}]\nlabels.site = '{}'\n", n % 7)).collect();
    let file = CatalogFile::parse(&text).unwrap();
    let existing = file.device_ids().into_iter().take(10).map(|id| (id, DeclaredDevice::default())).collect();
    let plan = file.plan(&Catalog::default(), &existing).unwrap();
    assert_eq!(
        (plan.devices.len(), plan.changes.iter().filter(|change| change.added).count()),
        (100_000, 99_990)
    );
}

#[test]
fn the_documented_catalogs_are_valid() {
    let manual = include_str!("../../../docs/catalog.md");
    let blocks = manual.split("```toml").skip(1).map(|block| block.split("```").next().unwrap());
    for text in [include_str!("../../../examples/catalog.toml"), &blocks.collect::<String>()] {
        assert!(!plan_after("", text).unwrap().changes.is_empty());
    }
}
