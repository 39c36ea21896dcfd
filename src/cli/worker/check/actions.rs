//! The file in which actions leave their mark. It is the only evidence of what really ran.

use std::{
    fs::{self, File},
    io,
    path::{self, Path, PathBuf},
};

use anyhow::Context;

pub struct Actions(PathBuf);

impl Actions {
    /// Lines that are there already do no harm, since each check makes new command IDs.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let opened = if path.is_file() { File::open(path) } else { File::create_new(path) };
        let path = opened.and_then(|_| path::absolute(path)).with_context(|| {
            format!("Cannot use {} for the actions. Give --actions an ordinary file", path.display())
        })?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The lines with this ID. They may say more, as those of a serial console do.
    pub fn count(&self, command_id: &str) -> io::Result<usize> {
        let bytes = fs::read(&self.0)?;
        Ok(String::from_utf8_lossy(&bytes).lines().filter(|line| line.contains(command_id)).count())
    }
}
