//! A log's directory, and the lock that keeps late jobs out of it.
//!
//! Paths are used again: after a truncation by new segments, after a deletion by a new log. So whoever acts on a path
//! from another thread holds the lock, and first checks that what it was told is still true.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::catalog::Snapshot;
use crate::env::Env;
use crate::error::if_found;
use crate::names::{FileKind, FileName};
use crate::{LogId, Result};

pub(crate) struct LogDir {
    pub env: Arc<Env>,
    pub id: LogId,
    pub path: PathBuf,
    /// The log's generation, or `None` once it is deleted.
    generation: Mutex<Option<u64>>,
}

/// Which files that a snapshot does not list are garbage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tidy {
    /// Those from before it. The log has gone on since.
    Older,
    /// All of them. It describes the log as it is now.
    All,
}

impl LogDir {
    pub fn new(env: &Arc<Env>, id: LogId, generation: u64) -> Arc<Self> {
        let path = env.root.join(id.to_string());
        Arc::new(Self { env: env.clone(), id, path, generation: Mutex::new(Some(generation)) })
    }

    pub fn file(&self, base_offset: i64, kind: FileKind) -> PathBuf {
        self.path.join(FileName { base_offset, kind }.to_string())
    }

    pub fn lock(&self) -> MutexGuard<'_, Option<u64>> {
        self.generation.lock()
    }

    /// Runs `action` under the lock, unless the log has been truncated or deleted since `generation`.
    pub fn while_at<T>(&self, generation: u64, action: impl FnOnce() -> T) -> Option<T> {
        let current = self.lock();
        (*current == Some(generation) && self.env.check().is_ok()).then(action)
    }

    pub fn is_deleted(&self) -> bool {
        self.lock().is_none()
    }

    /// Proves nothing if the log has been deleted by the time it returns.
    pub fn sync(&self) -> Result<()> {
        self.env.check()?;
        match if_found(self.env.disk.sync_dir(&self.path)) {
            Ok(Some(())) => Ok(()),
            Ok(None) if self.is_deleted() => Ok(()),
            Ok(None) => Err(self.env.stop(format!("{} has disappeared", self.path.display()))),
            Err(error) => self.env.dir_synced(&self.path, Err(error)),
        }
    }

    /// The files of ours, sorted. Anything else in the directory is left alone.
    pub fn list(&self) -> Result<Vec<FileName>> {
        let names = self.env.attempt("list", &self.path, if_found(self.env.disk.list(&self.path)))?;
        let mut files: Vec<_> = names.iter().flatten().filter_map(|name| FileName::parse(name)).collect();
        files.sort_unstable();
        Ok(files)
    }

    /// Moves compaction's outputs that `snapshot` lists into place. Says whether there were any.
    pub fn promote(&self, generation: u64, snapshot: &Snapshot, files: &[FileName]) -> Result<bool> {
        let mut any = false;
        for &FileName { base_offset, kind } in files {
            if let FileKind::Cleaned { revision } = kind
                && snapshot.segment(base_offset).is_some_and(|segment| segment.revision == revision)
            {
                let (from, to) = (self.file(base_offset, kind), self.file(base_offset, FileKind::Log));
                let renamed = self.while_at(generation, || self.env.disk.rename(&from, &to));
                self.env.attempt("rename", &from, renamed.unwrap_or(Ok(())))?;
                any = true;
            }
        }
        Ok(any)
    }

    /// Makes the directory match a snapshot that the catalog holds. A crash may undo any part of this, and recovery
    /// does it again.
    pub fn tidy(&self, generation: u64, snapshot: &Snapshot, files: &[FileName], extent: Tidy) -> Result<()> {
        self.promote(generation, snapshot, files)?;
        for &FileName { base_offset, kind } in files {
            let listed = snapshot.segment(base_offset);
            let (is_listed, is_older) = match kind {
                FileKind::Cleaned { revision } => {
                    (listed.is_some_and(|segment| segment.revision == revision), revision <= snapshot.cleaning.revision)
                }
                _ => (listed.is_some(), base_offset < snapshot.end_offset),
            };
            if !is_listed && (is_older || extent == Tidy::All) {
                self.remove(generation, &self.file(base_offset, kind))?;
            }
        }
        self.env.check()
    }

    pub fn remove(&self, generation: u64, path: &Path) -> Result<()> {
        // Freeing a large file is slow and happens at its last close, which this puts outside the lock.
        let _open = self.env.disk.open(path);
        let removed = self.while_at(generation, || if_found(self.env.disk.remove(path)).map(drop));
        self.env.attempt("remove", path, removed.unwrap_or(Ok(())))
    }
}
