//! A private PostgreSQL cluster on disk: creating it, and taking it over from an earlier run.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use uuid::Uuid;

use super::Installation;

pub(super) const DATA: &str = "data";
/// A new cluster is built here, so that an interrupted start leaves no half of one.
const UNFINISHED: &str = "data.new";
const LOG: &str = "postgres.log";
const SOCKET_FOLDER: &str = "/tmp/actonce-";
const TAKEOVER_TIME: Duration = Duration::from_secs(60);
pub(super) const POLL: Duration = Duration::from_millis(20);

/// A folder with a cluster's `data` and its log. One process at a time may use it.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub installation: Installation,
    folder: PathBuf,
}

impl Cluster {
    /// Trust is safe here, as the only way in is a socket in a private folder.
    pub const INITDB: &[&str] =
        &["--username=actonce", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"];

    pub fn data_in(folder: &Path) -> PathBuf {
        folder.join(DATA)
    }

    pub fn new(installation: Installation, folder: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o711)))
            .with_context(|| format!("{folder:?} cannot be written. Choose another folder"))?;
        Ok(Self { installation, folder: std::path::absolute(folder)? })
    }

    pub fn data(&self) -> PathBuf {
        Self::data_in(&self.folder)
    }

    /// Fills the data folder by running `initdb` or `pg_basebackup`.
    pub fn create(&self, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
        let log = self.take_over()?;
        let unfinished = self.folder.join(UNFINISHED);
        unless_absent(fs::remove_dir_all(&unfinished))?;
        self.make_private_folder(&unfinished)?;
        if !self.command(program, UNFINISHED, log)?.args(arguments).status()?.success() {
            bail!("{program} could not create the database. {}", self.last_words());
        }
        fs::rename(unfinished, self.data())?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    /// Waits until nothing from an earlier run is alive, and returns the log, emptied and locked.
    ///
    /// Every PostgreSQL process inherits the log, and so holds its lock. That tells a live server from
    /// a dead one, which the ID in `postmaster.pid` cannot after a reboot or in a container.
    pub(super) fn take_over(&self) -> anyhow::Result<File> {
        let path = self.folder.join(LOG);
        let log = (File::options().create(true).append(true).mode(0o600).open(&path))
            .with_context(|| format!("{path:?} cannot be written. Run this as the user who made it"))?;
        let old_socket_folder = self.status_line(4);
        let (began, mut asked) = (Instant::now(), false);
        loop {
            match log.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if began.elapsed() < TAKEOVER_TIME => {}
                Err(TryLockError::WouldBlock) => {
                    bail!("An earlier PostgreSQL in {:?} does not stop. End it, then try again.", self.data())
                }
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("{path:?} cannot be locked"));
                }
            }
            let server = self.status_line(0).and_then(|id| Pid::from_raw(id.parse::<i32>().ok()?.max(0)));
            if let Some(server) = server.filter(|_| !asked) {
                asked = kill_process(server, Signal::INT).is_ok();
            }
            std::thread::sleep(POLL);
        }
        unless_absent(fs::remove_file(self.data().join("postmaster.pid")))?;
        if let Some(folder) = old_socket_folder.filter(|path| is_socket_folder(path)) {
            // It may be gone, or after a reboot be someone else's.
            let _ = fs::remove_dir_all(folder);
        }
        log.set_len(0)?;
        Ok(log)
    }

    /// A line of the file in which a running server describes itself.
    pub(super) fn status_line(&self, index: usize) -> Option<String> {
        Some(
            fs::read_to_string(self.data().join("postmaster.pid"))
                .ok()?
                .lines()
                .nth(index)?
                .trim()
                .to_owned(),
        )
    }

    /// A socket's path has room for about 100 bytes, so it cannot be in the data folder or in TMPDIR.
    pub(super) fn make_socket_folder(&self) -> anyhow::Result<String> {
        let folder = format!("{SOCKET_FOLDER}{}", Uuid::new_v4().simple());
        self.make_private_folder(folder.as_ref())?;
        Ok(folder)
    }

    fn make_private_folder(&self, path: &Path) -> anyhow::Result<()> {
        let (user, group) = self.installation.account.unzip();
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
            .create(path)
            .and_then(|()| chown(path, user, group))
            .with_context(|| format!("{path:?} cannot be made for PostgreSQL"))
    }

    /// One of PostgreSQL's programs, working on the folder `data` and writing to `log`.
    pub(super) fn command(&self, program: &str, data: &str, log: File) -> anyhow::Result<Command> {
        let program = self.installation.program(program);
        let mut command;
        if self.installation.account.is_some() && cfg!(target_os = "linux") {
            // The folder may lie where the other user cannot go, such as root's home. Handing it over
            // already open lets that user in without opening up anything above it.
            command = self.installation.command(Path::new("/bin/sh"));
            command.args(["-c", r#"exec "$0" "$@" 9<&0 </dev/null"#]).arg(program);
            command.stdin(File::open(&self.folder)?).arg("-D").arg(Path::new("/proc/self/fd/9").join(data));
        } else {
            command = self.installation.command(&program);
            command.stdin(Stdio::null()).arg("-D").arg(self.folder.join(data));
        }
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    /// The end of the log, for an error message.
    pub fn last_words(&self) -> String {
        let path = self.folder.join(LOG);
        let log = fs::read(&path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        format!("{path:?} ends with:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"))
    }
}

fn is_socket_folder(path: &str) -> bool {
    path.strip_prefix(SOCKET_FOLDER).is_some_and(|id| Uuid::try_parse(id).is_ok())
}

fn unless_absent(removal: std::io::Result<()>) -> std::io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
