//! The control batch that ends a transaction in one partition.
//!
//! Its one record has Kafka's key (version 0 and the type, as two `i16`) and value (version 0 as an `i16`, and the
//! coordinator's epoch as an `i32`). An abort adds a record header of ours, which clients ignore.

use super::{Batch, BatchBuilder, Compression, Header};

/// Holds an [`Extent`], as two `i64`.
const EXTENT_HEADER: &[u8] = b"extent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Abort = 0,
    Commit = 1,
}

impl Verdict {
    /// From the flag that requests carry.
    pub fn of(committed: bool) -> Self {
        if committed { Self::Commit } else { Self::Abort }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub verdict: Verdict,
    /// Set by the partition's leader, on an abort that has records to hide.
    pub extent: Option<Extent>,
}

/// What the index of aborted transactions needs besides a marker's own fields. With it, a segment's index follows from
/// that segment alone, whatever has become of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub first_offset: i64,
    /// No transaction that ends later has a record below this.
    pub stable_offset: i64,
}

impl Marker {
    pub fn to_batch(&self, timestamp_ms: i64) -> Batch {
        let key = [0, self.verdict as i16].map(i16::to_be_bytes);
        let value = [[0; 2].as_slice(), &self.coordinator_epoch.to_be_bytes()].concat();
        let extent = self.extent.map(|extent| [extent.first_offset, extent.stable_offset].map(i64::to_be_bytes));
        let header = extent.as_ref().map(|extent| Header { key: EXTENT_HEADER, value: Some(extent.as_flattened()) });
        let mut builder =
            BatchBuilder::default().producer(self.producer_id, self.producer_epoch, -1).transactional().control();
        builder.push(timestamp_ms, Some(key.as_flattened()), Some(&value), header.as_slice());
        builder.build()
    }
}

impl Batch {
    /// `None` for any other kind of batch. Does not verify the checksum.
    #[inline]
    pub fn marker(&self) -> Option<Marker> {
        if self.header.is_control() && self.header.compression() == Compression::None {
            self.read_marker()
        } else {
            None
        }
    }

    fn read_marker(&self) -> Option<Marker> {
        let records = self.records(0).ok()?;
        let mut record = (&records).into_iter().next()?.ok()?;
        let verdict = match record.key? {
            [_, _, 0, 0, ..] => Verdict::Abort,
            [_, _, 0, 1, ..] => Verdict::Commit,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        let stored = record.headers.find(|header| header.key == EXTENT_HEADER).and_then(|header| header.value);
        let extent = match stored.unwrap_or_default().as_chunks().0 {
            &[first, stable, ..] => {
                Some(Extent { first_offset: i64::from_be_bytes(first), stable_offset: i64::from_be_bytes(stable) })
            }
            _ => None,
        };
        let (producer_id, producer_epoch) = (self.header.producer_id(), self.header.producer_epoch());
        Some(Marker { producer_id, producer_epoch, coordinator_epoch, verdict, extent })
    }
}
