//! The `kafka-protocol` crate, which is generated from Kafka's own message specs, is the oracle here.

mod allocation;
mod batches;
mod codecs;
mod frames;
mod hostile_messages;
mod old_versions;
mod oracle;
pub(crate) mod random;
mod validation;

use bytes::Bytes;

pub(crate) use self::oracle::Api;
use crate::batch::{Batch, BatchBuilder, Compression, HEADER_BYTES, Header, Rules};
use crate::{Frame, Message};

const LIMIT: usize = 1 << 20;
const RULES: Rules = Rules {
    max_batch_bytes: LIMIT,
    max_decompressed_bytes: LIMIT,
    require_keys: false,
    timestamps_ms: i64::MIN..=i64::MAX,
};

/// Bytes from pairs of hex digits, with any spacing.
fn hex(text: &str) -> Bytes {
    let digits: String = text.split_whitespace().collect();
    (0..digits.len()).step_by(2).map(|i| u8::from_str_radix(&digits[i..i + 2], 16).unwrap()).collect()
}

/// What a peer has after it has read the frame's length.
fn received(frame: Frame) -> Bytes {
    let len = frame.len();
    let bytes = frame.into_bytes().unwrap();
    assert_eq!(bytes.len(), len);
    assert_eq!(bytes[..4], (len as i32 - 4).to_be_bytes());
    bytes.slice(4..)
}

fn versions<M: Message>() -> std::ops::RangeInclusive<i16> {
    M::MIN_VERSION..=M::MAX_VERSION
}

/// One keyed record with one header for each timestamp.
fn batch_of(compression: Compression, timestamps: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(compression).producer(7, 1, 10);
    for (i, &timestamp) in timestamps.iter().enumerate() {
        let header = Header { key: b"trace", value: Some(b"on") };
        builder.push(timestamp, Some(format!("k{i}").as_bytes()), Some(&[b'v'; 40]), &[header]);
    }
    builder.build()
}

/// Gives changed bytes a right length and checksum, so that checks beyond those are reached.
fn resealed(mut bytes: Vec<u8>) -> Bytes {
    let length = bytes.len() as i32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

fn patched(batch: &Batch, at: usize, patch: &[u8]) -> Bytes {
    let mut bytes = batch.to_bytes().to_vec();
    bytes[at..at + patch.len()].copy_from_slice(patch);
    resealed(bytes)
}

fn with_body(batch: &Batch, compression: Compression, body: &[u8]) -> Bytes {
    let mut bytes = [&batch.to_bytes()[..HEADER_BYTES], body].concat();
    bytes[22] = bytes[22] & !7 | compression as u8;
    resealed(bytes)
}

fn only_batch(bytes: Bytes) -> Batch {
    let [batch] = Batch::split(bytes).collect::<Vec<_>>().try_into().unwrap();
    batch.unwrap()
}
