//! Every RPC and route, against every role, a limited token, no token and another fleet.

use std::{collections::BTreeSet, fs, path::Path};

use prost_reflect::{DescriptorPool, MethodDescriptor};
use reqwest::Method;
use serde_json::{Value, json};
use tonic::{Request, Status};

use crate::harness::*;

const ROLES: [&str; 5] = ["viewer", "caller", "worker", "operator", "admin"];
const READERS: &str = "viewer caller operator admin";
const SENDERS: &str = "caller operator admin";
const INSPECTORS: &str = "viewer operator admin";
const OPERATORS: &str = "operator admin";
const EVERYONE: &str = "nobody viewer caller worker operator admin";

/// Who may call each RPC, and a request that is aimed at the things in `furnish`.
fn rpcs() -> Vec<(&'static str, &'static str, Value)> {
    let (command, device) = (json!({ "commandId": "c" }), json!({ "deviceId": "d" }));
    let spec = json!({ "commandId": "c", "deviceId": "d", "type": "t" });
    let everything = json!({ "fromBeginning": true, "allTransitions": true });
    let (run, schedule, rollout) =
        (json!({ "runId": "r" }), json!({ "name": "s" }), json!({ "rolloutId": "o" }));
    let plan = json!({ "type": "t", "labels": { "group": "g" } });
    vec![
        ("AutomationService/StartRun", SENDERS, json!({ "runId": "r2", "routine": "r" })),
        ("AutomationService/GetRun", READERS, run.clone()),
        ("AutomationService/ListRuns", READERS, json!({})),
        ("AutomationService/CancelRun", SENDERS, run.clone()),
        ("AutomationService/ResumeRun", OPERATORS, run),
        ("AutomationService/ListSchedules", INSPECTORS, json!({})),
        ("AutomationService/GetSchedule", INSPECTORS, schedule.clone()),
        ("AutomationService/PauseSchedule", OPERATORS, schedule.clone()),
        ("AutomationService/ResumeSchedule", OPERATORS, schedule),
        ("AutomationService/TriggerSchedule", OPERATORS, json!({ "name": "s", "triggerId": "t" })),
        ("AutomationService/StartRollout", OPERATORS, json!({ "rolloutId": "o2", "plan": plan })),
        ("AutomationService/GetRollout", READERS, rollout.clone()),
        ("AutomationService/ListRollouts", READERS, json!({})),
        ("AutomationService/ListRolloutTargets", READERS, rollout),
        ("AutomationService/SteerRollout", OPERATORS, json!({ "rolloutId": "o", "steering": 3 })),
        ("CommandService/SubmitCommand", SENDERS, json!({ "command": spec })),
        ("CommandService/SubmitCommands", SENDERS, json!({ "commands": [spec] })),
        ("CommandService/GetCommand", READERS, command.clone()),
        ("CommandService/ListCommands", READERS, json!({})),
        ("CommandService/StreamOutcomes", READERS, everything),
        ("CommandService/CancelCommand", SENDERS, command),
        ("CommandService/ResolveCommand", OPERATORS, json!({ "commandId": "u", "ruling": 1, "note": "n" })),
        ("CommandService/ResolveCommands", OPERATORS, json!({ "ruling": 1, "note": "n" })),
        ("DeviceService/GetDevice", READERS, device.clone()),
        ("DeviceService/ListDevices", READERS, json!({})),
        ("DeviceService/StreamDevices", READERS, json!({})),
        (
            "DeviceService/SetLabels",
            OPERATORS,
            json!({ "changes": [{ "deviceId": "d", "set": { "a": "b" } }] }),
        ),
        ("DeviceService/RemoveDevice", OPERATORS, device.clone()),
        ("FleetService/ApplyCatalog", "admin", json!({ "toml": "types.t.side_effect = 'none'" })),
        ("FleetService/ListWorkers", INSPECTORS, json!({})),
        ("FleetService/Pause", OPERATORS, json!({ "scope": { "fleet": true } })),
        ("FleetService/Resume", OPERATORS, json!({ "scope": device })),
        ("FleetService/ListPauses", INSPECTORS, json!({})),
        ("TokenService/CreateToken", "admin", json!({ "name": "new", "role": 1, "fleet": "default" })),
        ("TokenService/ListTokens", "admin", json!({})),
        ("TokenService/RotateToken", "admin", json!({ "name": "private" })),
        ("TokenService/RevokeToken", "admin", json!({ "name": "private" })),
        ("TokenService/MintToken", READERS, json!({})),
        ("WorkerService/Attach", "worker admin", json!({})),
    ]
}

