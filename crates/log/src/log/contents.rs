//! What follows from a log's batches. Appending, recovery and truncation all build it the same way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::{BatchHeader, Marker};

use crate::catalog::{Cleaning, Snapshot};
use crate::dir::LogDir;
use crate::index::Indexer;
use crate::producers::Producers;
use crate::segment::Segment;

/// Where a leader epoch's records begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub epoch: i32,
    pub start_offset: i64,
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub start_offset: i64,
    pub end_offset: i64,
    pub segments: Vec<Arc<Segment>>,
    pub epochs: Vec<EpochStart>,
    pub producers: Producers,
    pub cleaning: Cleaning,
}

impl Contents {
    pub fn restore(dir: &Arc<LogDir>, snapshot: &Snapshot) -> Option<Self> {
        Some(Self {
            start_offset: snapshot.segments.first().map_or(snapshot.end_offset, |first| first.summary.base_offset),
            end_offset: snapshot.end_offset,
            segments: snapshot.segments.iter().map(|meta| Segment::restore(dir, meta)).collect(),
            epochs: snapshot.epochs.clone(),
            producers: Producers::decode(&snapshot.producers)?,
            cleaning: snapshot.cleaning,
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::new(Snapshot {
            end_offset: self.end_offset,
            segments: self.segments.iter().map(|segment| segment.meta()).collect(),
            epochs: self.epochs.clone(),
            producers: self.producers.encode().unwrap_or_default(),
            cleaning: self.cleaning,
        })
    }

    pub fn last_epoch(&self) -> Option<i32> {
        self.epochs.last().map(|last| last.epoch)
    }

    /// A segment for the batches that come next. It joins the list once it has one.
    pub fn next_segment(&self, dir: &Arc<LogDir>, index_interval_bytes: u64, now_ms: i64) -> Arc<Segment> {
        Segment::start(dir, Indexer::new(self.end_offset, index_interval_bytes), self.producers.encode(), now_ms)
    }

    /// Takes note of a batch at the end of `segment`, which is the last or the next.
    pub fn add(&mut self, segment: &Arc<Segment>, header: &BatchHeader, marker: Option<&Marker>, now_ms: i64) {
        segment.add(header, marker, now_ms);
        if self.segments.last().is_none_or(|last| !Arc::ptr_eq(last, segment)) {
            self.segments.push(segment.clone());
        }
        self.producers.add(header, marker, now_ms);
        self.end_offset = header.next_offset();
        if self.last_epoch() != Some(header.leader_epoch()) {
            // The first batch of a copy may follow a gap in which its epoch was already under way. A start that is too
            // late would let a follower keep records that were never committed; one that is too early costs nothing.
            let start_offset = if self.epochs.is_empty() { self.start_offset } else { header.base_offset() };
            self.epochs.push(EpochStart { epoch: header.leader_epoch(), start_offset });
            self.trim_epochs();
        }
    }

    /// Returns the segments that now lie wholly below the start.
    pub fn advance_start(&mut self, offset: i64) -> Vec<Arc<Segment>> {
        self.start_offset = offset.min(self.end_offset).max(self.start_offset);
        self.trim_epochs();
        let count = self.segments.iter().take_while(|segment| segment.next_offset() <= self.start_offset).count();
        self.segments.drain(..count).collect()
    }

    /// The last epoch stays when its records have expired, so that such a replica never looks older than it is.
    fn trim_epochs(&mut self) {
        let begun = self.epochs.partition_point(|epoch| epoch.start_offset <= self.start_offset);
        if let Some(current) = begun.checked_sub(1) {
            self.epochs.drain(..current);
            self.epochs[0].start_offset = self.start_offset;
        }
    }
}

/// The end of a log, as far as it decides which batch may follow.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub end_offset: i64,
    pub epoch: Option<i32>,
    /// The next batch may begin below the end: its source has deleted records up to the middle of it.
    pub may_overlap: bool,
}

impl Order {
    /// Moves past `header`, or says why it cannot follow.
    pub fn admit(&mut self, header: &BatchHeader) -> Result<(), String> {
        let (base_offset, last_offset, epoch) = (header.base_offset(), header.last_offset(), header.leader_epoch());
        let lowest_base = if self.may_overlap { 0 } else { self.end_offset };
        if base_offset < lowest_base || last_offset < base_offset.max(self.end_offset) || last_offset == i64::MAX {
            return Err(format!(
                "a batch of offsets {base_offset} to {last_offset} where the log ends at {}",
                self.end_offset
            ));
        }
        if let Some(last_epoch) = self.epoch.filter(|&last_epoch| epoch < last_epoch) {
            return Err(format!("a batch of leader epoch {epoch} after epoch {last_epoch}"));
        }
        *self = Self { end_offset: header.next_offset(), epoch: Some(epoch), may_overlap: false };
        Ok(())
    }
}
