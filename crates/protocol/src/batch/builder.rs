//! Writing batches: new ones, and the survivors of compaction.

use super::compress::compress;
use super::header::{CONTROL, DELETE_HORIZON, TRANSACTIONAL};
use super::{Batch, BatchError, BatchHeader, Compression, Header, NO_TIMESTAMP, Record, TimestampType, varint};

/// Builds a batch as a producer would: at base offset 0, with no leader epoch.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    plain: Vec<u8>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new(Compression::None)
    }
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        let mut header = BatchHeader::blank();
        header.set_compression(compression);
        Self { header, plain: Vec::new() }
    }

    /// Marks the batch as an idempotent producer's.
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.header.set_producer_id(id);
        self.header.set_producer_epoch(epoch);
        self.header.set_base_sequence(base_sequence);
        self
    }

    pub fn transactional(mut self) -> Self {
        self.header.set_attributes(self.header.attributes() | TRANSACTIONAL);
        self
    }

    pub fn control(mut self) -> Self {
        self.header.set_attributes(self.header.attributes() | CONTROL);
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        let offset_delta = self.header.record_count();
        if offset_delta == 0 {
            self.header.set_base_timestamp(timestamp);
        }
        self.header.set_last_offset_delta(offset_delta);
        self.write(offset_delta.into(), timestamp, key, value, headers.iter().copied());
    }

    pub fn record_count(&self) -> i32 {
        self.header.record_count()
    }

    /// The size of the records so far, before compression.
    pub fn records_bytes(&self) -> usize {
        self.plain.len()
    }

    /// A batch without records is left uncompressed, as Kafka leaves it.
    ///
    /// # Panics
    /// If the batch would take 2 GiB or more.
    pub fn build(self) -> Batch {
        let Self { mut header, plain } = self;
        if plain.is_empty() {
            header.set_compression(Compression::None);
        }
        let body = compress(header.compression(), plain);
        header.set_body_bytes(body.len());
        let mut batch = Batch { header, body: body.into() };
        batch.seal();
        batch
    }

    fn write<'a>(
        &mut self,
        offset_delta: i64,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl ExactSizeIterator<Item = Header<'a>> + Clone,
    ) {
        let timestamp_delta = timestamp.wrapping_sub(self.header.base_timestamp());
        let header_count = headers.len() as i64;
        let headers_size = headers.clone().map(|h| varint::bytes_size(Some(h.key)) + varint::bytes_size(h.value));
        let size = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + varint::bytes_size(key)
            + varint::bytes_size(value)
            + varint::size(header_count)
            + headers_size.sum::<usize>();

        let out = &mut self.plain;
        varint::write(out, size as i64);
        out.push(0);
        varint::write(out, timestamp_delta);
        varint::write(out, offset_delta);
        varint::write_bytes(out, key);
        varint::write_bytes(out, value);
        varint::write(out, header_count);
        for header in headers {
            varint::write_bytes(out, Some(header.key));
            varint::write_bytes(out, header.value);
        }
        self.header.set_record_count(self.header.record_count() + 1);
        self.header.set_max_timestamp(self.header.max_timestamp().max(timestamp));
    }
}

impl Batch {
    /// The batch with only the records that `keep` accepts. `keep` sees each record once, in order.
    ///
    /// Records keep their offsets and timestamps. The batch keeps its offset range, leader epoch, producer fields and
    /// codec, so a producer's last sequence number outlives its records. If none is kept, the result is a bare header
    /// with the old max timestamp. `delete_horizon` sets the horizon; `None` leaves the batch's own, if it has one.
    ///
    /// Verifies the checksum first, since a new one would hide any damage.
    pub fn retain(
        &self,
        mut keep: impl FnMut(&Record<'_>) -> bool,
        delete_horizon: Option<i64>,
        max_decompressed_bytes: usize,
    ) -> Result<Batch, BatchError> {
        self.verify_crc()?;
        let old = &self.header;
        let delete_horizon = delete_horizon.or(old.delete_horizon());
        let mut kept = BatchBuilder { header: *old, plain: Vec::new() };
        kept.header.set_record_count(0);
        kept.header.set_max_timestamp(NO_TIMESTAMP);
        kept.header.set_base_timestamp(delete_horizon.unwrap_or(NO_TIMESTAMP));
        if delete_horizon.is_some() {
            kept.header.set_attributes(old.attributes() | DELETE_HORIZON);
        }
        for record in &self.records(max_decompressed_bytes)? {
            let record = record?;
            if !keep(&record) {
                continue;
            }
            if kept.record_count() == 0 && delete_horizon.is_none() {
                kept.header.set_base_timestamp(record.timestamp);
            }
            let offset_delta = record.offset.wrapping_sub(old.base_offset());
            kept.write(offset_delta, record.timestamp, record.key, record.value, record.headers);
        }
        if kept.record_count() == old.record_count() && delete_horizon == old.delete_horizon() {
            return Ok(self.clone());
        }
        if kept.record_count() == 0 || old.timestamp_type() == TimestampType::LogAppendTime {
            kept.header.set_max_timestamp(old.max_timestamp());
        }
        Ok(kept.build())
    }
}