/// Each other route as the source declares it, a request to it, and who gets an answer.
const ROUTES: &[(&str, &str, &str)] = &[
    ("/metrics", "GET /metrics", INSPECTORS),
    ("/", "GET /", INSPECTORS),
    ("/commands", "GET /commands", READERS),
    ("/commands.csv", "GET /commands.csv", READERS),
    ("/command", "GET /command?id=u", READERS),
    ("/review", "GET /review", READERS),
    ("/devices", "GET /devices", READERS),
    ("/devices", "GET /devices?presence=unknown", READERS),
    ("/device", "GET /device?id=d", READERS),
    ("/workers", "GET /workers", INSPECTORS),
    ("/pauses", "GET /pauses", INSPECTORS),
    ("/catalog", "GET /catalog", INSPECTORS),
    ("/type", "GET /type?name=t", INSPECTORS),
    ("/runs", "GET /runs", READERS),
    ("/run", "GET /run?id=r", READERS),
    ("/schedules", "GET /schedules", INSPECTORS),
    ("/schedule", "GET /schedule?name=s", INSPECTORS),
    ("/rollouts", "GET /rollouts", READERS),
    ("/rollout", "GET /rollout?id=o", READERS),
    ("/steer-run", "POST /steer-run id=r&do=cancel", SENDERS),
    ("/steer-run", "POST /steer-run id=r&do=resume", OPERATORS),
    ("/steer-rollout", "POST /steer-rollout id=o&do=cancel", OPERATORS),
    ("/steer-schedule", "POST /steer-schedule id=s&do=pause", OPERATORS),
    ("/search", "GET /search?q=nothing", READERS),
    ("/remote-token", "POST /remote-token?device=d", SENDERS),
    ("/rule", "POST /rule command=3:u&ruling=acted&note=n", OPERATORS),
    ("/cancel", "POST /cancel id=c", SENDERS),
    ("/pause", "POST /pause scope=fleet", OPERATORS),
    ("/resume", "POST /resume scope=device&name=d", OPERATORS),
    ("/login", "GET /login", EVERYONE),
    // It sends everyone to the login.
    ("/logout", "POST /logout", ""),
    ("/actonce.js", "GET /actonce.js", EVERYONE),
    ("/actonce.d.ts", "GET /actonce.d.ts", EVERYONE),
    ("/console.js", "GET /console.js", EVERYONE),
    ("/live.js", "GET /live.js", EVERYONE),
    ("/remote.js", "GET /remote.js", EVERYONE),
    ("/console.css", "GET /console.css", EVERYONE),
    ("/pages.css", "GET /pages.css", EVERYONE),
    ("/icon.svg", "GET /icon.svg", EVERYONE),
];

/// The default fleet's things. Whatever shows one of them shows the word `private`.
async fn furnish(admin: &Holder) {
    let catalog =
        "types.t = { side_effect = 'action', retry = 'never', dispatch_timeout = '5m', ack_timeout = '5m' }
                   devices.d.labels.owner = 'private'
                   devices.private.labels.group = 'g'
                   routines.r.steps = [{ device = 'private', type = 't' }]
                   schedules.s = { at = '2999-01-01T00:00Z', command = { device = 'private', type = 't' } }";
    admin.call("FleetService/ApplyCatalog", json!({ "toml": catalog })).await.ok();
    let mut worker =
        ScriptedWorker::attach_on(admin.connection(), ScriptedWorker::hello("private")).await.unwrap();
    worker.serve(&["d"]).await;
    let submit = async |id| {
        let command = json!({ "commandId": id, "deviceId": "d", "type": "t", "correlationId": "private" });
        admin.call("CommandService/SubmitCommand", json!({ "command": command })).await.ok()
    };
    submit("u").await;
    let (attempt, _) = worker.delivery().await;
    worker.report(&attempt, pb::ReportStatus::Unknown).await;
    admin.call("FleetService/Pause", json!({ "scope": { "deviceId": "d" }, "note": "private" })).await.ok();
    submit("c").await;
    admin.call("AutomationService/StartRun", json!({ "runId": "r", "routine": "r" })).await.ok();
    until("the run's step", async || admin.get("actonce/run/r/1").await.status == 200).await;
    let plan = json!({ "type": "t", "params": { "of": "private" }, "labels": { "group": "g" } });
    admin.call("AutomationService/StartRollout", json!({ "rolloutId": "o", "plan": plan })).await.ok();
    admin.create("private", "viewer", json!({})).await;
    drop(worker);
    let workers = async || admin.call("FleetService/ListWorkers", json!({})).await.text;
    until("the worker to detach", async || !workers().await.contains("attached")).await;
}

fn contract() -> Vec<(String, MethodDescriptor)> {
    let pool = DescriptorPool::decode(actonce::wire::DESCRIPTORS).unwrap();
    let methods = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    methods.map(|method| (format!("{}/{}", method.parent_service().name(), method.name()), method)).collect()
}

/// The reply, or a stream's first, as text.
async fn over_json(holder: &Holder, rpc: &str, request: &Value) -> String {
    let method = contract().into_iter().find(|(name, _)| name == rpc).unwrap().1;
    if !method.is_server_streaming() {
        return holder.call(rpc, request.clone()).await.text;
    }
    let sent = holder.post(rpc, "application/connect+json").body(framed(request.clone())).send().await;
    String::from_utf8_lossy(&within(rpc, sent.unwrap().chunk()).await.unwrap().unwrap()).into_owned()
}

/// The error that an empty request gets, if any.
async fn over_grpc(holder: &Holder, path: &str) -> Result<(), Status> {
    let mut client = tonic::client::Grpc::new(holder.connection());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    client
        .server_streaming(Request::new(()), path.parse().unwrap(), codec)
        .await?
        .into_inner()
        .message()
        .await
        .map(drop)
}

