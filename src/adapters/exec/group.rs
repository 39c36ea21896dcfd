//! Runs a program in a process group that cannot outlive the worker.
//!
//! The group's leader is a guard: a shell that waits on a pipe from the worker and kills the group
//! when the pipe closes. So even after `kill -9`, a restarted worker never finds a lane's program
//! still running.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group},
};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use super::capture::Capture;

pub const SHELL: &str = "/bin/sh";
const GUARD: &str = "trap '' TERM INT HUP; read -r _; kill -s KILL 0";

/// Errors that prove that the program never ran. Tokio's spawn can also fail after it has started.
const BEFORE_EXEC: [Errno; 11] = [
    Errno::NOENT,
    Errno::ACCESS,
    Errno::PERM,
    Errno::NOEXEC,
    Errno::NOTDIR,
    Errno::LOOP,
    Errno::TXTBSY,
    Errno::TOOBIG,
    Errno::AGAIN,
    Errno::MFILE,
    Errno::NFILE,
];

/// Dropping it closes the pipe, which kills the group.
pub struct Group {
    /// Until it is reaped, the group's ID cannot pass to another process.
    guard: Child,
    id: Pid,
}

pub enum StartError {
    NotStarted(io::Error),
    /// It may have started, and cannot be watched.
    Lost(io::Error),
}

pub struct Running<'a> {
    group: &'a Group,
    child: Child,
    input: Vec<u8>,
}

pub struct Exit {
    pub status: ExitStatus,
    /// Its time ran out.
    pub killed: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        let mut guard = Command::new(SHELL);
        guard.args(["-c", GUARD]).env_clear().process_group(0);
        let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let id = guard.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { guard, id: id.ok_or_else(|| io::Error::other("the guard has no process ID"))? })
    }

    /// Has the command start in this group.
    pub fn admit(&self, command: &mut Command) {
        command.process_group(self.id.as_raw_nonzero().get()).kill_on_drop(true);
    }

    pub fn start(&self, mut command: Command, input: Vec<u8>) -> Result<Running<'_>, StartError> {
        self.admit(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().map_err(|error| match Errno::from_io_error(&error) {
            Some(errno) if BEFORE_EXEC.contains(&errno) => StartError::NotStarted(error),
            _ => StartError::Lost(error),
        })?;
        Ok(Running { group: self, child, input })
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if nobody is left whom we may signal.
        let _ = kill_process_group(self.id, signal);
    }

    /// Ends the guard alone, so that what the program left in the background lives on.
    pub async fn disband(mut self) {
        // Waiting would close the pipe, but the guard is killed first.
        let _ = self.guard.kill().await;
    }
}

impl Running<'_> {
    /// Waits for the exit, not for the end of output, which a background child can put off for ever.
    /// If `timed_out` ends first, the group is killed.
    pub async fn wait(self, timed_out: impl Future<Output = ()>) -> io::Result<Exit> {
        let Self { group, mut child, input } = self;
        let stdin = child.stdin.take();
        let (mut stdout, mut stderr) = (Capture::new(child.stdout.take()), Capture::new(child.stderr.take()));
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program need not read its input.
                let _ = stdin.write_all(&input).await;
            }
        };
        let pipes = async {
            tokio::join!(feed, stdout.fill(), stderr.fill());
            std::future::pending::<std::convert::Infallible>().await
        };
        let killed = tokio::select! {
            biased;
            status = child.wait() => status.map(|_| false)?,
            () = timed_out => true,
            never = pipes => match never {},
        };
        if killed {
            group.signal(Signal::KILL);
            // It may have left the group. If it cannot be killed, the lane waits for it.
            let _ = child.start_kill();
        }
        Ok(Exit { status: child.wait().await?, killed, stdout: stdout.finish(), stderr: stderr.finish() })
    }
}
