//! What compaction must know of transactions. It only ever meets those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use taffrail_protocol::batch::BatchHeader;

use crate::aborted::overlapping;
use crate::segment::Segment;
use crate::{ReadError, Wait};

/// The aborted transactions that have records in one segment: each one's first offset, by producer id and last offset.
pub(super) struct Aborts(BTreeMap<(i64, i64), i64>);

impl Aborts {
    /// `all` is the whole log.
    pub fn within(segment: &Segment, all: &[Arc<Segment>]) -> Result<Self, ReadError> {
        let rest = &all[all.partition_point(|earlier| earlier.base_offset < segment.base_offset)..];
        let found = overlapping(rest, segment.base_offset..segment.next_offset(), Wait::Block)?;
        Ok(Self(found.into_iter().map(|one| ((one.producer_id, one.last_offset), one.first_offset)).collect()))
    }

    pub fn hide(&self, batch: &BatchHeader) -> bool {
        let (producer_id, offset) = (batch.producer_id(), batch.last_offset());
        let mut later = self.0.range((producer_id, offset)..=(producer_id, i64::MAX));
        batch.is_transactional() && later.next().is_some_and(|(_, first_offset)| *first_offset <= offset)
    }
}
