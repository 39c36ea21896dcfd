//! `actonce token`: through a server, or straight on the database.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use tonic::Request;

use super::{
    database::Database,
    input::{self, Label},
    json::{self, Json},
    output, pages,
    remote::Remote,
    wording,
};
use crate::{
    api::TokenApi,
    auth::{Principal, Role, Tokens},
    model::{Actor, Fleet, parse_duration},
    wire::{
        pb::{self, token_service_client::TokenServiceClient, token_service_server::TokenService},
        time::duration_to_wire,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The fleet. Through a server, it can only be your own token's. [default: default]
    #[arg(long, env = "ACTONCE_FLEET", global = true)]
    fleet: Option<Fleet>,
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Makes a token, and prints it this once.
    Create {
        /// The actor in the audit log.
        name: String,
        #[arg(long, value_parser = input::word::<Role>())]
        role: Role,
        #[command(flatten)]
        limits: Limits,
        /// Requests a second on each replica. [default: 100000]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        rate: Option<u32>,
        /// Open calls and streams on each replica. [default: 10000]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        concurrency: Option<u32>,
        /// It expires after this long, such as 90d. By default it does not.
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Lists the fleet's tokens, without their secrets.
    List,
    /// Gives a token a new secret, and prints it this once.
    Rotate {
        name: String,
        /// How long the old secret still works. By default it ends now.
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        overlap: Option<Duration>,
        /// A new life, from now. By default the expiry stays.
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Deletes a token and those that it minted, and ends their streams.
    Revoke { name: String },
}

#[derive(clap::Args)]
struct Limits {
    /// Limits it to these devices. One that ends in * stands for all that begin like it.
    #[arg(long = "device", value_name = "ID")]
    devices: Vec<String>,
    /// Limits it to devices that have all of these labels.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = input::label)]
    labels: Vec<Label>,
    /// Limits it to these command types. One may end in *.
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
}

enum Way {
    Server(Remote),
    Database(TokenApi<Tokens>, Principal),
}

macro_rules! ask {
    ($way:expr, $call:ident, $request:expr) => {
        match $way {
            Way::Server(remote) => {
                remote.ask(TokenServiceClient::new(remote.server()?.connection()).$call($request)).await?
            }
            Way::Database(service, owner) => {
                let mut request = Request::new($request);
                request.extensions_mut().insert(owner.clone());
                let reply = service.$call(request).await;
                reply.map_err(|status| anyhow::anyhow!("{}", status.message()))?.into_inner()
            }
        }
    };
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let way = &self.way().await?;
        let fleet = self.fleet.as_deref().unwrap_or_default().to_owned();
        match self.action {
            Action::Create { name, role, limits, rate, concurrency, ttl } => {
                let labels = input::labels(limits.labels)?;
                let request = pb::CreateTokenRequest {
                    name,
                    role: pb::Role::from(role).into(),
                    limits: Some(pb::TokenLimits { device_ids: limits.devices, labels, types: limits.types }),
                    ttl: ttl.map(duration_to_wire),
                    rate: rate.unwrap_or_default(),
                    concurrency: concurrency.unwrap_or_default(),
                    fleet,
                };
                let created = ask!(way, create_token, request);
                say_secret(self.json, created.secret, created.token)?;
            }
            Action::Rotate { name, overlap, ttl } => {
                let (overlap, ttl) = (overlap.map(duration_to_wire), ttl.map(duration_to_wire));
                let rotated = ask!(way, rotate_token, pb::RotateTokenRequest { name, overlap, ttl, fleet });
                say_secret(self.json, rotated.secret, rotated.token)?;
            }
            Action::Revoke { name } => {
                ask!(way, revoke_token, pb::RevokeTokenRequest { name: name.clone(), fleet });
                if self.json.wanted {
                    json::say(&serde_json::json!({ "revoked": name }))?;
                } else {
                    output::say(format_args!("Revoked {name}."))?;
                }
            }
            Action::List => list(way, fleet, self.json).await?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// `DATABASE_URL` may be another program's, so it gives way to a server or a token that is named.
    async fn way(&self) -> anyhow::Result<Way> {
        if !self.database.is_named() && (self.remote.is_named() || !self.database.is_known()) {
            return Ok(Way::Server(self.remote.clone()));
        }
        let fleet = self.fleet.clone().unwrap_or_else(|| Fleet::trusted(Fleet::DEFAULT));
        let map = self.database.map(false)?;
        let (home, main) = (map.of(&fleet), &map.main().store);
        // The first token may come before the first server.
        let is_creating = matches!(self.action, Action::Create { .. });
        if is_creating {
            home.store.migrate().await?;
        }
        super::database::check_schema(&home.store).await?;
        if home.is_main() || home.store.has_accepted(&fleet).await? {
            home.store.check_home_of(&fleet).await?;
        } else if is_creating {
            main.migrate().await.context("A fleet's first token needs the main database too")?;
            home.store.accept(&fleet, main).await?;
        } else {
            home.store.may_accept(&fleet, main).await?;
        }
        let (tokens, _) = Tokens::new(home.store.clone());
        Ok(Way::Database(TokenApi(tokens), Principal::owner(fleet, Actor::trusted("database"))))
    }
}

fn say_secret(json: Json, secret: String, token: Option<pb::Token>) -> anyhow::Result<()> {
    if !json.wanted {
        return output::say(secret);
    }
    let mut line = json::of("Token", &token.unwrap_or_default())?;
    line["secret"] = secret.into();
    json::say(&line)
}

async fn list(way: &Way, fleet: String, json: Json) -> anyhow::Result<()> {
    let tokens = pages::collect(None, async |_, page_token| {
        let page = ask!(way, list_tokens, pb::ListTokensRequest { fleet: fleet.clone(), page_token });
        Ok((page.tokens, page.next_page_token))
    })
    .await?;
    if json.wanted {
        return json::say_each("Token", &tokens);
    }
    if tokens.is_empty() {
        output::note("This fleet has no tokens. Make one with `actonce token create`.");
        return Ok(());
    }
    output::table(
        ["NAME", "ROLE", "EXPIRES", "DEVICES", "LABELS", "TYPES", "CREATOR"],
        tokens.into_iter().map(row),
    )
}

fn row(token: pb::Token) -> [String; 7] {
    let role = token.role().as_str_name().trim_start_matches("ROLE_").to_lowercase();
    let expiry = if token.expire_time.is_some() { wording::time(token.expire_time) } else { "never".into() };
    let pb::TokenLimits { device_ids, labels, types } = token.limits.unwrap_or_default();
    [token.name, role, expiry, device_ids.join(" "), wording::labels(&labels), types.join(" "), token.creator]
}
