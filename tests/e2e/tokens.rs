//! A token's life: made, checked, rotated, minted from, expired and revoked.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{pb::command_service_client::CommandServiceClient, *};

const OUTCOMES: &str = "CommandService/StreamOutcomes";

async fn standing(holder: &Holder) -> String {
    holder.call("DeviceService/ListDevices", json!({})).await.reason()
}

fn never_issued(number: usize) -> String {
    format!("actonce_default_{number:064x}")
}

#[tokio::test]
async fn a_server_is_closed_until_a_token_is_made_which_is_stored_hashed_and_signs_the_audit_log() {
    let database = Database::fresh().await;
    let direct = async |line: &str| {
        run(actonce(&[line.split(' ').collect(), vec!["--database-url", &database.url()]].concat())).await
    };
    let root = direct("token create root --role admin").await.exits(0).stdout;
    assert!(root.starts_with("actonce_default_") && root.lines().count() == 1, "{root}");
    direct("token create root --role admin").await.exits(1).says("rotate");

    let server = closed_server(&database.url()).await;
    assert!(server.stderr().contains("actonce token create"));
    server.cli(&["list"]).await.exits(1).says("needs a token");
    server.cli(&["list", "--token", &root[..40]]).await.exits(1).says("cut short");
    let as_root = async |line: &str| {
        server.cli(&[line.split(' ').collect(), vec!["--token", root.trim()]].concat()).await
    };
    let shop = as_root("token create shop --role caller --device door-* --ttl 90d").await.exits(0).stdout;
    for (line, cause) in [
        ("token create a --role caller --fleet other", "belongs to the fleet default"),
        ("token create a --role admin --type t", "use the role operator"),
        ("token create server --role caller", "audit log"),
        ("token create a/b --role caller", "letters, digits"),
        ("token revoke shpo", "no live token named shpo"),
    ] {
        as_root(line).await.exits(1).says(cause);
    }

    let admin = Holder::nobody(&server).holding(root.trim());
    admin.call("FleetService/ApplyCatalog", json!({ "toml": CATALOG })).await.ok();
    admin.holding(shop.trim()).submit("c", "door-1", "door.unlock").await.ok();
    assert_eq!(admin.get("c").await.ok()["command"]["transitions"][0]["actor"], "shop");

    for number in 0..20 {
        admin.create(&format!("t{number}"), "viewer", json!({})).await;
    }
    let listed = as_root("token list").await.exits(0).says("door-*").stdout;
    assert_eq!(listed.lines().count(), 23, "{listed}");
    let stored: String = database
        .value("SELECT string_agg(t::text || s::text, '') FROM actonce.tokens t JOIN actonce.token_secrets s USING (token_id)")
        .await;
    let secret = shop.trim().rsplit('_').next().unwrap();
    assert!(![stored, listed, server.stderr()].concat().contains(secret));
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_and_its_minted_tokens_on_every_replica() {
    let (database, _server, admin) = start_closed(CATALOG).await;
    let other = closed_server(&database.url()).await;
    let shop = admin.create("shop", "caller", json!({})).await;
    let page = shop.mint(json!({})).await.at(&other);
    let gateway = admin.create("gateway", "worker", json!({})).await.at(&other);

    let mut service = CommandServiceClient::new(shop.at(&other).connection());
    let mut outcomes =
        service.stream_outcomes(pb::StreamOutcomesRequest::default()).await.unwrap().into_inner();
    let mut devices = page.events("DeviceService/StreamDevices", json!({})).await;
    let mut worker =
        ScriptedWorker::attach_on(gateway.connection(), ScriptedWorker::hello("w")).await.unwrap();
    for name in ["shop", "gateway"] {
        admin.call("TokenService/RevokeToken", json!({ "name": name })).await.ok();
    }

    assert_eq!(standing(&shop).await, "TOKEN_INVALID");
    let end = eventually("the stream to end", async || outcomes.message().await.err()).await;
    assert_eq!(refused::<()>(Err(end)), "TOKEN_INVALID stored=no");
    assert_eq!(devices.failure().await, "TOKEN_INVALID");
    assert_eq!(worker.end().await.code(), tonic::Code::Unauthenticated);
    assert_eq!(standing(&page).await, "TOKEN_INVALID");
    assert_eq!(database.count("actonce.token_secrets").await, 1);
}

#[tokio::test]
async fn a_rotated_secret_works_for_the_overlap_and_what_it_minted_no_longer() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let first = admin.create("shop", "caller", json!({})).await;
    let page = first.mint(json!({})).await;
    let second = admin.issue("TokenService/RotateToken", json!({ "name": "shop", "overlap": "3600s" })).await;
    for holder in [&first, &page, &second] {
        assert_eq!(standing(holder).await, "OK");
    }
    let mut stream = page.events(OUTCOMES, json!({})).await;
    let third = admin.issue("TokenService/RotateToken", json!({ "name": "shop" })).await;
    for holder in [&first, &page, &second] {
        assert_eq!(standing(holder).await, "TOKEN_INVALID");
    }
    assert_eq!((stream.failure().await, standing(&third).await), ("TOKEN_INVALID".into(), "OK".into()));
}