async fn visit(holder: &Holder, request: &str) -> Answer {
    let (method, path) = request.split_once(' ').unwrap();
    let (path, form) = path.split_once(' ').unwrap_or((path, ""));
    let mut reply =
        holder.request(method.parse::<Method>().unwrap(), path).body(form.to_owned()).send().await.unwrap();
    let (status, mut text) = (reply.status().as_u16(), String::new());
    let is_endless = reply.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
    while let Some(chunk) = within(request, reply.chunk()).await.unwrap() {
        text += &String::from_utf8_lossy(&chunk);
        if is_endless && text.contains("data:") {
            break;
        }
    }
    Answer { status, text }
}

/// The JSON bridge and the console compute theirs, which the test gets from the contract and `console::paths`.
fn declared_routes(path: &Path, found: &mut BTreeSet<String>) {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.for_each(|entry| declared_routes(&entry.unwrap().path(), found));
    }
    let source = fs::read_to_string(path).unwrap_or_default();
    for call in [".route(", ".route_service(", ".nest(", ".nest_service("] {
        for arguments in source.split(call).skip(1) {
            match arguments.trim_start().strip_prefix('"') {
                Some(literal) => _ = found.insert(literal.split('"').next().unwrap().to_owned()),
                None if path.ends_with("api/connect/mod.rs") || path.ends_with("console/mod.rs") => {}
                None => panic!("{path:?} computes its routes. Have this function add them to `found`."),
            }
        }
    }
}

#[test]
fn every_rpc_and_route_is_in_the_table() {
    let listed: BTreeSet<_> = rpcs().into_iter().map(|(name, ..)| name.to_owned()).collect();
    assert_eq!(contract().into_iter().map(|(name, _)| name).collect::<BTreeSet<_>>(), listed);
    let mut declared: BTreeSet<_> = actonce::console::paths().into_iter().map(String::from).collect();
    for module in ["api", "console", "server"] {
        declared_routes(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module), &mut declared);
    }
    assert_eq!(declared, ROUTES.iter().map(|(route, ..)| route.to_string()).collect());
}

#[tokio::test]
async fn each_role_may_call_what_the_table_says_and_without_a_token_only_health_answers() {
    let (_database, server, admin) = start_closed("").await;
    furnish(&admin).await;
    let nobody = Holder::nobody(&server);
    over_grpc(&nobody, "/grpc.health.v1.Health/Check").await.unwrap();
    let mut holders = vec![("nobody", nobody, "TOKEN_MISSING")];
    for role in ROLES {
        holders.push((role, admin.create(role, role, json!({})).await, "ROLE_FORBIDS"));
    }
    for (role, holder, refusal) in &holders {
        for (rpc, allowed, request) in rpcs() {
            let grpc = over_grpc(holder, &format!("/actonce.v1.{rpc}")).await.err();
            let grpc = grpc.map(|status| refused::<()>(Err(status))).unwrap_or_default();
            let json = over_json(holder, rpc, &request).await;
            assert_eq!(
                [grpc.contains(refusal), json.contains(refusal)],
                [!allowed.contains(role); 2],
                "{role} {rpc}: {grpc} {json}"
            );
        }
        for (_, request, allowed) in ROUTES {
            let answer = visit(holder, request).await;
            let is_turned_away = matches!(answer.status, 303 | 401 | 403);
            assert_eq!(is_turned_away, !allowed.contains(role), "{role} {request}: {answer:?}");
        }
    }
}

#[tokio::test]
async fn another_fleet_and_a_token_limited_to_other_devices_see_nothing_and_change_nothing() {
    let (database, server, admin) = start_closed("").await;
    furnish(&admin).await;
    let stranger = Holder::admin(&server, &database, "other").await;
    let limited = admin.create("limited", "operator", json!({ "limits": { "deviceIds": ["e"] } })).await;
    let everything = async || {
        let mut texts = Vec::new();
        for (rpc, _, request) in rpcs().into_iter().filter(|(rpc, ..)| rpc.contains("/List")) {
            let mut listing = admin.call(rpc, request).await.ok();
            listing.as_object_mut().unwrap().remove("cursor");
            texts.push(listing.to_string());
        }
        texts
    };
    let before = everything().await;
    assert!(before.iter().all(|listing| listing.contains("private")), "{before:#?}");
    assert!(visit(&admin, "GET /metrics").await.text.contains(r#"fleet="default""#));

    for holder in [&stranger, &limited] {
        for (rpc, _, request) in rpcs() {
            let reply = over_json(holder, rpc, &request).await.replace("token named private", "");
            assert!(!reply.contains("private"), "{rpc}: {reply}");
        }
        for (_, request, _) in ROUTES {
            let text = visit(holder, request).await.text;
            assert!(!text.contains("private") && !text.contains(r#"fleet="default""#), "{request}: {text}");
        }
    }
    assert_eq!(everything().await, before);
    assert!(visit(&stranger, "GET /metrics").await.text.contains(r#"fleet="other""#));
}
