//! How much of a log is durable, and by which means.
//!
//! An offset passes three marks. It is *synced* once it would survive a power cut, through the journal or not;
//! *flushed* once its own segment file has been synced; and in a *snapshot* once recovery need not read it again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::catalog::Snapshot;
use crate::segment::DataFile;

/// The end of a batch, by offset and by byte. Checksums do not cover offsets, so recovery needs both to be sure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Point {
    pub offset: i64,
    pub base_offset: i64,
    pub position: u64,
}

/// A segment with writes that its file may not hold yet. The file stays open, or a failed write-back could go unseen.
/// The entry outlives the segment's place in the log: recovery may have to pass through it to reach the next.
#[derive(Clone)]
pub(crate) struct Unflushed {
    pub file: Arc<DataFile>,
    pub end: Point,
}

/// What the catalog has been told.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recorded {
    pub high_watermark: i64,
    pub synced_offset: i64,
    pub layout_changes: u64,
    pub appended_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub has_dir: bool,
    /// The catalog has a record of this generation, so the directory is durable and journal entries will be replayed.
    pub is_listed: bool,
    pub unflushed: SmallVec<[Unflushed; 1]>,
    pub synced: Point,
    /// The journal holds copies below this.
    pub journaled_offset: i64,
    pub flushed_offset: i64,
    pub durable_start_offset: i64,
    /// The durable start and the synced offset as of the last sync round. A checkpoint may have moved them since.
    pub announced: (i64, i64),
    pub is_sync_requested: bool,

    /// Counts rolls, moves of the start and compactions, each of which calls for a new snapshot.
    pub layout_changes: u64,
    pub appended_bytes: u64,
    /// The first append that no snapshot has taken in.
    pub appended_since_ms: Option<i64>,
    pub recorded: Recorded,
    /// The one in the catalog.
    pub snapshot: Option<Arc<Snapshot>>,
    /// An earlier one from below the high watermark, for a truncation to replay from.
    pub safe_snapshot: Option<Arc<Snapshot>>,
    /// The value of `layout_changes` when files last became garbage.
    pub garbage_since: Option<u64>,
    pub is_busy: bool,
}

impl Progress {
    /// For a log whose files and record have just been made durable.
    pub fn settled(snapshot: Arc<Snapshot>, start_offset: i64, high_watermark: i64) -> Self {
        let synced = snapshot.end();
        let offset = synced.offset;
        Self {
            has_dir: true,
            is_listed: true,
            synced,
            flushed_offset: offset,
            durable_start_offset: start_offset,
            announced: (start_offset, offset),
            recorded: Recorded { high_watermark, synced_offset: offset, ..Recorded::default() },
            snapshot: Some(snapshot),
            ..Self::default()
        }
    }

    pub fn written(&self) -> Point {
        self.unflushed.last().map_or(self.synced, |last| last.end)
    }

    pub fn wrote(&mut self, file: Arc<DataFile>, end: Point) {
        match self.unflushed.last_mut() {
            Some(last) if last.end.base_offset == end.base_offset => last.end = end,
            _ => self.unflushed.push(Unflushed { file, end }),
        }
    }

    /// Whether a segment has been created since the synced point, so that its name may not be durable.
    pub fn has_new_files(&self) -> bool {
        self.unflushed.last().is_some_and(|last| last.end.base_offset >= self.synced.offset)
    }

    pub fn needs_journal(&self) -> bool {
        self.journaled_offset > self.flushed_offset
    }

    pub fn journaled(&mut self, point: Point) {
        self.journaled_offset = self.journaled_offset.max(point.offset);
        self.reach(point);
    }

    pub fn flushed(&mut self, point: Point) {
        self.flushed_offset = self.flushed_offset.max(point.offset);
        self.unflushed.retain(|unflushed| unflushed.end.offset > point.offset);
        self.reach(point);
    }

    pub fn changed_layout(&mut self) {
        self.layout_changes += 1;
    }

    pub fn made_garbage(&mut self) {
        self.changed_layout();
        self.garbage_since = Some(self.layout_changes);
    }

    fn reach(&mut self, point: Point) {
        if point.offset > self.synced.offset {
            self.synced = point;
        }
    }
}
