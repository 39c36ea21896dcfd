//! A file that stands in for 16 KiB of NOR flash.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashError, NorFlashErrorKind, ReadNorFlash};

const SIZE: usize = 16 * 1024;

pub struct FileFlash(File);

#[derive(Debug)]
pub struct FileError(#[allow(dead_code, reason = "it is shown through Debug")] pub io::Error);

impl NorFlashError for FileError {
    fn kind(&self) -> NorFlashErrorKind {
        NorFlashErrorKind::Other
    }
}

impl FileFlash {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.lock()?;
        match file.metadata()?.len() {
            0 => file.set_len(SIZE as u64)?,
            size if size == SIZE as u64 => {}
            _ => return Err(io::Error::other(format!("{:?} is not a flash image.", path.as_ref()))),
        }
        Ok(Self(file))
    }

    fn store(&self, offset: u32, bytes: &[u8]) -> Result<(), FileError> {
        self.0.write_all_at(bytes, offset.into()).and_then(|()| self.0.sync_data()).map_err(FileError)
    }
}

impl ErrorType for FileFlash {
    type Error = FileError;
}

impl ReadNorFlash for FileFlash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), FileError> {
        self.0.read_exact_at(bytes, offset.into()).map_err(FileError)
    }

    fn capacity(&self) -> usize {
        SIZE
    }
}

impl NorFlash for FileFlash {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 4096;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), FileError> {
        self.store(from, &vec![0xff; (to - from) as usize])
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), FileError> {
        self.store(offset, bytes)
    }
}
