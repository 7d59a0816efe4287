//! Space that is set aside on a volume, so that the metadata can still change when the logs have filled it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// The reserve grows by this much at a time. It is also the room for a small file and its directory entry.
const STEP_BYTES: u64 = 64 << 10;

/// The file `reserve` in a directory, such as a [`DirCopy`](crate::DirCopy)'s. Only its size matters, so no crash can spoil it.
pub struct Reserve(PathBuf);

impl Reserve {
    pub fn in_dir(dir: &Path) -> Self {
        Self(dir.join("reserve"))
    }

    /// Runs `write`, and runs it again with more room for as long as the volume is full and some reserve is left.
    ///
    /// Only about `bytes` are freed at a time, since the logs take whatever `write` leaves.
    pub fn spend_on<T>(&self, bytes: u64, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match write() {
                Err(error) if is_full(&error) && self.shrink(bytes + STEP_BYTES).unwrap_or(false) => {}
                outcome => return outcome,
            }
        }
    }

    /// Takes as much of `bytes` as the volume has, and gives back what it holds beyond.
    pub fn refill(&self, bytes: u64) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.0)?;
        let length = file.metadata()?.len();
        if length > bytes {
            file.set_len(bytes)?;
        }
        for start in (length..bytes).step_by(STEP_BYTES as usize) {
            let step = STEP_BYTES.min(bytes - start);
            match fallocate(&file, FallocateFlags::empty(), start, step) {
                Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; step as usize], start)?,
                allocated => allocated?,
            }
        }
        Ok(())
    }

    /// Whether there was anything to free.
    fn shrink(&self, bytes: u64) -> io::Result<bool> {
        let file = File::options().write(true).open(&self.0)?;
        let length = file.metadata()?.len();
        file.set_len(length.saturating_sub(bytes))?;
        // A journalling filesystem hands the blocks out again only after a commit.
        file.sync_all()?;
        Ok(length > 0)
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