#[tokio::test]
async fn expiry_ends_a_stream_and_expired_secrets_are_cleared_away() {
    let (database, mut server, admin) = start_closed(CATALOG).await;
    let shop = admin.create("shop", "caller", json!({ "ttl": "3600s" })).await;
    let page = shop.mint(json!({})).await;
    let mut stream = page.events(OUTCOMES, json!({})).await;
    database
        .execute("UPDATE actonce.token_secrets SET expire_time = now() + '2s' WHERE parent IS NOT NULL")
        .await;
    assert_eq!(stream.failure().await, "TOKEN_INVALID");
    assert_eq!(standing(&shop).await, "OK");

    let brief = admin.create("brief", "caller", json!({ "ttl": "0.001s" })).await;
    until("it to expire", async || standing(&brief).await == "TOKEN_INVALID").await;
    server.restart().await;
    until("the sweep", async || database.count("actonce.token_secrets").await == 2).await;
    let admin = Holder::nobody(&server).holding(admin.secret());
    let renewal = |request| admin.call("TokenService/RotateToken", request);
    assert_eq!(renewal(json!({ "name": "brief" })).await.reason(), "UNKNOWN_TOKEN");
    assert_eq!(renewal(json!({ "name": "brief", "ttl": "600s" })).await.reason(), "OK");
}

#[tokio::test]
async fn a_minted_token_is_never_wider_or_longer_lived_than_its_minter() {
    let (database, _server, admin) = start_closed(CATALOG).await;
    let terms = json!({ "ttl": "3600s", "limits": { "deviceIds": ["door-*"] } });
    let shop = admin.create("shop", "caller", terms).await;
    let mint = |request| shop.call("TokenService/MintToken", request);
    for (request, reason) in [
        (json!({ "limits": { "deviceIds": ["lamp-1"] } }), "OUTSIDE_LIMITS"),
        (json!({ "limits": { "deviceIds": ["*"] } }), "OUTSIDE_LIMITS"),
        (json!({ "role": "ROLE_OPERATOR" }), "ROLE_FORBIDS"),
        (json!({ "role": "ROLE_ADMIN" }), "MALFORMED_FIELD"),
        (json!({ "ttl": "86401s" }), "DURATION_OUT_OF_RANGE"),
    ] {
        assert_eq!(mint(request.clone()).await.reason(), reason, "{request}");
    }
    let expiry =
        admin.call("TokenService/ListTokens", json!({})).await.ok()["tokens"][1]["expireTime"].take();
    assert_eq!(mint(json!({ "ttl": "86400s" })).await.ok()["expireTime"], expiry);

    let page = shop.mint(json!({ "subject": "ann", "limits": { "types": ["door.unlock"] } })).await;
    assert_eq!(page.submit("a", "lamp-1", "door.unlock").await.reason(), "OUTSIDE_LIMITS");
    assert_eq!(page.submit("a", "door-1", "card.charge").await.reason(), "OUTSIDE_LIMITS");
    page.submit("a", "door-1", "door.unlock").await.ok();
    assert_eq!(page.get("a").await.ok()["command"]["transitions"][0]["actor"], "shop/ann");
    assert_eq!(page.call("TokenService/MintToken", json!({})).await.reason(), "CANNOT_MINT");

    let fill = "INSERT INTO actonce.token_secrets SELECT sha256(n::text::bytea), token_id, expire_time, parent, terms
                FROM (SELECT * FROM actonce.token_secrets WHERE parent IS NOT NULL LIMIT 1) one, generate_series(1, 10000) n";
    database.execute(fill).await;
    assert_eq!(mint(json!({})).await.reason(), "TOO_MANY_MINTED");
}

