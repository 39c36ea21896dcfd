use serde_json::json;

use super::{Place, Template, from_json};
use crate::model::fuzz::{Fuzz, cases};

#[test]
fn a_damaged_template_is_refused_or_renders() {
    let templates = [
        "cmnd/{{ name }}/POWER{{ relay + 1 }}",
        "{{ {true: 'ON', false: 'OFF'}[params.on] }} {{ params.level * 2.55 | round }}",
        "/a/{{ (name | split('/') | list)[-2] }}?x={{ params.text | replace('a', name) if params.on else 0 }}",
        "{{ range(1, relay + 1) | list | tojson }}{{ not params.on and name[1:3] ~ -relay }}",
    ];
    let params = json!({ "on": true, "level": 0.5, "text": "a b" });
    let scope = from_json(&json!({ "name": "hall/lamp", "relay": 1, "params": params }));
    let (mut fuzz, mut rendered) = (Fuzz::seeded(), 0);
    for case in cases(2000) {
        let sound = *fuzz.pick(&templates);
        let Ok(template) = Template::compile(&fuzz.text(sound), case % 2 == 0) else { continue };
        rendered += [Place::Text, Place::Topic, Place::Path]
            .map(|it| template.render(&scope, it))
            .iter()
            .flatten()
            .count();
    }
    assert!(rendered > 0);
}

#[test]
fn no_param_leaves_its_place() {
    let mut fuzz = Fuzz::seeded();
    let template = Template::compile("/a/{{ params.x }}/b", true).unwrap();
    for _ in cases(2000) {
        let scope = from_json(&json!({ "params": { "x": fuzz.text("lamp 1.x") } }));
        for (place, special) in [(Place::Topic, &['#', '+'][..]), (Place::Path, &['#', '?', ' ', '\r', '\n'])]
        {
            if let Ok(text) = template.render(&scope, place) {
                assert!(text.split('/').count() == 4 && !text.contains(special), "{text:?}");
            }
        }
    }
}
