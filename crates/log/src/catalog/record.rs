//! What the catalog stores. The order of fields and variants is the format: postcard writes no names.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::log::Point;
use crate::segment::SegmentMeta;
use crate::{EpochStart, LogId};

/// How far compaction has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cleaning {
    /// The last number given to an output.
    pub revision: u64,
    /// Below this, each key has one record at most.
    pub clean_offset: i64,
    /// When the first tombstone that was kept may go.
    pub tombstones_due_ms: Option<i64>,
    /// Tombstones below this may have been removed, here or from the log that this one is a copy of.
    pub purged_below: i64,
}

/// A log up to an offset below which its segment files were synced. Recovery reads only what follows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub end_offset: i64,
    pub segments: Vec<SegmentMeta>,
    pub epochs: Vec<EpochStart>,
    pub producers: Bytes,
    pub cleaning: Cleaning,
}

impl Snapshot {
    pub fn end(&self) -> Point {
        let last = self.segments.last().map(|last| (last.summary.base_offset, last.summary.size_bytes));
        let (base_offset, position) = last.unwrap_or((self.end_offset, 0));
        Point { offset: self.end_offset, base_offset, position }
    }

    pub fn segment(&self, base_offset: i64) -> Option<&SegmentMeta> {
        let found = self.segments.binary_search_by_key(&base_offset, |segment| segment.summary.base_offset);
        found.ok().map(|number| &self.segments[number])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Trust {
    #[default]
    Sound,
    /// The directory was found with nothing on record. Every byte is checked, and none is cut.
    Unchecked,
    /// The named file of the volume is damaged, so nothing tells how much of the log had been synced.
    Lost { file: String, position: u64 },
    /// The directory was once found to be gone.
    Missing,
}

/// The scrub goes through the segments from the highest of these to the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SegmentKey {
    pub appended_ms: i64,
    pub id: LogId,
    pub base_offset: i64,
}

/// How far the scrub has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScrubMark {
    /// When the last pass began.
    pub started_ms: i64,
    /// `None` if that pass has ended.
    pub reached: Option<SegmentKey>,
    /// The offsets at which damage was found, for the next open to check again.
    pub damaged: Vec<(LogId, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Rises with each truncation, reset or deletion. Journal entries of another generation are dead.
    pub generation: u64,
    pub start_offset: i64,
    pub high_watermark: i64,
    /// A log whose batches do not lead exactly here is damaged.
    pub synced: Point,
    pub trust: Trust,
    /// `None` leaves the one on record.
    pub snapshot: Option<Arc<Snapshot>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Opened,
    /// The clean-shutdown marker.
    Closed {
        token: Uuid,
    },
    JournalSize {
        size_bytes: u64,
    },
    /// Replay starts here.
    JournalTail {
        position: u64,
    },
    Put {
        id: LogId,
        record: Record,
    },
    /// Forgets the log, unless a later generation has its id.
    Drop {
        id: LogId,
        generation: u64,
    },
    Scrub(ScrubMark),
}

/// The sum of all changes.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub token: Option<Uuid>,
    pub journal_bytes: u64,
    pub journal_tail: u64,
    pub records: BTreeMap<LogId, Record>,
    pub scrub: Option<ScrubMark>,
}

impl State {
    /// Jobs on different threads may commit in any order, so an older fact never replaces a newer one.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Opened => self.token = None,
            Change::Closed { token } => self.token = Some(token),
            Change::JournalSize { size_bytes } => self.journal_bytes = size_bytes,
            Change::JournalTail { position } => self.journal_tail = self.journal_tail.max(position),
            Change::Put { id, mut record } => {
                match self.records.get(&id) {
                    Some(old) if old.generation > record.generation => return,
                    Some(old) if old.generation == record.generation => {
                        record.start_offset = record.start_offset.max(old.start_offset);
                        record.synced = record.synced.max(old.synced);
                        record.snapshot = record.snapshot.or_else(|| old.snapshot.clone());
                    }
                    _ => {}
                }
                self.records.insert(id, record);
            }
            Change::Scrub(mark) => self.scrub = Some(mark),
            Change::Drop { id, generation } => {
                if self.records.get(&id).is_some_and(|record| record.generation <= generation) {
                    self.records.remove(&id);
                }
            }
        }
    }

    pub fn as_changes(&self) -> Vec<Change> {
        let volume = [
            Change::JournalSize { size_bytes: self.journal_bytes },
            Change::JournalTail { position: self.journal_tail },
            self.token.map_or(Change::Opened, |token| Change::Closed { token }),
        ];
        let logs = self.records.iter().map(|(&id, record)| Change::Put { id, record: record.clone() });
        volume.into_iter().chain(logs).chain(self.scrub.clone().map(Change::Scrub)).collect()
    }
}
