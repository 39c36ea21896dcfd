//! A running private PostgreSQL server, which never outlives this process.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    Cluster,
    cluster::{DATA, POLL},
};

/// Its input closes when this process ends, even by `kill -9`. Committed work survives a QUIT.
const WATCH: &str = r#"trap '' HUP; read -r _; kill -QUIT "$0"; kill -CONT "$0"; rm -rf "$1""#;

/// Dropping it stops the server.
pub struct Postgres {
    server: Child,
    watcher: Option<Child>,
    socket_folder: String,
    port: String,
}

impl Postgres {
    /// Blocks until the server takes connections. It listens on no TCP port unless `settings`, each
    /// `name=value`, say so.
    pub fn start(cluster: &Cluster, settings: &[String]) -> anyhow::Result<Self> {
        let log = cluster.take_over()?;
        let socket_folder = cluster.make_socket_folder()?;

        let mut command = cluster.command("postgres", DATA, log)?;
        command.args(["-k", &socket_folder, "-c", "listen_addresses=", "-c", "fsync=on"]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        // Ctrl-C must not reach it, as the drain that follows still needs the database.
        let server = command.process_group(0).spawn().context("PostgreSQL could not be started")?;
        let mut postgres = Self { server, watcher: None, socket_folder, port: String::new() };

        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCH, &postgres.server.id().to_string(), &postgres.socket_folder]);
        watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        postgres.watcher = Some(watcher.process_group(0).spawn()?);

        while !matches!(cluster.status_line(7).as_deref(), Some("ready" | "standby")) {
            if postgres.has_ended() {
                bail!("PostgreSQL did not start. {}", cluster.last_words());
            }
            std::thread::sleep(POLL);
        }
        postgres.port = cluster.status_line(3).context("PostgreSQL stopped as soon as it had started")?;
        Ok(postgres)
    }

    /// Reaches the database `postgres` through the private socket.
    pub fn url(&self) -> String {
        format!("postgres:///postgres?user=actonce&host={}&port={}", self.socket_folder, self.port)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.server.try_wait(), Ok(None))
    }

    /// Stops the server and waits for it: INT is a clean shutdown, and QUIT is as good as a crash.
    pub fn stop(&mut self, signal: Signal) {
        // Each of these fails only if it is done already.
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.server), signal);
            let _ = self.server.wait();
        }
        if let Some(mut watcher) = self.watcher.take() {
            let _ = watcher.kill();
            let _ = watcher.wait();
        }
        let _ = std::fs::remove_dir_all(&self.socket_folder);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop(Signal::INT);
    }
}
