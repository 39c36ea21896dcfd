use http::{HeaderMap, HeaderValue, Request, StatusCode, header::WWW_AUTHENTICATE};

use super::{Http, PRESETS, auth::Login, exchange::Response, rules::Auth};
use crate::{
    adapters::{
        InvalidSetting, TlsFiles,
        config::{Listed, Source},
    },
    model::{
        DeviceId,
        fuzz::{Fuzz, cases},
    },
};

/// It connects to nothing.
fn worker(mut source: Source) -> Result<Http, InvalidSetting> {
    source.devices.push(Listed {
        id: DeviceId::trusted("a.b"),
        name: None,
        url: Some("http://127.0.0.1".into()),
    });
    Http::new(source, "worker", &TlsFiles::default())
}

#[test]
fn a_damaged_config_is_refused_or_loads() {
    let mut fuzz = Fuzz::seeded();
    let loaded = cases(100).filter(|_| {
        let (name, sound) = *fuzz.pick(PRESETS);
        worker(Source::file(name, fuzz.text(sound))).is_ok()
    });
    assert!(loaded.count() > 0);
}

#[test]
fn no_response_of_a_device_stops_the_worker() {
    let mut fuzz = Fuzz::seeded();
    for (preset, sound) in [
        (
            "roku",
            r#"<?xml version="1.0"?><a><power-mode>PowerOn</power-mode><app id="12">A &amp; B</app></a>"#,
        ),
        ("shelly", r#"{"id":1,"output":true,"result":{"output":true},"error":{"code":-103,"message":"no"}}"#),
    ] {
        let (Http { config, sites }, mut understood) = (worker(Source::preset(preset)).unwrap(), 0);
        for _ in cases(500) {
            let body = fuzz.bytes(sound.as_bytes())[..].into();
            let response = Response { status: StatusCode::OK, headers: HeaderMap::new(), body };
            let answer = response.in_scope(&sites["a.b"].scope);
            assert!(response.summary().chars().count() < 300);
            config.dialect.reply.judge(&answer);
            understood +=
                config.dialect.reads.iter().filter(|read| !read.rule.apply(&answer).is_empty()).count();
        }
        assert!(understood > 0, "{preset}");
    }
}

#[test]
fn any_challenge_that_is_taken_can_be_answered() {
    let (mut fuzz, login) = (Fuzz::seeded(), Login::of(&"http://ann:pw@127.0.0.1".parse().unwrap()).unwrap());
    let sound = br#"Digest qop="auth", realm="plug", nonce="60dc59c6", opaque=1, algorithm=SHA-256"#;
    for _ in cases(1000) {
        let Ok(challenge) = HeaderValue::from_bytes(&fuzz.bytes(sound)) else { continue };
        let is_taken = login.take_challenge(&HeaderMap::from_iter([(WWW_AUTHENTICATE, challenge)]));
        let mut request = Request::new(());
        login.sign(Auth::Digest, &mut request);
        assert_eq!(request.headers().len(), usize::from(is_taken));
    }
}
