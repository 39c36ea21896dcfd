//! Hands a command's opaque bytes to the program, as a file that only this user can read.

use std::{
    env,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use uuid::Uuid;

/// Removed when dropped.
pub struct PayloadFile(PathBuf);

impl PayloadFile {
    /// `None` for an empty payload.
    pub fn write(payload: &[u8]) -> io::Result<Option<Self>> {
        if payload.is_empty() {
            return Ok(None);
        }
        let path = env::temp_dir().join(format!("actonce-payload-{}", Uuid::new_v4()));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let written = Self(path);
        file.write_all(payload)?;
        Ok(Some(written))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PayloadFile {
    fn drop(&mut self) {
        // The program may have moved it.
        let _ = fs::remove_file(&self.0);
    }
}