#[tokio::test]
async fn in_a_database_outage_a_token_is_unchecked_and_not_invalid() {
    let database = Database::fresh().await;
    let proxy = Proxy::to(database.address).await;
    let server = closed_server(&database.url_through(proxy.address)).await;
    let admin = Holder::admin(&server, &database, "default").await;
    let unseen = admin.create("unseen", "viewer", json!({})).await;

    proxy.refuse();
    let answer = unseen.call("DeviceService/ListDevices", json!({})).await;
    assert_eq!((answer.status, answer.reason().as_str()), (503, "TOKEN_UNCHECKED"));
    assert_eq!(standing(&admin).await, "DATABASE_UNAVAILABLE");
    assert_eq!(unseen.events(OUTCOMES, json!({})).await.failure().await, "TOKEN_UNCHECKED");
    proxy.resume();
    until("the token to work", async || standing(&unseen).await == "OK").await;
}

#[tokio::test]
async fn unknown_tokens_are_refused_while_a_new_one_among_them_gets_in() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let mut holders: Vec<_> = (0..50).map(|number| admin.holding(&never_issued(number))).collect();
    holders.push(admin.create("new", "viewer", json!({})).await);
    holders.push(admin.holding(&admin.secret().replace("_default_", "_other_")));
    let mut expected = vec!["TOKEN_INVALID"; 52];
    expected[50] = "OK";
    assert_eq!(join_all(holders.iter().map(standing)).await, expected);
}

#[tokio::test]
async fn a_token_past_its_quota_is_refused_and_others_are_not() {
    let (_database, _server, admin) = start_closed(CATALOG).await;
    let batch = |from: usize, count: usize, bytes: usize| {
        let params = json!({ "filler": "x".repeat(bytes) });
        let command = |n| json!({ "commandId": format!("c{n}"), "deviceId": "door-1", "type": "meter.read", "params": params });
        json!({ "commands": (from..from + count).map(command).collect::<Vec<_>>() })
    };
    let hasty = admin.create("hasty", "caller", json!({ "rate": 1 })).await;
    hasty.call("CommandService/SubmitCommands", batch(0, 200, 0)).await.ok();
    let answer = hasty.submit("more", "door-1", "meter.read").await;
    assert_eq!((answer.status, answer.reason().as_str()), (429, "RATE_LIMITED"));
    assert_eq!(answer.json()["details"][0]["debug"]["metadata"]["stored"], "no");
    assert_eq!(admin.get("more").await.status, 404);

    let narrow = admin.create("narrow", "caller", json!({ "concurrency": 1 })).await;
    let stream = narrow.mint(json!({})).await.events(OUTCOMES, json!({})).await;
    assert_eq!(standing(&narrow).await, "TOO_MANY_CALLS");
    drop(stream);
    until("the call to be given back", async || standing(&narrow).await == "OK").await;

    let (bulky, mut request) = (admin.create("bulky", "caller", json!({})).await, batch(1000, 70, 250_000));
    request["wait"] = "80s".into();
    tokio::select! {
        answer = bulky.call("CommandService/SubmitCommands", request) => panic!("{}", answer.reason()),
        () = async {
            until("the batch to be stored", async || admin.get("c1000").await.status == 200).await;
            assert_eq!(bulky.submit("one", "lamp-1", "meter.read").await.reason(), "TOO_MUCH_IN_FLIGHT");
            admin.submit("one", "lamp-1", "meter.read").await.ok();
        } => {}
    }
}
