//! What the owner of a volume shares with its jobs and readers.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::pool::Pool;
use crate::{Disk, Error, Result, VolumeOptions};

pub(crate) struct Env {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub options: VolumeOptions,
    pub pool: Pool,
    /// Why nothing more may be written or believed.
    stopped: OnceLock<String>,
}

impl Env {
    pub fn new(disk: Arc<dyn Disk>, root: PathBuf, options: VolumeOptions) -> Arc<Self> {
        Arc::new(Self { disk, root, pool: Pool::new(options.max_open_segments), options, stopped: OnceLock::new() })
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

/// For work that can be left for later: `None` if the machine ran out of something.
pub(crate) fn unless_exhausted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error @ Error::Exhausted { .. }) => {
            tracing::warn!(%error, "storage work is put off");
            Ok(None)
        }
        other => other.map(Some),
    }
}
