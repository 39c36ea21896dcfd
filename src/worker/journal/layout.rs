//! Opens, locks and creates the journal's one file: a header, the log's two halves, and the archive.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use redb::{BackendError, StorageBackend};
use uuid::Uuid;

pub const LOG_START: u64 = 4096;
pub const HALF_BYTES: u64 = 4 << 20;
const ARCHIVE_START: u64 = LOG_START + 2 * HALF_BYTES;

const MAGIC: &[u8] = b"actonce journal\n";
const VERSION: u8 = 1;
// The header is the magic, the version, a byte that is set once the file is whole, and the salt.
const WHOLE_AT: usize = MAGIC.len() + 1;
const SALT_AT: usize = WHOLE_AT + 1;

/// Goes into each checksum, so that no device's result can pass for a frame of the log.
pub type Salt = [u8; 16];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("Another process is using the journal {0:?}. Stop it, or give this worker a journal of its own.")]
    InUse(PathBuf),
    #[error("{0:?} is not a journal, and was left as it is. Give a path that does not exist yet.")]
    NotAJournal(PathBuf),
    #[error("The journal {0:?} was written by another version of actonce. Run that version, or a newer one.")]
    Version(PathBuf),
    #[error(
        "The journal {0:?} is damaged: {1}. Move it away and start again. Commands that it had not \
         reported stay unknown."
    )]
    Damaged(PathBuf, io::Error),
    #[error(
        "The journal {0:?} cannot be opened: {1}. Give the path of a file in a folder that you can write to."
    )]
    Io(PathBuf, io::Error),
}

impl OpenError {
    pub(super) fn of(path: &Path, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Self::Damaged(path.into(), error),
            _ => Self::Io(path.into(), error),
        }
    }
}

pub struct Layout {
    /// Holds the lock.
    pub log: File,
    /// Opened apart, so that a failed sync is told to both of the threads that write.
    pub archive: File,
    pub salt: Salt,
    /// The archive has yet to be made. Call `mark_whole` once it is.
    pub is_new: bool,
}

impl Layout {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let failed = |error| OpenError::of(path, error);
        let open =
            || OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
        let log = open().map_err(failed)?;
        log.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let (metadata, mut header) = (log.metadata().map_err(failed)?, [0; SALT_AT + size_of::<Salt>()]);
        let length = header.len().min(metadata.len() as usize);
        if !metadata.is_file() {
            return Err(OpenError::NotAJournal(path.into()));
        }
        log.read_exact_at(&mut header[..length], 0).map_err(failed)?;
        if !MAGIC.starts_with(&header[..length.min(MAGIC.len())]) {
            return Err(OpenError::NotAJournal(path.into()));
        }
        if length > MAGIC.len() && header[MAGIC.len()] != VERSION {
            return Err(OpenError::Version(path.into()));
        }
        let mut layout = Self {
            log,
            archive: open().map_err(failed)?,
            salt: Salt::default(),
            is_new: header[WHOLE_AT] == 0,
        };
        layout.salt.copy_from_slice(&header[SALT_AT..]);
        if layout.is_new {
            layout.create(path).map_err(failed)?;
        } else if metadata.len() <= ARCHIVE_START {
            return Err(failed(io::Error::new(io::ErrorKind::InvalidData, "its end is missing")));
        }
        Ok(layout)
    }

    fn create(&mut self, path: &Path) -> io::Result<()> {
        self.salt = Uuid::new_v4().into_bytes();
        self.log.set_len(0)?;
        self.log.write_all_at(&[MAGIC, &[VERSION, 0], &self.salt].concat(), 0)?;
        self.log.sync_all()?;
        // Written out now, the log never needs new space, and its syncs never touch metadata. Small
        // writes keep the page cache's units small, and with them the cost of each later sync.
        for offset in (LOG_START..ARCHIVE_START).step_by(4096) {
            self.log.write_all_at(&[0; 4096], offset)?;
        }
        File::open(path.canonicalize()?.parent().unwrap_or(path))?.sync_all()
    }

    pub fn mark_whole(&self) -> io::Result<()> {
        self.log.sync_all()?;
        self.log.write_all_at(&[1], WHOLE_AT as u64)?;
        self.log.sync_data()
    }

    /// Differs between a file and its copy, and stays the same across a rename or a reboot.
    pub fn identity(&self) -> io::Result<String> {
        let metadata = self.log.metadata()?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(match born {
            Some(born) => format!("inode {} born {}", metadata.ino(), born.as_nanos()),
            None => format!("inode {} device {}", metadata.ino(), metadata.dev()),
        })
    }
}

/// The part of the file that is redb's.
#[derive(Debug)]
pub struct ArchiveRegion(pub File);

impl StorageBackend for ArchiveRegion {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len().saturating_sub(ARCHIVE_START))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, ARCHIVE_START + offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(ARCHIVE_START + len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, ARCHIVE_START + offset)?)
    }
}
