//! `actonce dev`: a private PostgreSQL, a server and demo devices in one process.

mod cluster;
mod demo;
mod demo_devices;
mod installation;
mod postgres;

use std::{
    env,
    fs::{DirBuilder, File, TryLockError},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use tokio::{net::TcpListener, task::block_in_place};
use tokio_util::sync::CancellationToken;

pub use self::{cluster::Cluster, installation::Installation, postgres::Postgres};
use super::{output, signals, telemetry};
use crate::{client, server};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The address to serve on. It must be loopback, as there are no tokens.
    #[arg(long, env = "ACTONCE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7411")]
    listen: String,
    /// Where the database and the demo's journals are kept. [default: ~/.local/share/actonce/dev]
    #[arg(long, env = "ACTONCE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Leaves the demo devices out.
    #[arg(long, env = "ACTONCE_NO_DEMO", value_parser = clap::builder::FalseyValueParser::new())]
    no_demo: bool,
    #[command(flatten)]
    pages: super::serve::Pages,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let folder =
            self.data_dir.or_else(usual_folder).context("There is no home folder. Set --data-dir.")?;
        let _lock = claim(&folder)?;
        let listener = listen(&self.listen).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let (cluster, mut postgres) = start_postgres(&folder.join("actonce-postgres")).await?;

        let stop = signals::stop_requested()?;
        let database_url = postgres.url();
        let metrics = Some(telemetry::install_metrics()?);
        let options = server::Options {
            metrics,
            no_auth: true,
            allowed_origins: self.pages.allow_origin,
            trace_url: self.pages.trace_url,
            ..Default::default()
        };
        let map = server::DatabaseMap::new(&database_url, &[], false)?;
        let server = server::Server::start(listener, map, options).await?;
        let server_may_stop = CancellationToken::new();
        let devices = async {
            // The server stops last, so that it can save what the demo devices report as they drain.
            let _then_the_server = server_may_stop.drop_guard_ref();
            let demo = if self.no_demo { None } else { Some(demo::start(&url, &folder).await?) };
            greet(&url, &folder, &database_url, demo.is_some())?;
            match demo {
                Some(demo) => demo.run_until(stop).await?,
                None => stop.await,
            }
            anyhow::Ok(())
        };
        let serving = server.run(server_may_stop.cancelled());
        tokio::select! {
            (stopped, ()) = async { tokio::join!(devices, serving) } => stopped?,
            () = ended(&mut postgres) => bail!("PostgreSQL has stopped. Run this again. {}", cluster.last_words()),
        };
        Ok(ExitCode::SUCCESS)
    }
}

fn usual_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("actonce/dev"))
}

/// The folder is ours until the file is closed.
fn claim(folder: &Path) -> anyhow::Result<File> {
    let lock = (DirBuilder::new().recursive(true).mode(0o711).create(folder))
        .and_then(|()| File::options().create(true).append(true).open(folder.join("dev.lock")))
        .with_context(|| format!("{folder:?} cannot be written. Choose another --data-dir"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("Another `actonce dev` is using {folder:?}. Stop it, or choose another --data-dir.")
        }
        Err(TryLockError::Error(error)) => {
            Err(error).context(format!("{folder:?} cannot be locked. Choose a --data-dir on a local disk"))
        }
    }
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let found = tokio::net::lookup_host(address).await;
    let found =
        found.with_context(|| format!("{address:?} is not an address. Write one like 127.0.0.1:7411"))?;
    let found: Vec<SocketAddr> = found.collect();
    ensure!(
        found.iter().all(|address| address.ip().is_loopback()),
        "`actonce dev` asks for no token, so it listens only on loopback, and {address} is not. \
         Use `actonce serve` to serve other machines."
    );
    TcpListener::bind(&*found).await.map_err(|error| {
        anyhow::anyhow!(
            "Cannot listen on {address}: {error}. Stop what is using it, or choose another with --listen."
        )
    })
}

async fn start_postgres(folder: &Path) -> anyhow::Result<(Cluster, Postgres)> {
    let downloading = || output::note("No suitable PostgreSQL is installed. Downloading one...");
    let installation = Installation::find_or_download(&Cluster::data_in(folder), downloading).await?;
    block_in_place(|| {
        let cluster = Cluster::new(installation, folder)?;
        if !cluster.data().exists() {
            output::note("Creating the database...");
            cluster.create("initdb", Cluster::INITDB)?;
        }
        let postgres = Postgres::start(&cluster, &[])?;
        Ok((cluster, postgres))
    })
}

async fn ended(postgres: &mut Postgres) {
    while !postgres.has_ended() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn greet(url: &str, folder: &Path, database_url: &str, with_demo: bool) -> anyhow::Result<()> {
    // After `cargo run`, the binary is not on the PATH.
    let program = env::args_os().next().map_or("actonce".into(), |name| name.to_string_lossy().into_owned());
    let export = if url == client::Server::DEFAULT_URL {
        String::new()
    } else {
        format!("  export ACTONCE_SERVER={url}\n")
    };
    let own_types = ["apply examples/catalog.toml", "devices"];
    let steps = if with_demo { demo::STEPS } else { &own_types };
    let steps: String = steps.iter().map(|step| format!("  {program} {step}\n")).collect();
    output::say(format_args!(
        "Listening on {url}\nConsole: {url}/\nData: {}\nSQL: psql '{database_url}'\n\nTry these in another terminal:\n\n\
         {export}{steps}\nCtrl-C stops it, and keeps the data.",
        folder.display()
    ))
}
