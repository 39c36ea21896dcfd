use minijinja::Value;
use serde_json::json;

use super::{Body, Place, Shape, Template, from_json};

fn with_param(value: serde_json::Value) -> Value {
    from_json(&json!({ "params": { "x": value }, "name": "hall/lamp 1" }))
}

fn render(template: &str, place: Place, value: serde_json::Value) -> Result<String, String> {
    Template::compile(template, true).unwrap().render(&with_param(value), place)
}

#[test]
fn a_param_stays_in_its_place_or_is_refused() {
    let (topic, path, query) = ("a/{{ params.x }}/set", "/a/{{ params.x }}/b", "/a?x={{ params.x }}&y=1");
    for (template, place, value, expected) in [
        (topic, Place::Topic, "lamp 1", Some("a/lamp 1/set")),
        (topic, Place::Topic, "b/c", None),
        (topic, Place::Topic, "#", None),
        (topic, Place::Topic, "+", None),
        (topic, Place::Topic, "", None),
        ("{{ params.x }}/set", Place::Topic, "$SYS", None),
        ("{{ name }}/{{ params.x }}", Place::Topic, "b", Some("hall/lamp 1/b")),
        ("{{ name ~ params['x'] }}", Place::Topic, "/b", None),
        (path, Place::Path, "b?c#d %2e\r\n", Some("/a/b%3Fc%23d%20%252e%0D%0A/b")),
        (path, Place::Path, "..", None),
        (path, Place::Path, "../c", None),
        (path, Place::Path, "", None),
        (query, Place::Path, "1&y=2/é", Some("/a?x=1%26y%3D2%2F%C3%A9&y=1")),
        ("Dimmer {{ params.x }}; Delay 1", Place::Text, "5; Restart 1", None),
        ("Dimmer {{ params.x }}; Delay 1", Place::Text, "-5.5", Some("Dimmer -5.5; Delay 1")),
        ("{{ params.x }}", Place::Text, "any; \"text\" {{ name }}", Some("any; \"text\" {{ name }}")),
    ] {
        assert_eq!(
            render(template, place, value.into()).ok().as_deref(),
            expected,
            "{value:?} in {template}"
        );
    }
}

#[test]
fn a_param_cannot_add_to_the_structure_of_a_body() {
    let shape = || {
        Shape::Table(vec![("a".into(), Shape::Template(Template::compile("{{ params.x }}", true).unwrap()))])
    };
    let scope = with_param(r#"","b":"&b=1"#.into());
    for (body, expected) in [
        (Body::Json(shape()), r#"{"a":"\",\"b\":\"&b=1"}"#),
        (Body::Form(shape()), "a=%22%2C%22b%22%3A%22%26b%3D1"),
    ] {
        assert_eq!(body.render(&scope, &Default::default()).unwrap(), expected);
    }
}

#[test]
fn values_are_written_as_devices_expect_them() {
    for (value, expected) in
        [(json!(5.0), "5"), (json!(0.1), "0.1"), (json!(-3), "-3"), (json!(true), "true")]
    {
        assert_eq!(render("{{ params.x }}", Place::Text, value).unwrap(), expected);
    }
    assert_eq!(render("{{ {'a': {'b': 1}}.a.b }}}", Place::Text, json!(0)).unwrap(), "1}");
}

#[test]
fn a_missing_param_is_an_error_and_not_a_default() {
    for template in [
        "{{ params.on }}",
        "{{ 'ON' if params.on else 'OFF' }}",
        "{{ {true: 'ON'}[params.x] }}",
        "a{{ params }}",
    ] {
        assert!(render(template, Place::Text, json!("false")).is_err(), "{template}");
    }
}

#[test]
fn an_expression_too_long_for_the_stack_is_refused_by_its_limit() {
    for link in [".a", "+1", "|e", "()", "[0]"] {
        let compile =
            |bytes| Template::compile(&format!("{{{{a{}}}}}", link.repeat(bytes / link.len())), true);
        assert!(compile(499).is_ok(), "{link}");
        assert!(compile(100_000).err().unwrap().contains("within 500 bytes"), "{link}");
    }
}
