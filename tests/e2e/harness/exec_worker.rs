//! `actonce worker exec`, with a program that records each time it really runs.

use std::{
    fs,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use super::{Process, Server, actonce, scratch, until};

const PROGRAM: &str = r#"printf '%s\n' "$ACTONCE_COMMAND_ID" >>runs
while [ -e hold ]; do sleep 0.02; done
. ./ending"#;

/// It is also a [`Process`], to kill, terminate, freeze or respawn on the same journal.
pub struct ExecWorker {
    process: Process,
    folder: TempDir,
}

impl ExecWorker {
    /// Waits until the server knows that it serves these devices.
    pub async fn start(server: &Server, id: &str, devices: &[&str]) -> Self {
        let worker = Self::spawn(&server.url(), id, devices, |_| {});
        server.wait_for_worker(id, devices).await;
        worker
    }

    /// Does not wait. `adjust` can add options and variables.
    pub fn spawn(url: &str, id: &str, devices: &[&str], adjust: impl FnOnce(&mut Command)) -> Self {
        let folder = scratch();
        fs::write(folder.path().join("runs"), "").unwrap();
        fs::write(folder.path().join("ending"), "cat").unwrap();
        let mut command = actonce(&["worker", "exec", "--server", url, "--id", id, "--journal", "journal"]);
        command.args(devices.iter().flat_map(|device| ["--device", device])).current_dir(&folder);
        adjust(&mut command);
        command.args(["--", "/bin/sh", "-c", PROGRAM]);
        Self { process: Process::spawn(command), folder }
    }

    /// A file in the program's working folder, such as `journal`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The command ID of each run so far, in order.
    pub fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.path("runs")).unwrap().lines().map(Into::into).collect()
    }

    pub async fn wait_for_runs(&self, count: usize) {
        until(&format!("{count} runs of the program"), async || self.runs().len() >= count).await;
    }

    /// From now on the program stops in mid-action, after it has recorded its run.
    pub fn hold(&self) {
        fs::write(self.path("hold"), "").unwrap();
    }

    pub fn release(&self) {
        fs::remove_file(self.path("hold")).unwrap();
    }

    /// The shell lines that the program ends with, such as `exit 75`. At first it echoes its params.
    pub fn end_with(&self, lines: &str) {
        fs::write(self.path("ending.new"), lines).unwrap();
        fs::rename(self.path("ending.new"), self.path("ending")).unwrap();
    }
}

impl Deref for ExecWorker {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for ExecWorker {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
