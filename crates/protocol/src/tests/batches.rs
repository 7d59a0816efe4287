//! Reading, building and compacting batches.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::records as oracle;

use super::random::Random;
use super::{LIMIT, RULES, batch_of, only_batch, patched};
use crate::batch::*;

fn random_records(rng: &mut Rng, count: i64) -> Vec<oracle::Record> {
    let (producer_id, producer_epoch, sequence) = (rng.i64(0..), rng.i16(0..), rng.i32(0..1 << 30));
    let transactional = rng.bool();
    let record = |offset| oracle::Record {
        transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch,
        timestamp_type: oracle::TimestampType::Creation,
        offset,
        sequence: sequence + offset as i32,
        timestamp: 1_700_000_000_000 + rng.i64(-1_000_000..1_000_000),
        key: Random::random(rng, 0),
        value: Option::<Bytes>::random(rng, 0).map(|value| value.repeat(rng.usize(..40)).into()),
        headers: (0..rng.u8(..3)).map(|i| (format!("h{i}").into(), Random::random(rng, 0))).collect(),
    };
    (0..count).map(record).collect()
}

fn their_headers(record: &oracle::Record) -> Vec<Header<'_>> {
    record.headers.iter().map(|(key, value)| Header { key: key.as_bytes(), value: value.as_deref() }).collect()
}

/// Each codec with few records, and with enough for several compression blocks.
fn cases() -> impl Iterator<Item = (Compression, Vec<oracle::Record>)> {
    let mut rng = Rng::with_seed(2);
    let sizes = Compression::ALL.into_iter().flat_map(|codec| [1, 2, 30, 900].map(|count| (codec, count)));
    sizes.map(move |(codec, count)| (codec, random_records(&mut rng, count)))
}

fn their_view(batch: &Batch) -> Vec<oracle::Record> {
    oracle::RecordBatchDecoder::decode(&mut batch.to_bytes()).unwrap().records
}

fn offsets_and_times(batch: &Batch) -> Vec<(i64, i64)> {
    batch.records(LIMIT).unwrap().iter().map(Result::unwrap).map(|record| (record.offset, record.timestamp)).collect()
}

#[test]
fn we_read_what_the_oracle_writes() {
    use oracle::Compression::*;
    for (codec, expected) in cases() {
        let compression = [None, Gzip, Snappy, Lz4, Zstd][codec as usize];
        let mut bytes = BytesMut::new();
        let options = oracle::RecordEncodeOptions { version: 2, compression };
        oracle::RecordBatchEncoder::encode(&mut bytes, &expected, &options).unwrap();
        let batch = validate(bytes.clone().freeze(), &RULES).unwrap();
        assert_eq!(batch.to_bytes(), bytes);

        let (header, last) = (batch.header, expected.last().unwrap());
        assert_eq!((header.compression(), header.size_bytes()), (codec, bytes.len()));
        assert_eq!((header.last_offset(), header.next_offset()), (last.offset, last.offset + 1));
        assert_eq!((header.producer_id(), header.producer_epoch()), (last.producer_id, last.producer_epoch));
        assert_eq!((header.base_sequence(), header.last_sequence()), (expected[0].sequence, last.sequence));
        assert_eq!((header.is_transactional(), header.is_control()), (last.transactional, false));
        let records = batch.records(LIMIT).unwrap();
        assert_eq!(records.iter().count(), expected.len());
        for (ours, theirs) in records.iter().map(Result::unwrap).zip(&expected) {
            assert_eq!((ours.offset, ours.timestamp), (theirs.offset, theirs.timestamp));
            assert_eq!((ours.key, ours.value), (theirs.key.as_deref(), theirs.value.as_deref()));
            assert_eq!(ours.headers.collect::<Vec<_>>(), their_headers(theirs));
        }
    }
}

#[test]
fn the_oracle_reads_what_we_build_stamp_and_compact() {
    for (codec, mut expected) in cases() {
        let first = &expected[0];
        let mut builder = BatchBuilder::new(codec).producer(first.producer_id, first.producer_epoch, first.sequence);
        if first.transactional {
            builder = builder.transactional();
        }
        for record in &expected {
            builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &their_headers(record));
        }
        let mut batch = builder.build();
        assert_eq!(validate(batch.to_bytes(), &RULES).as_ref(), Ok(&batch));
        batch.stamp(1000, 4);
        for record in &mut expected {
            record.offset += 1000;
            record.partition_leader_epoch = 4;
        }
        assert_eq!(their_view(&batch), expected);

        let compacted = batch.retain(|record| record.offset % 3 == 2, None, LIMIT).unwrap();
        expected.retain(|record| record.offset % 3 == 2);
        assert_eq!(their_view(&compacted), expected);
    }
}

