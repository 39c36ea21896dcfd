//! The program under check, when the check has started it and so can kill it.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use anyhow::Context;
use rustix::process::Signal;
use tokio::process::{Child, Command};

use crate::adapters::exec::Group;

/// Dropping it kills the program and its process group.
pub struct Launched {
    command: Command,
    child: Child,
    group: Group,
    /// Holds the journal and whatever its library keeps beside it.
    storage: PathBuf,
}

impl Launched {
    pub fn start(
        program: &OsStr,
        arguments: &[OsString],
        settings: Vec<(&str, OsString)>,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let storage = folder.join("storage");
        fs::create_dir(&storage)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(settings).env("ACTONCE_JOURNAL", storage.join("journal"));
        // Standard output is kept for the verdicts.
        command.env_remove("ACTONCE_TOKEN").stdin(Stdio::null()).stdout(io::stderr());
        let (child, group) =
            spawn(&mut command).with_context(|| format!("Cannot start {program:?}. Check its path"))?;
        Ok(Self { command, child, group, storage })
    }

    pub async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub fn terminate(&self) {
        self.group.signal(Signal::TERM);
    }

    pub async fn kill(&mut self) -> io::Result<()> {
        self.group.signal(Signal::KILL);
        // It may have left the group, or ended already.
        let _ = self.child.start_kill();
        self.exit().await.map(drop)
    }

    pub fn restart(&mut self) -> io::Result<()> {
        (self.child, self.group) = spawn(&mut self.command)?;
        Ok(())
    }

    /// Whether it keeps its journal where it was told to.
    pub fn uses_storage(&self) -> io::Result<bool> {
        Ok(fs::read_dir(&self.storage)?.next().is_some())
    }

    pub fn wipe(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.storage)?;
        fs::create_dir(&self.storage)
    }
}

fn spawn(command: &mut Command) -> io::Result<(Child, Group)> {
    let group = Group::new()?;
    group.admit(command);
    Ok((command.spawn()?, group))
}
