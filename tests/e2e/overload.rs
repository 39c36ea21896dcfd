//! Far more than a replica can take, with its memory measured.

use std::fs;

use futures_util::{StreamExt, stream::FuturesUnordered};
use pb::command_service_client::CommandServiceClient;

use crate::harness::*;

const MIB: usize = 1 << 20;

fn peak_memory(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Each batch is 40 copies of one large command, so that little of the time goes on storing.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn at_ten_times_its_room_memory_is_bounded_refusals_do_not_wait_and_the_accepted_finish() {
    let (database, server) = start(CATALOG).await;
    let mut unread = Vec::new();
    for _ in 0..20 {
        unread.push(server.stream_after(&server.cursor().await, true).await.unwrap());
    }
    let (connections, before) = ([(); 4].map(|()| server.connection()), peak_memory(&server));
    // The longest there is, since the accepted must outwait every refusal.
    let wait = Some(prost_types::Duration { seconds: 300, nanos: 0 });
    let submit = async |index: usize| {
        let payload = vec![0; MIB / 4 - 1024].into();
        let command = pb::CommandSpec { payload, ..spec(&index.to_string(), "door-1", "door.unlock") };
        let request = pb::SubmitCommandsRequest { commands: vec![command; 40], wait };
        CommandServiceClient::new(connections[index % 4].clone()).submit_commands(request).await
    };
    let mut calls: FuturesUnordered<_> = (0..128).map(submit).collect();

    // With no worker, the accepted keep their room, so no refusal can have waited for any.
    for _ in 0..128 - 6 {
        assert_eq!(refused(within("a refusal", calls.next()).await.unwrap()), "OVERLOADED stored=no");
    }
    let grown = peak_memory(&server) - before;
    assert!(grown < 800 * MIB, "1,280 MiB of requests took {} MiB.", grown / MIB);

    let worker = SdkWorker::start(&server, "w1", &["door-1"]).await;
    let accepted = within("the outcomes", calls.collect::<Vec<_>>()).await.into_iter().flatten().count();
    assert!(accepted > 0);
    assert_eq!(worker.runs().len(), accepted);
    assert_eq!(database.count("actonce.receipts").await, accepted as i64);
    assert_eq!(database.count("actonce.receipts WHERE state <> 'succeeded'").await, 0);
}
