use std::collections::BTreeMap;

use serde_json::json;

use super::{Catalog, CatalogFile, tests::FILE};
use crate::model::fuzz::{Fuzz, cases};

const TIMED: &str = r##"
[types.dose]
side_effect = "action"
dispatch_timeout = "30s"
ack_timeout = "5s"
execution_timeout = "30s"
heartbeat_timeout = "10s"
max_attempts = 3
dedup_retention = "30d"
params_schema = { "$defs" = { n = { multipleOf = 2, pattern = "^a+$" } }, properties.pin."$ref" = "#/$defs/n" }

[[overrides]]
match = { device = "pump" }
set = { dispatch_timeout = "10m", execution_timeout = "45s" }
"##;

#[test]
fn a_damaged_catalog_is_refused_or_can_be_stored_and_used() {
    let (mut fuzz, mut accepted) = (Fuzz::seeded(), 0);
    let params = json!({ "pin": "1234", "level": 0.5 });
    for _ in cases(1000) {
        let sound = *fuzz.pick(&[FILE, TIMED]);
        let Ok(file) = CatalogFile::parse(&fuzz.text(sound)) else { continue };
        let Ok(plan) = file.plan(&Catalog::default(), &BTreeMap::new()) else { continue };
        let stored: Catalog = serde_json::from_str(&serde_json::to_string(&plan.catalog).unwrap()).unwrap();
        assert_eq!(stored, plan.catalog);
        assert!(file.plan(&stored, &plan.devices.into_iter().collect()).unwrap().changes.is_empty());
        for schema in stored.types.values().filter_map(|kind| kind.params_schema.as_ref()) {
            let _ = schema.check(params.as_object().unwrap());
        }
        accepted += 1;
    }
    assert!(accepted > 0);
}
