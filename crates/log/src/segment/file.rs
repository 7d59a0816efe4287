//! An open `.log` file.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::env::Env;
use crate::{Damage, DiskFile, LogId, Result};

pub(crate) struct DataFile {
    pub raw: Box<dyn DiskFile>,
    pub path: PathBuf,
    id: LogId,
    syncing: Mutex<()>,
    /// The size after each truncation, so that a slice can tell whether its bytes are still there.
    cuts: Mutex<Vec<u64>>,
}

impl DataFile {
    pub fn new(raw: Box<dyn DiskFile>, path: PathBuf, id: LogId) -> Arc<Self> {
        Arc::new(Self { raw, path, id, syncing: Mutex::new(()), cuts: Mutex::default() })
    }

    /// The kernel reports a failure to only one of two concurrent syncs. So they take turns, and the second sees the
    /// poison that the first left (rule 22).
    pub fn sync(&self, env: &Env) -> Result<()> {
        let _turn = self.syncing.lock();
        env.check()?;
        env.fatal("sync", &self.path, self.raw.sync())
    }

    pub fn cut(&self, env: &Env, size_bytes: u64) -> Result<()> {
        self.cuts.lock().push(size_bytes);
        env.fatal("truncate", &self.path, self.raw.set_size(size_bytes))
    }

    pub fn cut_count(&self) -> usize {
        self.cuts.lock().len()
    }

    pub fn was_cut_below(&self, position: u64, since_cut_count: usize) -> bool {
        self.cuts.lock()[since_cut_count..].iter().any(|&size_bytes| size_bytes < position)
    }

    pub fn damage(&self, position: u64, offset: i64, reason: impl ToString) -> Damage {
        Damage { id: self.id, file: self.path.clone(), position, offset, reason: reason.to_string() }
    }
}
