//! The records inside a batch. Each is laid out as below; every number but the attributes is a varint, and key, value
//! and both halves of a header are a length followed by that many bytes.
//!
//! ```text
//! length | attributes (1 byte, unused) | timestamp delta | offset delta | key | value | header count | headers
//! ```

use std::fmt;

use bytes::Bytes;

use super::{BatchError, BatchHeader, TimestampType, varint};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// UTF-8 by convention. Kafka does not check it, so neither do we.
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    #[inline(always)]
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        Some(Self { key: varint::read_bytes(input)??, value: varint::read_bytes(input)? })
    }
}

/// Iterates over a record's headers, which are known to be well-formed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.count = self.count.checked_sub(1)?;
        Header::read(&mut self.bytes)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// A record as it is stored: relative to its batch.
pub(super) struct RawRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> RawRecord<'a> {
    #[inline(always)]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let mut record = varint::read_bytes(input)??;
        let _attributes = record.split_off_first()?;
        let timestamp_delta = varint::read_i64(&mut record)?;
        let offset_delta = varint::read_i32(&mut record)?;
        let key = varint::read_bytes(&mut record)?;
        let value = varint::read_bytes(&mut record)?;
        let count = usize::try_from(varint::read_i32(&mut record)?).ok()?;
        let headers = Headers { count, bytes: record };
        for _ in 0..count {
            Header::read(&mut record)?;
        }
        record.is_empty().then_some(Self { timestamp_delta, offset_delta, key, value, headers })
    }
}

/// The decompressed records of one batch.
#[derive(Clone, Debug)]
pub struct Records {
    header: BatchHeader,
    plain: Bytes,
}

impl Records {
    pub(super) fn new(header: BatchHeader, plain: Bytes) -> Self {
        Self { header, plain }
    }

    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter::new(&self.header, &self.plain)
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Result<Record<'a>, BatchError>;
    type IntoIter = RecordIter<'a>;

    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// Iterates over a batch's records. Ends after the first error.
#[derive(Clone)]
pub struct RecordIter<'a> {
    header: &'a BatchHeader,
    rest: &'a [u8],
    index: i32,
    count: i32,
}

impl<'a> RecordIter<'a> {
    pub(super) fn new(header: &'a BatchHeader, plain: &'a [u8]) -> Self {
        Self { header, rest: plain, index: 0, count: header.record_count() }
    }

    fn fail(&mut self, error: BatchError) -> Option<Result<Record<'a>, BatchError>> {
        (self.rest, self.count) = (&[], self.index);
        Some(Err(error))
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let header = self.header;
        if self.count < 0 {
            let last_offset_delta = header.last_offset_delta();
            return self.fail(BatchError::RecordCount { record_count: self.count, last_offset_delta });
        }
        if self.index == self.count {
            return if self.rest.is_empty() { None } else { self.fail(BatchError::BytesAfterRecords) };
        }
        let Some(raw) = RawRecord::read(&mut self.rest) else {
            return self.fail(BatchError::MalformedRecord { index: self.index });
        };
        self.index += 1;
        Some(Ok(Record {
            offset: header.base_offset().wrapping_add(raw.offset_delta.into()),
            timestamp: match header.timestamp_type() {
                TimestampType::CreateTime => header.base_timestamp().wrapping_add(raw.timestamp_delta),
                TimestampType::LogAppendTime => header.max_timestamp(),
            },
            key: raw.key,
            value: raw.value,
            headers: raw.headers,
        }))
    }
}
