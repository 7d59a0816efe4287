//! What a leader checks before it appends a client's batch.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::header::{DELETE_HORIZON, LOG_APPEND_TIME};
use super::record::RawRecord;
use super::{Batch, BatchError, BatchHeader, NO_TIMESTAMP, decompress};

/// A topic's demands on the batches produced to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The limit on a batch as it was sent, its header included.
    pub max_batch_bytes: usize,
    /// The limit on the records of a compressed batch, and so on the memory that checking them takes.
    pub max_decompressed_bytes: usize,
    pub require_keys: bool,
    /// The timestamps that records may have. [`NO_TIMESTAMP`] is always allowed.
    pub timestamps_ms: RangeInclusive<i64>,
}

impl Rules {
    #[inline(always)]
    fn check(&self, index: i32, record: &RawRecord<'_>, timestamp_ms: i64) -> Result<(), BatchError> {
        let (min_ms, max_ms) = (*self.timestamps_ms.start(), *self.timestamps_ms.end());
        if self.require_keys && record.key.is_none() {
            Err(BatchError::MissingKey { index })
        } else if !(min_ms..=max_ms).contains(&timestamp_ms) && timestamp_ms != NO_TIMESTAMP {
            Err(BatchError::Timestamp { index, timestamp_ms, min_ms, max_ms })
        } else {
            Ok(())
        }
    }
}

/// For a batch that [`validate`] refused: the first `limit` records that break the rules, in order. A producer reports
/// these as invalid, and may send the others again (KIP-467).
pub fn offending_records(mut records: Bytes, rules: &Rules, limit: usize) -> Vec<BatchError> {
    let Ok(batch) = Batch::take(&mut records) else { return Vec::new() };
    let offences = decompress::with_plain_body(&batch, rules.max_decompressed_bytes, |mut plain| {
        let each = (0..batch.header.record_count()).zip(std::iter::from_fn(|| RawRecord::read(&mut plain)));
        let offence = |(index, record): (i32, RawRecord<'_>)| {
            rules.check(index, &record, batch.header.base_timestamp().wrapping_add(record.timestamp_delta)).err()
        };
        Ok(each.filter_map(offence).take(limit).collect())
    });
    offences.unwrap_or_default()
}

/// Checks one partition's records from a Produce request of v3 or later, and returns their one batch.
///
/// The body is never changed or copied. The header is corrected where it has a wrong max timestamp, or attributes
/// that only a broker may set. An uncompressed batch is checked without allocating.
pub fn validate(mut records: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
    if records.is_empty() {
        return Err(BatchError::NotOneBatch);
    }
    let mut batch = Batch::take(&mut records)?;
    if !records.is_empty() {
        return Err(BatchError::NotOneBatch);
    }
    if batch.size_bytes() > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size_bytes: batch.size_bytes(), max_bytes: rules.max_batch_bytes });
    }
    batch.verify_crc()?;
    let sent = batch.header;
    check_header(&sent)?;
    let max_timestamp =
        decompress::with_plain_body(&batch, rules.max_decompressed_bytes, |plain| check_records(&sent, plain, rules))?;

    batch.header.set_max_timestamp(max_timestamp);
    batch.header.set_attributes(sent.attributes() & !(LOG_APPEND_TIME | DELETE_HORIZON));
    if batch.header != sent {
        batch.seal();
    }
    Ok(batch)
}

fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let (record_count, last_offset_delta) = (header.record_count(), header.last_offset_delta());
    let (producer_id, base_sequence) = (header.producer_id(), header.base_sequence());
    if header.base_offset() != 0 {
        Err(BatchError::BaseOffset(header.base_offset()))
    } else if record_count <= 0 || last_offset_delta != record_count - 1 {
        Err(BatchError::RecordCount { record_count, last_offset_delta })
    } else if header.is_control() {
        Err(BatchError::ControlBatch)
    } else if header.has_producer_id() && base_sequence < 0 {
        Err(BatchError::NegativeSequence { producer_id, base_sequence })
    } else if header.is_transactional() && !header.has_producer_id() {
        Err(BatchError::TransactionWithoutProducer)
    } else {
        Ok(())
    }
}

/// Returns the latest timestamp among the records.
fn check_records(header: &BatchHeader, mut plain: &[u8], rules: &Rules) -> Result<i64, BatchError> {
    let base_timestamp = header.base_timestamp();
    let mut latest_ms = NO_TIMESTAMP;
    for index in 0..header.record_count() {
        let Some(record) = RawRecord::read(&mut plain) else {
            return Err(BatchError::MalformedRecord { index });
        };
        if record.offset_delta != index {
            return Err(BatchError::OffsetDelta { index, offset_delta: record.offset_delta });
        }
        let timestamp_ms = base_timestamp.wrapping_add(record.timestamp_delta);
        rules.check(index, &record, timestamp_ms)?;
        latest_ms = latest_ms.max(timestamp_ms);
    }
    if plain.is_empty() { Ok(latest_ms) } else { Err(BatchError::BytesAfterRecords) }
}
