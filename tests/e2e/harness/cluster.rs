//! PostgreSQL clusters on loopback, run by the launcher of `actonce dev`.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
    sync::LazyLock,
};

use actonce::cli::dev::{self, Installation, Postgres};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Database, Port, program, scratch};

static PASSWORD: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

/// A cluster of a test's own, to restart, promote or restore. Other tests use `Database::fresh`.
pub struct Cluster {
    running: Option<Postgres>,
    files: dev::Cluster,
    port: Port,
    /// Each is `name=value`. They take effect at the next start.
    pub settings: Vec<String>,
    _folder: TempDir,
}

impl Cluster {
    pub fn start(settings: &[&str]) -> Self {
        let mut cluster = Self::empty(settings);
        cluster.files.create("initdb", &[dev::Cluster::INITDB, &["--no-sync"]].concat()).unwrap();
        // The `password` method leaves the hashing to the server, which is not a debug build.
        let rules = "local all all trust\nhost all,replication all 127.0.0.1/32 password\n";
        cluster.write_file("pg_hba.conf", rules);
        cluster.restart();
        let socket = cluster.running.as_ref().unwrap().url();
        let statement = format!("ALTER ROLE actonce PASSWORD '{}'", *PASSWORD);
        assert!(program(cluster.program("psql"), &["-Xqc", &statement, &socket]).status().unwrap().success());
        cluster
    }

    fn empty(settings: &[&str]) -> Self {
        let folder = scratch();
        let installation = Installation::find(&dev::Cluster::data_in(folder.path())).unwrap();
        let files = dev::Cluster::new(installation, folder.path()).unwrap();
        let settings = settings.iter().map(ToString::to_string).collect();
        Self { running: None, files, port: Port::reserve(), settings, _folder: folder }
    }

    /// A base backup as of now, on its own port and not yet started.
    pub fn backup(&self) -> Self {
        self.copy(&[])
    }

    /// A running standby that follows this cluster.
    pub fn standby(&self) -> Self {
        let mut standby = self.copy(&["--write-recovery-conf"]);
        standby.restart();
        standby
    }

    fn copy(&self, options: &[&str]) -> Self {
        let mut copy = Self::empty(&[]);
        copy.settings.clone_from(&self.settings);
        let source = self.database().url();
        let arguments = [&["--checkpoint=fast", "--no-sync", "--dbname", &source], options].concat();
        copy.files.create("pg_basebackup", &arguments).unwrap();
        copy
    }

    pub async fn promote(&self) {
        assert!(self.database().value::<bool>("SELECT pg_promote()").await);
    }

    /// Stops this cluster, and starts a backup of it at the same address.
    pub fn restore(&mut self, mut backup: Self) {
        self.stop();
        std::mem::swap(&mut self.port, &mut backup.port);
        *self = backup;
        self.restart();
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Ends it without a checkpoint.
    pub fn crash(&mut self) {
        if let Some(mut postgres) = self.running.take() {
            postgres.stop(Signal::QUIT);
        }
    }

    /// Starts it, after stopping it if it is running.
    pub fn restart(&mut self) {
        self.stop();
        let listening = ["listen_addresses=127.0.0.1".into(), format!("port={}", self.address().port())];
        self.running =
            Some(Postgres::start(&self.files, &[&listening, &self.settings[..]].concat()).unwrap());
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The database that every cluster begins with.
    pub fn database(&self) -> Database {
        Database { address: self.address(), name: "postgres".into(), password: PASSWORD.clone() }
    }

    /// The path of `psql`, `pg_dump` or another of PostgreSQL's programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.files.installation.program(name)
    }

    /// Writes a file in the data folder, for the server's user alone.
    pub fn write_file(&self, name: &str, text: &str) {
        let (owner, path) = (fs::metadata(self.files.data()).unwrap(), self.files.data().join(name));
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- {}", self.files.last_words());
        }
        self.crash();
    }
}
