//! Compaction keeps the last record of each key.
//!
//! A *pass* learns the latest offsets of the keys in a log's dirty part, and then takes *steps* from the log's start:
//! each rewrites a run of segments into one new file, which replaces them in memory. The old files stay until a
//! snapshot that lists the new one is in the catalog. A snapshot is atomic and is taken after a flush, so no crash can
//! keep the removal of a record and lose its successor, nor keep the removal of a tombstone and lose that of its key's
//! older values.
//!
//! Aborted records go, and supersede nothing. A marker is treated as a tombstone once its transaction has no record left.

mod keys;
mod step;
mod tombstones;
mod transactions;

use std::collections::BTreeSet;

use self::keys::Keys;
pub(crate) use self::step::Step;
use self::tombstones::Kept;
pub(crate) use self::tombstones::Tombstones;
use crate::{Log, LogId};

#[derive(Default)]
pub(crate) struct Need {
    pub is_due: bool,
    /// When time alone may change that.
    pub due_ms: Option<i64>,
    /// The segments below this may be compacted.
    end_offset: i64,
}

impl Log {
    /// Also seals the last segment, once `max.compaction.lag.ms` has run out for it.
    pub(crate) fn review_compaction(&mut self, now_ms: i64) -> Need {
        let mut need = Need::default();
        let Some(config) = self.config.as_ref().filter(|config| config.compact && self.blemishes.is_empty()) else {
            return need;
        };
        let stable_offset = self.last_stable_offset();
        let (cleaning, segments) = (&self.contents.cleaning, &self.contents.segments);
        let mut has_come = |time_ms: i64| {
            if time_ms > now_ms {
                need.due_ms = Some(need.due_ms.map_or(time_ms, |due_ms| due_ms.min(time_ms)));
            }
            time_ms <= now_ms
        };
        let (mut total_bytes, mut dirty_bytes, mut is_overdue, mut end_offset) = (0, 0, false, 0);
        for (number, segment) in segments.iter().enumerate() {
            let meta = segment.meta();
            let is_dirty = meta.summary.next_offset > cleaning.clean_offset;
            let is_late = is_dirty && has_come(meta.oldest_ms().saturating_add(config.max_compaction_lag_ms));
            if number + 1 == segments.len() {
                self.is_sealed |= is_late || !is_dirty || meta.revision > 0;
            }
            let is_closed = number + 1 < segments.len() || self.is_sealed;
            let is_held = is_dirty
                && config.min_compaction_lag_ms > 0
                && !has_come(meta.newest_ms().saturating_add(config.min_compaction_lag_ms));
            if !is_closed || is_held || meta.summary.next_offset > stable_offset {
                break;
            }
            total_bytes += meta.summary.size_bytes;
            dirty_bytes += if is_dirty { meta.summary.size_bytes } else { 0 };
            (is_overdue, end_offset) = (is_overdue || is_late, meta.summary.next_offset);
        }
        let is_dirty_enough =
            dirty_bytes > 0 && dirty_bytes as f64 >= config.min_cleanable_dirty_ratio * total_bytes as f64;
        let has_old_tombstones = total_bytes > 0 && self.tombstones.due_ms(&self.contents).is_some_and(&mut has_come);
        need.is_due = (is_dirty_enough || is_overdue || has_old_tombstones) && has_come(self.compact_after_ms);
        need.end_offset = end_offset;
        need
    }
}

pub(crate) struct Pass {
    pub id: LogId,
    pub generation: u64,
    pub now_ms: i64,
    /// The steps so far have come up to here.
    next_offset: i64,
    /// Lowered to where the keys' map filled up, if it did. Records from here on are left alone.
    end_offset: i64,
    /// Made by the first step.
    keys: Option<Keys>,
    /// The last offsets of batches that stay even when emptied, since they hold a producer's sequence.
    last_batches: BTreeSet<i64>,
    /// The producers whose transaction at `next_offset` has kept records.
    with_records: BTreeSet<i64>,
    /// Given to batches with a tombstone that have none yet.
    delete_horizon_ms: i64,
    kept: Kept,
}

impl Pass {
    pub fn start(log: &mut Log, now_ms: i64) -> Option<Self> {
        let end_offset = Some(log.review_compaction(now_ms)).filter(|need| need.is_due)?.end_offset;
        Some(Self {
            id: log.id(),
            generation: log.generation,
            now_ms,
            next_offset: 0,
            end_offset,
            keys: None,
            last_batches: log.contents.producers.last_batches_below(log.high_watermark),
            with_records: BTreeSet::new(),
            delete_horizon_ms: now_ms.saturating_add(log.config.as_ref()?.delete_retention_ms),
            kept: Kept::new(now_ms),
        })
    }
}
