//! Syncs logs' own files, many at a time.

use std::sync::Arc;

use crate::Result;
use crate::dir::LogDir;
use crate::env::Env;
use crate::segment::{DataFile, Segment};

/// What one log needs synced.
pub(crate) struct Flush {
    pub dir: Arc<LogDir>,
    pub files: Vec<Arc<DataFile>>,
    /// The log's directory has entries that may not be durable.
    pub has_new_files: bool,
    /// The directory itself may not be durable.
    pub is_new_log: bool,
}

impl Flush {
    /// Writes the `.producers` files of segments that a snapshot is about to list. Without one, a deep truncation only
    /// replays from further back, so a full disk does not stop the snapshot.
    pub fn save_producers(&mut self, segments: &[Arc<Segment>]) -> Result<()> {
        for segment in segments {
            self.has_new_files |= self.dir.env.unless_exhausted(segment.save_producers())? == Some(true);
        }
        Ok(())
    }
}

/// Whether the volume's own directory must be synced, even if no log is new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Changed,
    Unchanged,
}

pub(crate) fn flush_all<'a>(env: &Env, flushes: impl Iterator<Item = &'a Flush> + Clone, root: Root) -> Result<()> {
    env.check()?;
    let files = flushes.clone().flat_map(|flush| &flush.files);
    // The first file's sync starts its own write-back.
    for file in files.clone().skip(1) {
        env.fatal("sync", &file.path, file.raw.start_writeback())?;
    }
    files.clone().try_for_each(|file| file.sync(env))?;
    flushes.clone().filter(|flush| flush.has_new_files).try_for_each(|flush| flush.dir.sync())?;
    if root == Root::Changed || flushes.clone().any(|flush| flush.is_new_log) {
        env.sync_dir(&env.root)?;
    }
    Ok(())
}
