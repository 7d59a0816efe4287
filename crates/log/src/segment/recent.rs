//! Where a segment's newest batches lie, so that reading at the tail needs no system call.

use std::collections::VecDeque;
use std::ops::Range;

use crate::read::{Bounds, FirstBatch, Span};

const MAX_BATCHES: usize = 512;
/// Even a fresh write may have been evicted, once this much has followed it.
const MAX_FRESH_BYTES: u64 = 8 << 20;

/// The place between two batches.
#[derive(Clone, Copy)]
struct Boundary {
    offset: i64,
    position: u64,
}

#[derive(Default)]
pub(crate) struct Recent {
    boundaries: VecDeque<Boundary>,
    /// The segment's size at the last two calls of `age`.
    ages: [u64; 2],
}

impl Recent {
    pub fn push(&mut self, offsets: Range<i64>, positions: Range<u64>) {
        if self.boundaries.is_empty() {
            self.boundaries.push_back(Boundary { offset: offsets.start, position: positions.start });
            self.ages = [positions.start; 2];
        } else if self.boundaries.len() == MAX_BATCHES {
            self.boundaries.pop_front();
        }
        self.boundaries.push_back(Boundary { offset: offsets.end, position: positions.end });
    }

    /// Called about once a second. What was written before the previous call is no longer fresh.
    pub fn age(&mut self) {
        self.ages = [self.ages[1], self.boundaries.back().map_or(0, |last| last.position)];
    }

    /// The outer `None` means that the batch is too old to be here.
    pub fn find(&self, bounds: &Bounds) -> Option<Option<Span>> {
        let first = self.boundaries.partition_point(|boundary| boundary.offset <= bounds.from_offset).checked_sub(1)?;
        let start = self.boundaries[first].position;
        let below = self.boundaries.partition_point(|boundary| boundary.offset <= bounds.below_offset);
        let max_end = start.saturating_add(bounds.max_bytes);
        let mut fitting = self.boundaries.partition_point(|boundary| boundary.position <= max_end);
        if bounds.first_batch == FirstBatch::Always {
            fitting = fitting.max(first + 2);
        }
        let last = below.min(fitting).checked_sub(1).filter(|&last| last > first);
        let size_bytes = self.boundaries.back()?.position;
        let is_fresh = start >= self.ages[0] && size_bytes - start <= MAX_FRESH_BYTES;
        Some(last.map(|last| self.boundaries[last]).map(|end| Span {
            positions: start..end.position,
            next_offset: end.offset,
            is_fresh,
        }))
    }
}
