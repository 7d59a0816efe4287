//! One partition's log, as the volume's owner sees it.

mod append;
mod contents;
mod progress;
mod recover;
mod retention;
mod salvage;
mod truncate;

use std::collections::BTreeSet;
use std::sync::Arc;

use taffrail_protocol::batch::{BatchHeader, Extent};

pub use self::contents::EpochStart;
pub(crate) use self::contents::{Contents, Order};
pub(crate) use self::progress::{Point, Progress, Recorded};
pub(crate) use self::recover::{Finding, Recovered, recover};
use crate::catalog::{Record, Snapshot, Trust};
use crate::compact::Tombstones;
use crate::dir::LogDir;
use crate::flush::Flush;
use crate::read::{Closed, View};
use crate::scrub::Blemish;
use crate::segment::Segment;
use crate::{Damage, LogConfig, LogId, LogReader, OpenTransaction, ProducerInfo, Result, SequenceCheck};

/// Every change goes through the [`Volume`](crate::Volume).
pub struct Log {
    pub(crate) dir: Arc<LogDir>,
    pub(crate) generation: u64,
    /// `None` for a log that was found on disk and has not been claimed: nothing is deleted by default settings.
    pub(crate) config: Option<Arc<LogConfig>>,
    pub(crate) contents: Contents,
    pub(crate) high_watermark: i64,
    /// The last segment takes no more batches.
    pub(crate) is_sealed: bool,
    pub(crate) progress: Progress,
    /// The base offsets of the segments in which a failed write was undone without a sync.
    undone: BTreeSet<i64>,
    /// When time alone will next give the log something to do.
    pub(crate) review_at_ms: i64,
    /// After a compaction has failed.
    pub(crate) compact_after_ms: i64,
    pub(crate) tombstones: Tombstones,
    /// The damage that opening found.
    pub(crate) unusable: Option<Box<Damage>>,
    /// The damage found since, in the order of the segments.
    pub(crate) blemishes: Vec<Blemish>,
    /// It may take appends for a while after the disk counts as full.
    pub(crate) is_essential: bool,
    pub(crate) reader: LogReader,
}

impl Log {
    pub(crate) fn blank(dir: Arc<LogDir>, generation: u64) -> Self {
        Self {
            dir,
            generation,
            config: None,
            contents: Contents::default(),
            high_watermark: 0,
            is_sealed: false,
            progress: Progress::default(),
            undone: BTreeSet::new(),
            review_at_ms: i64::MAX,
            compact_after_ms: i64::MIN,
            tombstones: Tombstones::default(),
            unusable: None,
            blemishes: Vec::new(),
            is_essential: false,
            reader: LogReader::default(),
        }
    }

    pub fn id(&self) -> LogId {
        self.dir.id
    }

