//! The transactions of a history, worked out from all its batches.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_log::{FirstBatch, Log, Wait};
use taffrail_protocol::batch::{Batch, Verdict};

use super::history::History;
use crate::support::rows;

pub struct Transaction {
    pub producer_id: i64,
    /// Of its records.
    pub offsets: Vec<i64>,
    pub marker: Option<(i64, Verdict)>,
}

impl History {
    /// Also those that have only a marker.
    pub fn transactions(&self) -> Vec<Transaction> {
        let (mut open, mut all) = (BTreeMap::<i64, Vec<i64>>::new(), Vec::new());
        for batch in self.batches.iter().filter(|batch| batch.header.is_transactional()) {
            let (producer_id, offset) = (batch.header.producer_id(), batch.header.base_offset());
            match batch.marker().map(|marker| (offset, marker.verdict)) {
                None => open.entry(producer_id).or_default().extend(offset..batch.header.next_offset()),
                marker => all.push(Transaction {
                    producer_id,
                    offsets: open.remove(&producer_id).unwrap_or_default(),
                    marker,
                }),
            }
        }
        all.extend(open.into_iter().map(|(producer_id, offsets)| Transaction { producer_id, offsets, marker: None }));
        all
    }

    /// The last stable offset, for one who knows only of the records from `from_offset` on.
    pub fn stable_offset(&self, high_watermark: i64, from_offset: i64) -> i64 {
        let unsettled =
            self.transactions().into_iter().filter(|one| one.marker.is_none_or(|(at, _)| at >= high_watermark));
        let firsts = unsettled.filter_map(|one| one.offsets.into_iter().find(|offset| *offset >= from_offset));
        firsts.fold(high_watermark, i64::min).max(self.start_offset)
    }

    pub fn aborted_offsets(&self) -> BTreeSet<i64> {
        let aborted = self.transactions().into_iter().filter(|one| matches!(one.marker, Some((_, Verdict::Abort))));
        aborted.flat_map(|one| one.offsets).collect()
    }

    pub fn check_transactions(&self, log: &Log, stored: &[Batch], rng: &mut fastrand::Rng) {
        // After a crash the high watermark may be an old one, while the log remembers what had ended.
        let known_from = if self.has_lost_producers || log.purged_below() > 0 { self.start_offset } else { 0 };
        let highest = self.stable_offset(self.committed_offset, known_from).min(log.high_watermark());
        let possible = self.stable_offset(log.high_watermark(), 0)..=highest;
        assert!(possible.contains(&log.last_stable_offset()), "{} is not in {possible:?}", log.last_stable_offset());

        let aborted = self.aborted_offsets();
        for _ in 0..if stored.is_empty() { 0 } else { 4 } {
            let (from_offset, max_bytes) = (rng.i64(self.start_offset..self.end_offset), rng.usize(..3000));
            let found =
                log.reader().committed_slice(from_offset, self.end_offset, max_bytes, FirstBatch::Always, Wait::Block);
            let (slice, mut named) = found.unwrap().unwrap();
            let mut hidden = BTreeSet::new();
            // As a consumer does it.
            for batch in Batch::split(slice.read().unwrap()).map(Result::unwrap) {
                let (producer_id, last_offset) = (batch.header.producer_id(), batch.header.last_offset());
                hidden.extend(named.extract_if(.., |one| one.first_offset <= last_offset).map(|one| one.producer_id));
                if batch.marker().is_some_and(|marker| marker.verdict == Verdict::Abort) {
                    hidden.remove(&producer_id);
                }
                for row in rows(&[batch]).iter().filter(|row| row.offset >= from_offset) {
                    assert_eq!(hidden.contains(&producer_id), aborted.contains(&row.offset), "offset {}", row.offset);
                }
            }
        }
    }
}
