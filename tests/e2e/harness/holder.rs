//! Someone who calls a server over plain HTTP, with a token or without.

use actonce::client;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Database, Server, actonce, run, within};

/// A server that asks for tokens and has this catalog, and the default fleet's admin.
pub async fn start_closed(catalog: &str) -> (Database, Server, Holder) {
    let database = Database::fresh().await;
    let server = closed_server(&database.url()).await;
    let admin = Holder::admin(&server, &database, "default").await;
    admin.call("FleetService/ApplyCatalog", json!({ "toml": catalog })).await.ok();
    (database, server, admin)
}

pub async fn closed_server(database_url: &str) -> Server {
    Server::start_with(actonce(&["serve", "--database-url", database_url])).await
}

#[derive(Clone)]
pub struct Holder {
    pub url: String,
    pub token: Option<String>,
    http: reqwest::Client,
}

impl Holder {
    pub fn nobody(server: &Server) -> Self {
        #[expect(deprecated, reason = "it is the product's own provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = builder.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url: server.url(), token: None, http }
    }

    /// A fleet's first token, named `root`.
    pub async fn admin(server: &Server, database: &Database, fleet: &str) -> Self {
        let mut create = actonce(&["token", "create", "root", "--role", "admin", "--fleet", fleet]);
        create.args(["--database-url", &database.url()]);
        Self::nobody(server).holding(run(create).await.exits(0).stdout.trim_end())
    }

    pub fn holding(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    pub fn at(&self, server: &Server) -> Self {
        Self { url: server.url(), ..self.clone() }
    }

    pub fn secret(&self) -> &str {
        self.token.as_deref().unwrap()
    }

    /// `more` has any other fields of `CreateTokenRequest`.
    pub async fn create(&self, name: &str, role: &str, mut more: Value) -> Self {
        (more["name"], more["role"]) = (name.into(), format!("ROLE_{}", role.to_uppercase()).into());
        self.issue("TokenService/CreateToken", more).await
    }

    pub async fn mint(&self, request: Value) -> Self {
        self.issue("TokenService/MintToken", request).await
    }

    pub async fn issue(&self, rpc: &str, request: Value) -> Self {
        self.holding(self.call(rpc, request).await.ok()["secret"].as_str().unwrap())
    }

    /// For gRPC with the same token.
    pub fn connection(&self) -> client::Connection {
        let server = client::Server::new(&self.url).unwrap();
        self.token.iter().fold(server, |server, token| server.token(token).unwrap()).connection()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.token
            .iter()
            .fold(self.http.request(method, format!("{}{path}", self.url)), RequestBuilder::bearer_auth)
    }

    /// `rpc` is like `CommandService/GetCommand`.
    pub fn post(&self, rpc: &str, content_type: &str) -> RequestBuilder {
        self.request(Method::POST, &format!("/actonce.v1.{rpc}")).header("content-type", content_type)
    }

    pub async fn call(&self, rpc: &str, request: Value) -> Answer {
        Answer::to(self.post(rpc, "application/json").body(request.to_string())).await
    }

    pub async fn submit(&self, id: &str, device: &str, kind: &str) -> Answer {
        let command = json!({ "commandId": id, "deviceId": device, "type": kind });
        self.call("CommandService/SubmitCommand", json!({ "command": command })).await
    }

    pub async fn get(&self, id: &str) -> Answer {
        self.call("CommandService/GetCommand", json!({ "commandId": id })).await
    }

    pub async fn cancel(&self, id: &str) -> Answer {
        self.call("CommandService/CancelCommand", json!({ "commandId": id })).await
    }

    /// The request for a stream as server-sent events.
    pub fn subscription(&self, rpc: &str, request: Value) -> RequestBuilder {
        let message: String = url::form_urlencoded::byte_serialize(request.to_string().as_bytes()).collect();
        self.request(Method::GET, &format!("/actonce.v1.{rpc}?message={message}"))
    }

    pub async fn events(&self, rpc: &str, request: Value) -> Events {
        Events::of(self.subscription(rpc, request)).await
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = within("a response", request.send()).await.unwrap();
        Self { status: response.status().as_u16(), text: within("a body", response.text()).await.unwrap() }
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// The error's reason, or `OK`.
    pub fn reason(&self) -> String {
        let reason = self.json()["details"][0]["debug"]["reason"].as_str().map(Into::into);
        reason.unwrap_or_else(|| if self.status == 200 { "OK".into() } else { format!("{self:?}") })
    }

    /// One field of each item in a list.
    #[track_caller]
    pub fn each(&self, list: &str, field: &str) -> Vec<String> {
        self.ok()[list]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it[field].as_str().unwrap().into())
            .collect()
    }
}

/// Reads server-sent events as `EventSource` does.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
    pub last_id: String,
}

impl Events {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = within("a response", request.send()).await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{response:?}");
        Self { response, unread: Vec::new(), last_id: String::new() }
    }

    /// The next event's name and data.
    pub async fn next(&mut self) -> (String, Value) {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(within("an event", self.response.chunk()).await.unwrap().unwrap());
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            self.last_id = field("id: ").unwrap_or(&self.last_id).into();
            if let Some(data) = field("data: ") {
                return (field("event: ").unwrap_or("message").into(), serde_json::from_str(data).unwrap());
            }
        }
    }

    /// The items of a list in each message, up to the message in which one has this value in this field.
    pub async fn until(&mut self, list: &str, field: &str, last: &str) -> Vec<Value> {
        let mut items: Vec<Value> = Vec::new();
        let reading = async {
            while items.iter().all(|item| item[field] != last) {
                let (name, data) = self.next().await;
                assert_eq!(name, "message", "{data}");
                items.extend(data[list].as_array().into_iter().flatten().cloned());
            }
        };
        within(last, reading).await;
        items
    }

    /// The reason that the stream ends with.
    pub async fn failure(&mut self) -> String {
        let reading = async {
            loop {
                let (name, data) = self.next().await;
                if name == "failure" {
                    return data["details"][0]["debug"]["reason"].as_str().unwrap().into();
                }
            }
        };
        within("the stream to fail", reading).await
    }
}

/// One message of a Connect stream.
pub fn framed(message: Value) -> Vec<u8> {
    let text = message.to_string();
    [&[0][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}
