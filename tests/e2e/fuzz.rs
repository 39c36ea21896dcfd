//! Damaged cursors and page tokens, all the way to the database.

use tonic::{Code, Status};

#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../src/model/fuzz.rs"]
mod damage;

use self::damage::{Fuzz, cases};
use crate::harness::*;

#[track_caller]
fn assert_taken_or_refused_by_name<T>(answer: Result<T, Status>) {
    if let Err(status) = answer {
        assert!(matches!(status.code(), Code::InvalidArgument | Code::OutOfRange), "{status:?}");
        assert!(refused::<()>(Err(status)).ends_with("stored=no"));
    }
}

#[tokio::test]
async fn a_damaged_cursor_or_page_token_is_taken_or_refused_by_name() {
    let (_database, server) = start(CATALOG).await;
    server.submit_all(["a", "b", "c"].map(|id| spec(id, "door-1", "door.unlock"))).await;
    let page = |page_token| pb::ListCommandsRequest { page_size: 1, page_token, ..Default::default() };
    let first = server.commands().list_commands(page(String::new())).await.unwrap().into_inner();
    let (mut fuzz, mut commands, mut devices) = (Fuzz::seeded(), server.commands(), server.devices());
    for _ in cases(100) {
        let stream = server.stream_after(&fuzz.text(&first.cursor), true).await;
        assert_taken_or_refused_by_name(match stream {
            Ok(mut stream) => stream.0.message().await.map(Option::unwrap),
            Err(status) => Err(status),
        });
        let edge = *fuzz.pick(&[first.next_page_token.as_str(), "n7fffffffffffffff", "n-8000000000000000"]);
        assert_taken_or_refused_by_name(commands.list_commands(page(fuzz.text(edge))).await);
        let request = pb::ListDevicesRequest { page_token: fuzz.text("door-1"), ..Default::default() };
        assert_taken_or_refused_by_name(devices.list_devices(request).await);
    }
    assert!(!server.stderr().contains("panicked"));
}
