//! PgBouncer in transaction mode, in front of a database.

use std::fs;

use tempfile::TempDir;

use super::{Database, Port, Process, program, scratch};

pub struct Pooler {
    /// The database's URL by way of the pooler.
    pub url: String,
    _held: (Process, Port, TempDir),
}

impl Pooler {
    /// Clients take turns on `connections` sessions, so whatever relies on session state fails.
    pub async fn start(database: &Database, connections: usize) -> Self {
        let (port, folder) = (Port::reserve(), scratch());
        let Database { address, name, password } = database;
        // It refuses to run as root.
        let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
        let settings = format!(
            "[databases]\n{name} = host={} port={} user=actonce password={password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = {connections}\nserver_round_robin = 1\n{user}\n",
            address.ip(),
            address.port(),
            port.address.port(),
        );
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(folder.path().join("users"), format!("\"actonce\" \"{password}\"\n")).unwrap();
        let mut command = program("pgbouncer", &["pgbouncer.ini"]);
        command.current_dir(&folder).env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let mut process = Process::spawn(command);
        process.wait_for_line("process up").await;
        Self { url: database.url_through(port.address), _held: (process, port, folder) }
    }
}
