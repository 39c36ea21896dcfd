//! A running server, and ways to call it.

use std::{
    net::SocketAddr,
    ops::{Deref, DerefMut},
    process::Command,
};

use actonce::{client, wire::json::object_to_wire};
use tonic::Status;

use super::{
    Output, Port, Process, actonce, eventually,
    pb::{
        self, command_service_client::CommandServiceClient, device_service_client::DeviceServiceClient,
        fleet_service_client::FleetServiceClient,
    },
    run,
};

/// It is also a [`Process`], to kill, terminate or freeze.
pub struct Server {
    process: Process,
    port: Port,
}

impl Server {
    pub async fn start(database_url: &str) -> Self {
        Self::start_with(actonce(&["serve", "--no-auth", "--database-url", database_url])).await
    }

    /// Adds `--listen` to a `serve` or `dev` command, and waits until it listens.
    pub async fn start_with(mut command: Command) -> Self {
        let port = Port::reserve();
        command.args(["--listen", &port.address.to_string()]);
        let mut server = Self { process: Process::spawn(command), port };
        server.wait_for_line("Listening on ").await;
        server
    }

    /// Kills it if it is running, and starts it again on the same port.
    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_for_line("Listening on ").await;
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// A subcommand that is aimed at this server, not yet run.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = actonce(arguments);
        command.env("ACTONCE_SERVER", self.url());
        command
    }

    /// Runs a subcommand against this server.
    pub async fn cli(&self, arguments: &[&str]) -> Output {
        run(self.command(arguments)).await
    }

    /// A new connection, for any generated client.
    pub fn connection(&self) -> client::Connection {
        client::Server::new(&self.url()).unwrap().connection()
    }

    pub fn commands(&self) -> CommandServiceClient<client::Connection> {
        CommandServiceClient::new(self.connection())
    }

    pub fn devices(&self) -> DeviceServiceClient<client::Connection> {
        DeviceServiceClient::new(self.connection())
    }

    pub fn fleet(&self) -> FleetServiceClient<client::Connection> {
        FleetServiceClient::new(self.connection())
    }

    pub async fn apply(&self, catalog: &str) -> pb::ApplyCatalogResponse {
        let request = pb::ApplyCatalogRequest { toml: catalog.into(), dry_run: false };
        self.fleet().apply_catalog(request).await.unwrap().into_inner()
    }

    /// Submits without waiting for the outcome.
    pub async fn submit(&self, command: pb::CommandSpec) -> Result<pb::SubmitCommandResponse, Status> {
        let request = pb::SubmitCommandRequest { command: Some(command), wait: None };
        Ok(self.commands().submit_command(request).await?.into_inner())
    }

    pub async fn get(&self, id: &str) -> Result<pb::Command, Status> {
        let request = pb::GetCommandRequest { command_id: id.into(), wait: None };
        Ok(self.commands().get_command(request).await?.into_inner().command.unwrap())
    }

    /// Waits for a state. It fails at once on another outcome, unless that is unknown, which can settle.
    pub async fn wait_for(&self, id: &str, state: pb::State) -> pb::Command {
        let mut last = LastSeen(None);
        eventually(&format!("{id} to be {state:?}"), async || {
            let command = last.0.insert(self.get(id).await).as_ref().ok()?;
            let may_move = !command.done || command.state() == pb::State::Unknown;
            assert!(may_move || command.state() == state, "{id} will never be {state:?}.");
            (command.state() == state).then(|| command.clone())
        })
        .await
    }

    /// Waits until each device is served by this worker.
    pub async fn wait_for_worker(&self, worker: &str, devices: &[&str]) {
        for device in devices {
            eventually(&format!("{worker} to serve {device}"), async || {
                let found =
                    self.devices().get_device(pb::GetDeviceRequest { device_id: (*device).into() }).await;
                found.ok()?.into_inner().device?.worker_ids.into_iter().find(|id| id == worker)
            })
            .await;
        }
    }
}

struct LastSeen(Option<Result<pb::Command, Status>>);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- last seen\n{:?}", self.0);
        }
    }
}

impl Deref for Server {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub fn spec(id: &str, device: &str, kind: &str) -> pb::CommandSpec {
    pb::CommandSpec {
        command_id: id.into(),
        device_id: device.into(),
        r#type: kind.into(),
        ..Default::default()
    }
}

pub fn spec_with(id: &str, device: &str, kind: &str, params: serde_json::Value) -> pb::CommandSpec {
    pb::CommandSpec { params: Some(object_to_wire(params.as_object().unwrap())), ..spec(id, device, kind) }
}
