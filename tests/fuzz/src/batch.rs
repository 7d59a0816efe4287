//! The input is a record batch, whose length and checksum are mended first. One that a leader takes must be readable,
//! and survive compaction.

use bytes::Bytes;
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression, HEADER_BYTES, Header, Rules};
use taffrail_protocol::batch::{offending_records, validate};

const MAX_BYTES: usize = 1 << 20;

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |compression| {
        let mut builder = BatchBuilder::new(compression);
        builder.push(1_000, Some(b"key"), Some(&[b'v'; 40]), &[Header { key: b"header", value: None }]);
        builder.push(900, Some(b"key"), None, &[]);
        builder.build().to_bytes().to_vec()
    };
    Compression::ALL.map(seed).into()
}

/// Mends the checksums of the batches that `bytes` begins with.
pub fn reseal(mut bytes: &mut [u8]) {
    while let Some(length) = bytes.get(8..12).map(|field| u32::from_be_bytes(field.try_into().unwrap()) as usize)
        && (HEADER_BYTES..=bytes.len()).contains(&(length + 12))
    {
        let (batch, rest) = bytes.split_at_mut(length + 12);
        let crc = crc_fast::crc32_iscsi(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
        bytes = rest;
    }
}

pub fn run(input: &[u8]) -> bool {
    let mut bytes = input.to_vec();
    if bytes.len() >= HEADER_BYTES {
        bytes[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
        reseal(&mut bytes);
    }
    let bytes = Bytes::from(bytes);
    // As a follower, a coordinator and compaction meet it: unvalidated.
    for batch in Batch::split(bytes.clone()).flatten() {
        let _ = (batch.marker(), batch.header.next_offset(), batch.header.last_sequence());
        let _ = batch.retain(|record| record.value.is_some(), Some(5_000), MAX_BYTES);
    }
    let rules = Rules {
        max_batch_bytes: MAX_BYTES,
        max_decompressed_bytes: MAX_BYTES,
        require_keys: true,
        timestamps_ms: i64::MIN..=i64::MAX,
    };
    let Ok(batch) = validate(bytes.clone(), &rules) else {
        offending_records(bytes, &rules, 10);
        return false;
    };
    let contents = |batch: &Batch, first_offset: i64| -> Vec<_> {
        batch.verify_crc().unwrap();
        let records = batch.records(2 * MAX_BYTES).unwrap();
        let kept = records.iter().map(Result::unwrap).filter(|record| record.offset >= first_offset);
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        kept.map(|one| (one.offset, one.timestamp, owned(one.key), owned(one.value), one.headers.count())).collect()
    };
    assert_eq!(contents(&batch, 0).len(), batch.header.record_count() as usize);
    let compacted = batch.retain(|record| record.offset >= 1, Some(5_000), MAX_BYTES).unwrap();
    assert_eq!(contents(&compacted, 0), contents(&batch, 1));
    true
}
