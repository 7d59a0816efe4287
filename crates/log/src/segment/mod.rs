//! One `.log` file of whole batches, shared by the writer and by readers.
//!
//! A segment is never empty, and is named by the offset at which the one before it ends, even if its first batch
//! starts later. So a gap in the names always means a lost file, whereas a gap in the offsets may be compaction's.

mod file;
mod recent;
mod sidecars;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::{BatchHeader, Marker, NO_TIMESTAMP};

pub(crate) use self::file::DataFile;
use self::recent::Recent;
use crate::dir::LogDir;
use crate::env::is_exhaustion;
use crate::error::{if_found, naming};
use crate::index::{Digest, Indexer, Summary};
use crate::names::FileKind;
use crate::read::{Bounds, Span};
use crate::{Damage, Error, Mapping, ReadError, Wait};

/// What a segment's batches do not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The broker's clock at the first append and at the last.
    pub created_ms: i64,
    pub appended_ms: i64,
    pub first_timestamp_ms: i64,
    /// Whether any producer had state at the segment's start, so that a `.producers` file belongs to it.
    pub has_producers: bool,
}

/// A segment as the catalog stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentMeta {
    pub summary: Summary,
    pub history: History,
    /// Which output of compaction this is, or 0.
    pub revision: u64,
}

impl SegmentMeta {
    /// The time that retention and the compaction lag count from.
    pub fn newest_ms(&self) -> i64 {
        if self.summary.max_timestamp_ms >= 0 { self.summary.max_timestamp_ms } else { self.history.appended_ms }
    }

    pub fn oldest_ms(&self) -> i64 {
        if self.history.first_timestamp_ms >= 0 { self.history.first_timestamp_ms } else { self.history.created_ms }
    }
}

pub(crate) struct Segment {
    pub dir: Arc<LogDir>,
    pub base_offset: i64,
    pub revision: u64,
    /// Set once the log's list no longer holds it. Its path may then lead to another file.
    retired: AtomicBool,
    // Neither lock is held across I/O.
    state: Mutex<State>,
    handles: Mutex<Handles>,
}

struct State {
    indexer: Indexer,
    history: History,
    recent: Recent,
    /// What the index files should hold. `None` until this segment has made its own.
    saved: [Option<Digest>; 3],
    /// The producers at the segment's start, until they are in their file.
    unsaved_producers: Option<Bytes>,
}

#[derive(Default)]
struct Handles {
    /// Outlives `kept` while the writer or a slice holds the file, so that a file is never open twice.
    file: Weak<DataFile>,
    kept: Option<Arc<DataFile>>,
    maps: [Option<Arc<dyn Mapping>>; 3],
    in_pool: bool,
    used: bool,
}

impl Segment {
    /// A segment whose indexes are all in `indexer`.
    pub fn new(
        dir: &Arc<LogDir>,
        indexer: Indexer,
        history: History,
        revision: u64,
        unsaved_producers: Option<Bytes>,
    ) -> Arc<Self> {
        Arc::new(Self {
            dir: dir.clone(),
            base_offset: indexer.summary.base_offset,
            revision,
            retired: AtomicBool::new(false),
            state: Mutex::new(State {
                indexer,
                history,
                recent: Recent::default(),
                saved: [None; 3],
                unsaved_producers,
            }),
            handles: Mutex::default(),
        })
    }

    /// A segment about to get its first batch.
    pub fn start(dir: &Arc<LogDir>, indexer: Indexer, producers: Option<Bytes>, now_ms: i64) -> Arc<Self> {
        let has_producers = producers.is_some();
        let history =
            History { created_ms: now_ms, appended_ms: now_ms, first_timestamp_ms: NO_TIMESTAMP, has_producers };
        Self::new(dir, indexer, history, 0, producers)
    }

    pub fn restore(dir: &Arc<LogDir>, meta: &SegmentMeta) -> Arc<Self> {
        let segment = Self::new(dir, Indexer::resume(meta.summary), meta.history, meta.revision, None);
        segment.state.lock().saved = meta.summary.digests.map(Some);
        segment
    }

    pub fn meta(&self) -> SegmentMeta {
        let state = self.state.lock();
        SegmentMeta { summary: state.indexer.summary, history: state.history, revision: self.revision }
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.lock().indexer.summary.size_bytes
    }

    pub fn next_offset(&self) -> i64 {
        self.state.lock().indexer.summary.next_offset
    }

    pub fn first_aborted_offset(&self) -> Option<i64> {
        self.state.lock().indexer.summary.first_aborted_offset
    }

    /// Takes note of a batch that is now at the end of the file.
    pub fn add(&self, header: &BatchHeader, marker: Option<&Marker>, now_ms: i64) {
        let state = &mut *self.state.lock();
        let Summary { next_offset, size_bytes, .. } = state.indexer.summary;
        if size_bytes == 0 {
            state.history.first_timestamp_ms = header.max_timestamp();
        }
        state.history.appended_ms = now_ms;
        state.indexer.add(header, marker);
        state.recent.push(next_offset..header.next_offset(), size_bytes..state.indexer.summary.size_bytes);
    }

