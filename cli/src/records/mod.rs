//! Records on their way from a pipe, and on their way to one.

mod input;
mod json;
mod print;
mod visible;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use taffrail_protocol::batch::Header;

pub use self::input::{Input, InputFlags};
pub use self::print::{PrintFlags, Printer, Seen};
pub use self::visible::Aborts;

/// The most that one batch may unpack to.
pub const MAX_DECOMPRESSED_BYTES: usize = 256 << 20;
/// More than a record's lengths and deltas take in a batch or in a spool.
const RECORD_OVERHEAD_BYTES: usize = 40;
const HEADER_OVERHEAD_BYTES: usize = 10;

/// A record to be sent. A spool stores these fields in this order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Of the input that it was read from.
    pub line: u64,
    pub partition: Option<i32>,
    pub timestamp_ms: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    pub fn size_bytes(&self) -> usize {
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self.headers.iter().map(|(key, value)| HEADER_OVERHEAD_BYTES + key.len() + size(value));
        RECORD_OVERHEAD_BYTES + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() }).collect()
    }

    pub fn seen<'a>(&'a self, topic: &'a str) -> Seen<'a> {
        let (key, value, headers) = (self.key.as_deref(), self.value.as_deref(), self.headers());
        Seen { topic, partition: self.partition, offset: None, timestamp_ms: self.timestamp_ms, key, value, headers }
    }
}
