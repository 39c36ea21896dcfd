//! A program and its arguments, checked before any command depends on it.

use std::{
    env,
    ffi::OsString,
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};
use tokio::process::Command;

use super::group::SHELL;
use crate::model::DeviceId;

pub struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidProgram {
    #[error("The program {0:?} was not found. Give its path, such as ./unlock.sh, or put it on PATH.")]
    Missing(PathBuf),
    #[error("The program {0:?} is not executable. Run chmod +x on it.")]
    NotExecutable(PathBuf),
    #[error("The script {0:?} has Windows line endings, so it cannot run. Save it with LF endings.")]
    CarriageReturn(PathBuf),
    #[error("The script {0:?} begins with a byte order mark, so it cannot run. Save it without one.")]
    ByteOrderMark(PathBuf),
    #[error("{SHELL} is missing, and it is needed to end programs if this worker dies. Install a shell.")]
    NoShell,
}

impl Program {
    /// A name with no slash is looked up on `PATH`, once.
    pub fn new(name: impl Into<PathBuf>, arguments: Vec<OsString>) -> Result<Self, InvalidProgram> {
        let name = name.into();
        let mut places: Vec<_> = if name.components().count() > 1 {
            vec![name.clone()]
        } else {
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .map(|folder| folder.join(&name))
                .collect()
        };
        places.retain(|path| path.is_file());
        let Some(path) = places.iter().find(|path| access(*path, Access::EXEC_OK).is_ok()).cloned() else {
            return Err(places.pop().map_or(InvalidProgram::Missing(name), InvalidProgram::NotExecutable));
        };
        let beginning = beginning(&path);
        let first_line = beginning.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if first_line.starts_with(b"\xef\xbb\xbf") {
            return Err(InvalidProgram::ByteOrderMark(path));
        }
        if first_line.starts_with(b"#!") && first_line.ends_with(b"\r") {
            return Err(InvalidProgram::CarriageReturn(path));
        }
        if !Path::new(SHELL).is_file() {
            return Err(InvalidProgram::NoShell);
        }
        Ok(Self { path, arguments })
    }

    pub(super) fn command(&self, device: &DeviceId) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).env("ACTONCE_DEVICE_ID", device.as_str());
        command.env_remove("ACTONCE_TOKEN").env_remove("ACTONCE_PAYLOAD_FILE");
        command
    }
}

/// Empty if it cannot be read, which does not keep a binary from running.
fn beginning(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut bytes));
    bytes
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(formatter)
    }
}
