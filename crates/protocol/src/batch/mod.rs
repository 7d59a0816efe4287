//! Record batches of format v2, viewed in place.
//!
//! A batch is a [`BatchHeader`] followed by its records, which the producer may have compressed as one block. The
//! checksum leaves out the base offset and the leader epoch, so a leader assigns both without reading the records.

mod builder;
mod compress;
mod decompress;
mod error;
mod header;
mod marker;
mod record;
mod validate;
mod varint;

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

pub use builder::BatchBuilder;
pub use error::BatchError;
pub use header::{BatchHeader, Compression, HEADER_BYTES, TimestampType};
pub use marker::{Extent, Marker, Verdict};
pub use record::{Header, Headers, Record, RecordIter, Records};
pub use validate::{Rules, offending_records, validate};

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;
/// The producer id of a batch from a producer that is not idempotent.
pub const NO_PRODUCER_ID: i64 = -1;

/// One batch. The header is held apart, so that changing it leaves the body in the buffer it arrived in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    /// The bytes after the header, as the producer compressed them.
    pub body: Bytes,
}

impl Batch {
    /// Cuts `bytes` into batches, checking their framing only. Ends after the first error; an incomplete last batch
    /// is [`BatchError::Truncated`].
    pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
        std::iter::from_fn(move || (!bytes.is_empty()).then(|| Self::take(&mut bytes).inspect_err(|_| bytes.clear())))
    }

    fn take(bytes: &mut Bytes) -> Result<Batch, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        if header.size_bytes() > bytes.len() {
            return Err(BatchError::Truncated);
        }
        bytes.advance(HEADER_BYTES);
        Ok(Batch { header, body: bytes.split_to(header.size_bytes() - HEADER_BYTES) })
    }

    pub fn size_bytes(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// Copies header and body into one buffer.
    pub fn to_bytes(&self) -> Bytes {
        [self.header.as_bytes().as_slice(), &self.body].concat().into()
    }

    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.header.crc(), self.compute_crc());
        if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
    }

    /// Gives the batch its place in a log. The checksum stays valid.
    pub fn stamp(&mut self, base_offset: i64, leader_epoch: i32) {
        self.header.set_base_offset(base_offset);
        self.header.set_leader_epoch(leader_epoch);
    }

    /// Makes `timestamp_ms` the time of every record, and recomputes the checksum.
    pub fn set_log_append_time(&mut self, timestamp_ms: i64) {
        self.header.set_attributes(self.header.attributes() | header::LOG_APPEND_TIME);
        self.header.set_max_timestamp(timestamp_ms);
        self.seal();
    }

    /// The records, decompressed into at most `max_decompressed_bytes`. An uncompressed batch is not copied, and the
    /// limit does not apply to it. Does not verify the checksum.
    pub fn records(&self, max_decompressed_bytes: usize) -> Result<Records, BatchError> {
        let plain = match self.header.compression() {
            Compression::None => self.body.clone(),
            _ => decompress::with_plain_body(self, max_decompressed_bytes, |plain| Ok(Bytes::copy_from_slice(plain)))?,
        };
        Ok(Records::new(self.header, plain))
    }

    fn compute_crc(&self) -> u32 {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(self.header.checksummed());
        digest.update(&self.body);
        digest.finalize() as u32
    }

    fn seal(&mut self) {
        self.header.set_crc(self.compute_crc());
    }
}