    /// Changes whenever the log is cut, reset or replaced.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn start_offset(&self) -> i64 {
        self.contents.start_offset
    }

    /// No crash can take the start below this.
    pub fn durable_start_offset(&self) -> i64 {
        self.progress.durable_start_offset
    }

    pub fn end_offset(&self) -> i64 {
        self.contents.end_offset
    }

    /// The end of the prefix that would survive a power cut.
    pub fn synced_offset(&self) -> i64 {
        self.progress.synced.offset
    }

    /// Always between the start and the end.
    pub fn high_watermark(&self) -> i64 {
        self.high_watermark
    }

    /// Tombstones below this may be gone. Another log that ends below it may hold values that they deleted.
    pub fn purged_below(&self) -> i64 {
        self.contents.cleaning.purged_below
    }

    pub fn last_epoch(&self) -> Option<i32> {
        self.contents.last_epoch()
    }

    /// The epochs that wrote the records from the start on. If all records have expired, the last epoch that wrote any.
    pub fn epochs(&self) -> &[EpochStart] {
        &self.contents.epochs
    }

    pub fn size_bytes(&self) -> u64 {
        self.contents.segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    pub fn segment_count(&self) -> usize {
        self.contents.segments.len()
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    /// In the order of their ids.
    pub fn producers(&self) -> Vec<ProducerInfo> {
        self.contents.producers.describe().collect()
    }

    pub fn producer(&self, producer_id: i64) -> Option<ProducerInfo> {
        self.contents.producers.find(producer_id)
    }

    /// Whether the batch's producer has a transaction open.
    pub fn is_in_transaction(&self, header: &BatchHeader) -> bool {
        self.oldest_transaction().is_some()
            && self.producer(header.producer_id()).is_some_and(|known| known.transaction.is_some())
    }

    /// Below it, each transaction has ended, by a marker that is below the high watermark.
    pub fn last_stable_offset(&self) -> i64 {
        self.contents.producers.stable_offset(self.high_watermark).max(self.start_offset())
    }

    /// The one that began first.
    pub fn oldest_transaction(&self) -> Option<OpenTransaction> {
        self.contents.producers.oldest_transaction()
    }

    /// For an abort marker that is to be appended next. `None` if the producer has no open transaction.
    pub fn extent_of(&self, producer_id: i64) -> Option<Extent> {
        self.contents.producers.extent_of(producer_id, self.end_offset())
    }

    pub fn check_sequence(&self, header: &BatchHeader) -> SequenceCheck {
        self.contents.producers.check(header, self.end_offset())
    }

    /// The first damage that is known. What the scrub has found clears when its batch leaves the log.
    pub fn damage(&self) -> Option<&Damage> {
        self.unusable.as_deref().or(self.blemishes.first().map(|first| &first.damage))
    }

    /// Where the first known damage above `offset` begins.
    pub fn damage_above(&self, offset: i64) -> Option<i64> {
        self.blemishes.iter().map(|blemish| blemish.damage.offset).filter(|damaged| *damaged > offset).min()
    }

    /// False after damage that opening found. Such a log looks empty, and can only be set aside, salvaged, reset or
    /// deleted. Until then its files are left as they are.
    pub fn is_usable(&self) -> bool {
        self.unusable.is_none()
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        self.dir.env.check()?;
        self.unusable.as_deref().map_or(Ok(()), |damage| Err(damage.clone().into()))
    }

    /// Shows readers the log as it is now, and then retires the segments that have left it.
    pub(crate) fn publish(&self, gone: &[Arc<Segment>]) {
        let Contents { segments, start_offset, epochs, .. } = &self.contents;
        let closed = self.unusable.as_deref().cloned().map(Closed::Damaged);
        let is_last = |segment: &Arc<Segment>| segments.last().is_some_and(|last| Arc::ptr_eq(last, segment));
        let may_have_aborts = |segment: &&Arc<Segment>| segment.first_aborted_offset().is_some() || is_last(segment);
        self.reader.publish(View {
            segments: segments.clone(),
            with_aborts: segments.iter().filter(may_have_aborts).cloned().collect(),
            start_offset: *start_offset,
            epochs: epochs.clone(),
            closed,
        });
        gone.iter().for_each(|segment| segment.retire());
    }

    /// Says whether the start moved.
    pub(crate) fn advance_start(&mut self, offset: i64) -> bool {
        if offset.min(self.end_offset()) <= self.start_offset() {
            return false;
        }
        let expired = self.contents.advance_start(offset);
        self.high_watermark = self.high_watermark.max(self.start_offset());
        self.publish(&expired);
        self.shed_blemishes();
        if !expired.is_empty() {
            self.progress.made_garbage();
        }
        true
    }

    /// What would make everything written so far durable in its own files.
    pub(crate) fn flush(&self) -> Flush {
        Flush {
            dir: self.dir.clone(),
            files: self.progress.unflushed.iter().map(|unflushed| unflushed.file.clone()).collect(),
            has_new_files: self.progress.has_new_files(),
            is_new_log: !self.progress.is_listed,
        }
    }

    /// The record for a moment when the log is durable up to `synced`.
    pub(crate) fn record(&self, synced: Point, snapshot: Option<Arc<Snapshot>>) -> Record {
        // A start beyond what is durable could be beyond the end after a crash.
        let start_offset =
            if self.start_offset() <= synced.offset { self.start_offset() } else { self.durable_start_offset() };
        let (generation, high_watermark) = (self.generation, self.high_watermark);
        Record { generation, start_offset, high_watermark, synced, trust: Trust::Sound, snapshot }
    }
}
