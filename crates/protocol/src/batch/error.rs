use super::Compression;
use crate::ErrorCode;

/// Why bytes are not an acceptable batch. `index` counts records from the start of the batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the record batch is cut short")]
    Truncated,
    #[error("the record batch declares an impossible length of {0} bytes")]
    Length(i32),
    #[error("message format v{0} is not supported: use a client that writes v2 record batches (Kafka 0.11 or later)")]
    LegacyMagic(i8),
    #[error("the record batch has the unknown magic byte {0}")]
    UnknownMagic(i8),
    #[error("the record batch names the unknown compression type {0}")]
    UnknownCompression(u8),
    #[error("the record batch is corrupt: its checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("a produce request must hold exactly one record batch for each partition")]
    NotOneBatch,
    #[error("the record batch takes {size_bytes} bytes, over the limit of {max_bytes}")]
    TooLarge { size_bytes: usize, max_bytes: usize },
    #[error("the record batch decompresses to more than the limit of {max_bytes} bytes")]
    DecompressedTooLarge { max_bytes: usize },
    #[error("the record batch is not valid {compression} data: {cause}")]
    Decompression { compression: Compression, cause: &'static str },
    #[error("a produced record batch must have base offset 0, not {0}")]
    BaseOffset(i64),
    #[error("clients may not write control batches")]
    ControlBatch,
    #[error("the record batch declares {record_count} records and a last offset delta of {last_offset_delta}")]
    RecordCount { record_count: i32, last_offset_delta: i32 },
    #[error("producer {producer_id} sent the negative sequence number {base_sequence}")]
    NegativeSequence { producer_id: i64, base_sequence: i32 },
    #[error("the record batch is transactional, but has no producer id")]
    TransactionWithoutProducer,
    #[error("bytes follow the last record that the batch declares")]
    BytesAfterRecords,
    #[error("record {index} is missing or malformed")]
    MalformedRecord { index: i32 },
    #[error("record {index} has offset delta {offset_delta}: deltas must count up from 0")]
    OffsetDelta { index: i32, offset_delta: i32 },
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey { index: i32 },
    #[error("record {index} has timestamp {timestamp_ms}, outside the allowed range [{min_ms}, {max_ms}]")]
    Timestamp { index: i32, timestamp_ms: i64, min_ms: i64, max_ms: i64 },
}

impl BatchError {
    /// The code that a producer gets. Clients retry `CORRUPT_MESSAGE`, so it is kept for what transit can cause.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Length(_) | Self::UnknownMagic(_) | Self::Checksum { .. } => ErrorCode::CORRUPT_MESSAGE,
            Self::TooLarge { .. } | Self::DecompressedTooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
            Self::UnknownCompression(_) => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            Self::Timestamp { .. } => ErrorCode::INVALID_TIMESTAMP,
            Self::Truncated
            | Self::LegacyMagic(_)
            | Self::NotOneBatch
            | Self::Decompression { .. }
            | Self::BaseOffset(_)
            | Self::ControlBatch
            | Self::RecordCount { .. }
            | Self::NegativeSequence { .. }
            | Self::TransactionWithoutProducer
            | Self::BytesAfterRecords
            | Self::MalformedRecord { .. }
            | Self::OffsetDelta { .. }
            | Self::MissingKey { .. } => ErrorCode::INVALID_RECORD,
        }
    }

    /// The record at fault, where the fault lies in one.
    pub fn record_index(&self) -> Option<i32> {
        match self {
            Self::MalformedRecord { index }
            | Self::OffsetDelta { index, .. }
            | Self::MissingKey { index }
            | Self::Timestamp { index, .. } => Some(*index),
            _ => None,
        }
    }
}