#[test]
fn split_yields_whole_batches_then_one_error() {
    let batches = [batch_of(Compression::None, &[1]), batch_of(Compression::Gzip, &[2, 3])];
    let bytes = Bytes::from([batches[0].to_bytes(), batches[1].to_bytes()].concat());
    let split = |len| Batch::split(bytes.slice(..len)).collect::<Vec<_>>();
    assert_eq!(split(0), []);
    assert_eq!(split(bytes.len()), batches.clone().map(Ok));
    for len in batches[0].size_bytes() + 1..bytes.len() {
        assert_eq!(split(len), [Ok(batches[0].clone()), Err(BatchError::Truncated)]);
    }
}

#[test]
fn log_append_time_covers_every_record() {
    let mut batch = batch_of(Compression::Lz4, &[5, 900, 7]);
    batch.set_log_append_time(100);
    assert_eq!((batch.verify_crc(), batch.header.timestamp_type()), (Ok(()), TimestampType::LogAppendTime));
    assert_eq!(offsets_and_times(&batch), [(0, 100), (1, 100), (2, 100)]);
    assert_eq!(their_view(&batch)[0].timestamp_type, oracle::TimestampType::LogAppend);
    assert_eq!(offsets_and_times(&batch.retain(|record| record.offset == 1, Some(999), LIMIT).unwrap()), [(1, 100)]);
}

#[test]
fn sequences_wrap_to_zero_and_offsets_do_not_overflow() {
    let batch = batch_of(Compression::None, &[1, 2, 3]);
    for (base, last) in [(-1, -1), (0, 2), (i32::MAX - 2, i32::MAX), (i32::MAX - 1, 0), (i32::MAX, 1)] {
        assert_eq!(only_batch(patched(&batch, 53, &base.to_be_bytes())).header.last_sequence(), last);
    }
    assert_eq!(only_batch(patched(&batch, 0, &i64::MAX.to_be_bytes())).header.next_offset(), i64::MAX);
}

#[test]
fn compaction_keeps_the_offset_range_and_the_producer() {
    for codec in Compression::ALL {
        let mut batch = batch_of(codec, &[20, 40, 10, 80]);
        batch.stamp(100, 3);
        let some = batch.retain(|record| [101, 102].contains(&record.offset), None, LIMIT).unwrap();
        assert_eq!(offsets_and_times(&some), [(101, 40), (102, 10)]);
        assert_eq!((some.header.compression(), some.header.max_timestamp()), (codec, 40));

        let none = batch.retain(|_| false, None, LIMIT).unwrap();
        assert_eq!((none.size_bytes(), none.header.record_count(), none.header.max_timestamp()), (HEADER_BYTES, 0, 80));
        assert_eq!((none.header.compression(), offsets_and_times(&none)), (Compression::None, vec![]));
        for kept in [some, none] {
            let header = only_batch(kept.to_bytes()).header;
            assert_eq!((header.base_offset(), header.last_offset(), header.leader_epoch()), (100, 103, 3));
            assert_eq!((header.producer_id(), header.producer_epoch(), header.last_sequence()), (7, 1, 13));
            assert_eq!(kept.verify_crc(), Ok(()));
        }
        assert_eq!(batch.retain(|_| true, None, LIMIT).unwrap().body.as_ptr(), batch.body.as_ptr());
    }
}

#[test]
fn a_delete_horizon_changes_no_timestamp_and_survives_later_passes() {
    let batch = batch_of(Compression::Zstd, &[20, -1, 10]);
    assert_eq!(batch.header.delete_horizon(), None);
    let marked = batch.retain(|_| true, Some(1 << 50), LIMIT).unwrap();
    assert_eq!(offsets_and_times(&marked), offsets_and_times(&batch));
    assert!(their_view(&marked)[0].delete_horizon);
    let again = marked.retain(|record| record.offset == 2, None, LIMIT).unwrap();
    assert_eq!((again.header.delete_horizon(), offsets_and_times(&again)), (Some(1 << 50), vec![(2, 10)]));
}

#[test]
fn compaction_does_not_put_a_new_checksum_on_damage() {
    let mut bytes = batch_of(Compression::None, &[1, 2]).to_bytes().to_vec();
    bytes[HEADER_BYTES + 20] ^= 1;
    let result = only_batch(bytes.into()).retain(|record| record.offset == 0, None, LIMIT);
    assert!(matches!(result, Err(BatchError::Checksum { .. })));
}