    pub fn find_recent(&self, bounds: &Bounds) -> Option<Option<Span>> {
        self.state.lock().recent.find(bounds)
    }

    pub fn age_recent(&self) {
        self.state.lock().recent.age();
    }

    pub fn forget_recent(&self) {
        self.state.lock().recent = Recent::default();
    }

    /// Call it after publishing a list without this segment: readers that notice look there.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
        self.handles.lock().used = false;
        self.close_if_unused();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::SeqCst)
    }

    /// For any thread but the writer's.
    pub fn file(self: &Arc<Self>, wait: Wait) -> Result<Arc<DataFile>, ReadError> {
        if let Some(file) = self.open_file() {
            return Ok(file);
        }
        if wait == Wait::Never {
            return Err(ReadError::WouldBlock);
        }
        Ok(self.adopt(self.private_file()?))
    }

    /// A descriptor for the caller alone, which takes no other segment's place in the pool.
    pub fn private_file(&self) -> Result<Arc<DataFile>, ReadError> {
        let file = self.open_by_path();
        // Deletion renames the directory and retires its segments in one step, under the lock.
        if self.dir.is_deleted() || self.is_retired() {
            return Err(ReadError::Deleted);
        }
        Ok(file.map_err(|error| naming(&self.dir.file(self.base_offset, FileKind::Log), error))?)
    }

    /// Only the writer retires segments, so it needs no checks.
    pub fn file_for_writer(self: &Arc<Self>) -> crate::Result<Arc<DataFile>> {
        if let Some(file) = self.open_file() {
            return Ok(file);
        }
        let path = self.dir.file(self.base_offset, FileKind::Log);
        Ok(self.adopt(self.dir.env.attempt("open", &path, self.open_by_path())?))
    }

    /// For a read that the writer or a chore made. An unreadable sector is this log's damage, not the volume's end.
    pub fn checked<T>(&self, result: Result<T, ReadError>) -> crate::Result<T> {
        result.map_err(|error| {
            let file = self.dir.file(self.base_offset, FileKind::Log);
            match error {
                ReadError::Damaged(damage) => damage.into(),
                ReadError::Io(source) if is_exhaustion(&source) => {
                    Error::Exhausted { action: "read", path: file, source }
                }
                other => {
                    Damage { id: self.dir.id, file, position: 0, offset: self.base_offset, reason: other.to_string() }
                        .into()
                }
            }
        })
    }

    /// Makes `file` the segment's open file, unless it has one.
    pub fn adopt(self: &Arc<Self>, file: Arc<DataFile>) -> Arc<DataFile> {
        self.keep(|handles| {
            let file = handles.file.upgrade().unwrap_or_else(|| file.clone());
            (handles.file, handles.kept) = (Arc::downgrade(&file), Some(file.clone()));
            file
        })
    }

    /// Says whether it left the pool.
    pub fn close_if_unused(&self) -> bool {
        let mut handles = self.handles.lock();
        if std::mem::take(&mut handles.used) {
            return false;
        }
        let unused = Handles { file: handles.file.clone(), ..Handles::default() };
        let _closed_outside_the_lock = std::mem::replace(&mut *handles, unused);
        drop(handles);
        true
    }

    fn open_file(self: &Arc<Self>) -> Option<Arc<DataFile>> {
        let mut handles = self.handles.lock();
        handles.used = true;
        if handles.kept.is_some() {
            return handles.kept.clone();
        }
        let file = handles.file.upgrade()?;
        drop(handles);
        Some(self.adopt(file))
    }

    fn open_by_path(&self) -> io::Result<Arc<DataFile>> {
        let (disk, path) = (&self.dir.env.disk, self.dir.file(self.base_offset, FileKind::Log));
        // Compaction's output moves one way only, so trying its first name first cannot miss it.
        let cleaned = match self.revision {
            0 => None,
            revision => if_found(disk.open(&self.dir.file(self.base_offset, FileKind::Cleaned { revision })))?,
        };
        let raw = cleaned.map_or_else(|| disk.open(&path), Ok)?;
        Ok(DataFile::new(raw, path, self.dir.id))
    }

    /// Changes the handles, and puts the segment where the pool will close them again.
    fn keep<T>(self: &Arc<Self>, change: impl FnOnce(&mut Handles) -> T) -> T {
        let mut handles = self.handles.lock();
        let result = change(&mut handles);
        handles.used = true;
        let was_in_pool = std::mem::replace(&mut handles.in_pool, true);
        drop(handles);
        if !was_in_pool {
            self.dir.env.pool.admit(self);
        }
        result
    }
}
