//! Which batches hold records for a reader: not markers, and not what a transaction took back.

use std::collections::BTreeSet;

use taffrail_protocol::batch::{Batch, Verdict};

pub struct Aborts {
    /// First offsets and producer ids, the lowest offset last.
    ahead: Vec<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborts {
    /// From the first offset and the producer id of each aborted transaction that overlaps the batches.
    pub fn new(aborted: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = aborted.into_iter().collect();
        ahead.sort_unstable_by(|one, other| other.cmp(one));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Must see every batch, in order.
    pub fn lets_through(&mut self, batch: &Batch) -> bool {
        let header = &batch.header;
        while let Some((_, producer_id)) = self.ahead.pop_if(|(first_offset, _)| *first_offset <= header.last_offset())
        {
            self.open.insert(producer_id);
        }
        if batch.marker().is_some_and(|marker| marker.verdict == Verdict::Abort) {
            self.open.remove(&header.producer_id());
        }
        let is_aborted = header.is_transactional() && self.open.contains(&header.producer_id());
        !header.is_control() && !is_aborted
    }
}
