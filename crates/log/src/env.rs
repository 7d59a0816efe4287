//! What the owner of a volume shares with its jobs and readers.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::if_found;
use crate::pool::Pool;
use crate::{Disk, Error, Result, VolumeOptions};

pub(crate) struct Env {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub options: VolumeOptions,
    pub pool: Pool,
    /// Why nothing more may be written or believed.
    stopped: OnceLock<String>,
    has_warned: AtomicBool,
}

impl Env {
    pub fn new(disk: Arc<dyn Disk>, root: PathBuf, options: VolumeOptions) -> Arc<Self> {
        Arc::new(Self {
            disk,
            root,
            pool: Pool::new(options.max_open_segments),
            options,
            stopped: OnceLock::new(),
            has_warned: AtomicBool::new(false),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |reason| Err(Error::Poisoned(reason.clone())))
    }

    /// Makes every later write and sync fail. The first reason stays.
    pub fn stop(&self, reason: String) -> Error {
        Error::Poisoned(self.stopped.get_or_init(|| reason).clone())
    }

    /// For a failure after which the files' state is unknown, whatever its cause.
    pub fn fatal<T>(&self, action: &'static str, path: &Path, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| self.stop(format!("cannot {action} {}: {error}", path.display())))
    }

    /// For a failure that changed nothing: running out of something passes, anything else is the disk's end.
    pub fn attempt<T>(&self, action: &'static str, path: &Path, result: io::Result<T>) -> Result<T> {
        match result {
            Err(source) if is_exhaustion(&source) => Err(Error::Exhausted { action, path: path.into(), source }),
            other => self.fatal(action, path, other),
        }
    }

    /// For work that can be left for later: `None` if the machine ran out of something.
    pub fn unless_exhausted<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error @ Error::Exhausted { .. }) => {
                self.put_off(&error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Logs only the first such error since [`warn_again`](Self::warn_again): they last, and the work is retried.
    pub fn put_off(&self, error: &dyn std::fmt::Display) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(%error, "storage work is put off");
        }
    }

    pub fn warn_again(&self) {
        self.has_warned.store(false, Ordering::Relaxed);
    }

    /// A filesystem that cannot tell is left to refuse writes itself.
    pub fn free_bytes(&self) -> u64 {
        self.disk.free_bytes(&self.root).unwrap_or(u64::MAX)
    }

    /// Removes the files in a directory of ours, as far as it can.
    pub fn empty_dir(&self, dir: &Path) -> Result<()> {
        for name in self.attempt("list", dir, if_found(self.disk.list(dir)))?.unwrap_or_default() {
            self.check()?;
            // What is not a file is not ours, and keeps the directory in place.
            if let Err(error) = self.disk.remove(&dir.join(&name)) {
                tracing::warn!(path = %dir.join(name).display(), %error, "cannot remove a deleted log's file");
            }
        }
        Ok(())
    }

    pub fn remove_dir(&self, dir: &Path) -> Result<()> {
        self.empty_dir(dir)?;
        if let Err(error) = if_found(self.disk.remove_dir(dir)) {
            tracing::warn!(path = %dir.display(), %error, "cannot remove a deleted log's directory");
        }
        Ok(())
    }

    pub fn sync_dir(&self, path: &Path) -> Result<()> {
        self.check()?;
        self.dir_synced(path, self.disk.sync_dir(path))
    }

    /// Running out of descriptors fails the open, so no sync has been tried and a later one can be believed.
    pub fn dir_synced(&self, path: &Path, result: io::Result<()>) -> Result<()> {
        match result {
            Err(error) if is_out_of_descriptors(&error) => self.attempt("open", path, Err(error)),
            other => self.fatal("sync", path, other),
        }
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub(crate) fn is_exhaustion(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | OutOfMemory | FileTooLarge) || is_out_of_descriptors(error)
}
