//! A segment's index of aborted transactions, in Kafka's format. Each abort marker with records to hide has an entry:
//!
//! ```text
//! .txnindex   version 0  i16 | producer id  i64 | first offset  i64 | offset of the marker  i64 | stable offset  i64
//! ```
//!
//! The marker holds all of it, so this index is kept, checked and made again as the other two are.

use std::sync::Arc;

use taffrail_protocol::batch::Marker;

use crate::index::IndexKind;
use crate::segment::Segment;
use crate::{ReadError, Wait};

pub(crate) const ENTRY_BYTES: usize = 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    /// That of its marker.
    pub last_offset: i64,
    /// No transaction that ends later has a record below this.
    stable_offset: i64,
}

impl Aborted {
    pub(crate) fn of(marker: &Marker, offset: i64) -> Option<Self> {
        let (extent, producer_id) = (marker.extent?, marker.producer_id);
        Some(Self {
            producer_id,
            first_offset: extent.first_offset,
            last_offset: offset,
            stable_offset: extent.stable_offset,
        })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let fields = [self.producer_id, self.first_offset, self.last_offset, self.stable_offset];
        [&[0; 2], fields.map(i64::to_be_bytes).as_flattened()].concat()
    }

    pub(crate) fn decode(entry: &[u8]) -> Option<Self> {
        let fields = entry.get(2..)?.as_chunks().0.first_chunk()?;
        let [producer_id, first_offset, last_offset, stable_offset] = fields.map(i64::from_be_bytes);
        Some(Self { producer_id, first_offset, last_offset, stable_offset })
    }
}

/// The aborted transactions that reach into `offsets`, in the order of their markers. `segments` must have each
/// with an abort marker from its start on.
pub(crate) fn overlapping(
    segments: &[Arc<Segment>],
    offsets: std::ops::Range<i64>,
    wait: Wait,
) -> Result<Vec<Aborted>, ReadError> {
    let mut found = Vec::new();
    for segment in
        segments.iter().filter(|segment| segment.first_aborted_offset().is_some_and(|first| first < offsets.end))
    {
        let scan = |entries: &[u8]| {
            let skipped = IndexKind::Aborted.count_before(entries, |entry| entry.value < offsets.start);
            let mut found = Vec::new();
            for aborted in entries[skipped * ENTRY_BYTES..].chunks_exact(ENTRY_BYTES).filter_map(Aborted::decode) {
                found.extend(Some(aborted).filter(|aborted| aborted.first_offset < offsets.end));
                if aborted.stable_offset >= offsets.end {
                    break;
                }
            }
            found
        };
        found.extend(segment.scan(IndexKind::Aborted, wait, scan)?.into_iter().flatten());
    }
    Ok(found)
}
