//! The directory that a run writes in.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Its name is fixed, so the gigabytes that an interrupted run leaves are removed by the next.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn claim(parent: &Path) -> Result<Self> {
        let path = parent.join("taffrail-bench.scratch");
        let cannot_use = || format!("cannot use {}", path.display());
        fs::create_dir_all(&path).with_context(cannot_use)?;
        let lock = File::open(&path).with_context(cannot_use)?;
        lock.try_lock().with_context(|| format!("another run is using {}", path.display()))?;
        let scratch = Self { path: path.clone(), _lock: lock };
        let in_memory = rustix::fs::statfs(&path).with_context(cannot_use)?.f_type == TMPFS_MAGIC;
        ensure!(!in_memory, "{} is in memory, where a sync costs nothing: choose a disk with --dir", parent.display());
        for left in fs::read_dir(&path).with_context(cannot_use)? {
            fs::remove_dir_all(left?.path()).with_context(cannot_use)?;
        }
        Ok(scratch)
    }

    /// To hold directories and unnamed files.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path) {
            eprintln!("cannot remove {}: {error}", self.path.display());
        }
    }
}
