//! Child processes, with their output kept.

use std::{
    ffi::OsStr,
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{eventually, janitor, scratch};

/// The binary under test. `ACTONCE_TEST_BINARY` names another, such as an optimised one.
pub fn actonce(arguments: &[&str]) -> Command {
    let chosen = std::env::var_os("ACTONCE_TEST_BINARY").map(|path| fs::canonicalize(path).unwrap());
    program(chosen.unwrap_or_else(|| env!("CARGO_BIN_EXE_actonce").into()), arguments)
}

/// Any program, shielded from the settings of whoever runs the tests.
pub fn program(path: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(path);
    command.args(arguments).stdin(Stdio::null());
    for (name, _) in std::env::vars() {
        let is_setting =
            ["ACTONCE_", "OTEL_", "PG", "DATABASE_URL", "TRACE"].iter().any(|start| name.starts_with(start));
        if is_setting && name != "ACTONCE_POSTGRES_BIN" {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end.
pub async fn run(command: Command) -> Output {
    Process::spawn(command).exit().await
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Asserts that it printed this, on either stream and in any letter case.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let printed = format!("{}{}", self.stdout, self.stderr).to_lowercase();
        assert!(printed.contains(&text.to_lowercase()), "{text:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

pub struct Process {
    command: Command,
    child: Child,
    logs: TempDir,
    earlier_runs: String,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let logs = scratch();
        Self { child: launch(&mut command, &logs), command, logs, earlier_runs: String::new() }
    }

    /// Kills it if it is running, and runs the same command again with empty output.
    pub fn respawn(&mut self) {
        self.kill();
        self.earlier_runs += &format!("{}{}(restarted)\n", self.stdout(), self.stderr());
        self.child = launch(&mut self.command, &self.logs);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{:?} has ended", self.command);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> Output {
        self.signal(Signal::TERM);
        self.exit().await
    }

    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    pub async fn exit(&mut self) -> Output {
        let what = format!("{:?} to exit", self.command);
        let status = eventually(&what, async || self.child.try_wait().unwrap()).await;
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits for a whole line with this text, on either stream, and returns what follows the text.
    pub async fn wait_for_line(&mut self, text: &str) -> String {
        eventually(&format!("the output {text:?}"), async || {
            let running = self.is_running();
            let streams = [self.stdout(), self.stderr()];
            let rest = streams.iter().find_map(|printed| printed.split_once(text)?.1.split_once('\n'));
            assert!(running || rest.is_some(), "It ended without printing {text:?}.");
            rest.map(|(line, _)| line.to_owned())
        })
        .await
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(stream)).unwrap()).into_owned()
    }
}

fn launch(command: &mut Command, logs: &TempDir) -> Child {
    let [stdout, stderr] = ["stdout", "stderr"].map(|stream| File::create(logs.path().join(stream)).unwrap());
    janitor::adopt(command);
    command.stdout(stdout).stderr(stderr).spawn().unwrap_or_else(|error| {
        panic!(
            "{:?} could not be run: {error}. scripts/test installs what is missing.",
            command.get_program()
        )
    })
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let printed = format!("{}{}{}", self.earlier_runs, self.stdout(), self.stderr());
            let end = &printed[printed.floor_char_boundary(printed.len().saturating_sub(8000))..];
            eprintln!("---- {:?}\n{end}", self.command.get_args().collect::<Vec<_>>());
        }
    }
}
