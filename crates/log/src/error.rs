//! What can go wrong, for the writer and for readers.

use std::io;
use std::path::{Path, PathBuf};

use crate::LogId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The machine ran out of space, descriptors or memory. The call may be repeated.
    #[error("cannot {action} {}: {source}", path.display())]
    Exhausted { action: &'static str, path: PathBuf, source: io::Error },
    /// A sync failed, or the disk did. Every later write gets this error too; only a new open can tell what is stored.
    #[error("the volume has failed: {0}")]
    Poisoned(String),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("{} has format version {version}, which this release cannot read", path.display())]
    Version { path: PathBuf, version: u16 },
    #[error("there is no log {0}")]
    UnknownLog(LogId),
    /// The call would break the order of offsets or epochs. Nothing was changed.
    #[error("log {id} refuses {what}")]
    Refused { id: LogId, what: String },
}

impl Error {
    /// Whether the volume can still be used.
    pub fn is_recoverable(&self) -> bool {
        !matches!(self, Self::Poisoned(_) | Self::Version { .. })
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Exhausted { source, .. }
            if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

/// Data that had been synced is wrong or gone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("log {id} is damaged at offset {offset}, byte {position} of {}: {reason}", file.display())]
pub struct Damage {
    pub id: LogId,
    pub file: PathBuf,
    pub position: u64,
    /// The first offset in doubt.
    pub offset: i64,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The answer is not in memory. Ask again with [`Wait::Block`](crate::Wait::Block), on a thread that may wait.
    #[error("the read would wait for the disk")]
    WouldBlock,
    #[error("the offset is below the log's start, {start_offset}")]
    OutOfRange { start_offset: i64 },
    #[error("the log has been deleted")]
    Deleted,
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The same error, with the file in its text. The numbers that have no kind of their own get one that means the same.
pub(crate) fn naming(path: &Path, error: io::Error) -> io::Error {
    let kind = match error.raw_os_error() {
        Some(libc::EIO | libc::EBADMSG) => io::ErrorKind::InvalidData,
        Some(libc::EMFILE | libc::ENFILE) => io::ErrorKind::OutOfMemory,
        _ => error.kind(),
    };
    io::Error::new(kind, format!("{}: {error}", path.display()))
}

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
