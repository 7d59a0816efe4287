//! What a leader accepts from a producer.

use bytes::Bytes;
use fastrand::Rng;

use super::allocation::measure;
use super::random::mutate;
use super::{LIMIT, RULES, batch_of, hex, only_batch, patched, resealed, with_body};
use crate::ErrorCode;
use crate::batch::{BatchError::*, *};

#[track_caller]
fn refused(bytes: Bytes, rules: &Rules, error: BatchError, code: ErrorCode) {
    assert_eq!(validate(bytes, rules).as_ref(), Err(&error));
    assert_eq!(error.code(), code);
}

#[track_caller]
fn invalid(bytes: Bytes, error: BatchError) {
    refused(bytes, &RULES, error, ErrorCode::INVALID_RECORD);
}

#[test]
fn there_must_be_exactly_one_batch() {
    let bytes = batch_of(Compression::None, &[1]).to_bytes();
    invalid(Bytes::new(), NotOneBatch);
    invalid(bytes.repeat(2).into(), NotOneBatch);
    invalid(bytes.slice(..bytes.len() - 1), Truncated);
}

#[test]
fn old_message_formats_are_named() {
    invalid(hex("0000000000000000 0000000f 00000000 00 00 ffffffff 00000001 61"), LegacyMagic(0));
    invalid(hex("0000000000000000 00000017 00000000 01 00 0000000000000001 ffffffff 00000001 61"), LegacyMagic(1));
    assert!(LegacyMagic(1).to_string().starts_with("message format v1 is not supported"));
}

#[test]
fn damage_is_corruption() {
    let batch = batch_of(Compression::None, &[1]);
    refused(patched(&batch, 16, &[3]), &RULES, UnknownMagic(3), ErrorCode::CORRUPT_MESSAGE);
    for length in [i32::MIN, -1, 0, 48, i32::MAX] {
        let mut bytes = batch.to_bytes().to_vec();
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        refused(bytes.into(), &RULES, Length(length), ErrorCode::CORRUPT_MESSAGE);
    }
    for at in 17..batch.size_bytes() {
        let mut bytes = batch.to_bytes().to_vec();
        bytes[at] ^= 0x10;
        assert_eq!(validate(bytes.into(), &RULES).unwrap_err().code(), ErrorCode::CORRUPT_MESSAGE, "byte {at}");
    }
}

#[test]
fn the_size_limit_counts_the_header() {
    let bytes = batch_of(Compression::None, &[1]).to_bytes();
    let (size_bytes, max_bytes) = (bytes.len(), bytes.len() - 1);
    assert!(validate(bytes.clone(), &Rules { max_batch_bytes: size_bytes, ..RULES }).is_ok());
    let rules = Rules { max_batch_bytes: max_bytes, ..RULES };
    refused(bytes, &rules, TooLarge { size_bytes, max_bytes }, ErrorCode::MESSAGE_TOO_LARGE);
}

#[test]
fn headers_must_be_a_producers() {
    let batch = batch_of(Compression::None, &[1, 2]);
    invalid(patched(&batch, 7, &[5]), BaseOffset(5));
    invalid(patched(&batch, 22, &[0x20]), ControlBatch);
    invalid(patched(&batch, 53, &[0xff; 4]), NegativeSequence { producer_id: 7, base_sequence: -1 });
    invalid(patched(&batch, 60, &[3]), RecordCount { record_count: 3, last_offset_delta: 1 });
    invalid(patched(&batch, 57, &hex("80000000")), RecordCount { record_count: i32::MIN, last_offset_delta: 1 });
    invalid(BatchBuilder::default().build().to_bytes(), RecordCount { record_count: 0, last_offset_delta: -1 });
    refused(patched(&batch, 22, &[5]), &RULES, UnknownCompression(5), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    let mut anonymous = BatchBuilder::default().transactional();
    anonymous.push(1, None, None, &[]);
    invalid(anonymous.build().to_bytes(), TransactionWithoutProducer);
}

#[test]
fn records_must_be_well_formed() {
    let two = batch_of(Compression::None, &[1, 2]);
    let second = |record: &str| with_body(&two, Compression::None, &hex(&format!("0c 00 00 00 01 01 00  {record}")));
    assert!(validate(second("0c 00 00 02 01 01 00"), &RULES).is_ok());
    assert!(validate(second("8e00 00 00 8200 01 01 00"), &RULES).is_ok(), "padded varints are legal");
    invalid(second("0c 00 00 04 01 01 00"), OffsetDelta { index: 1, offset_delta: 2 });
    invalid(second("0c 00 00 02 01 01 00  00"), BytesAfterRecords);
    for record in [
        "",                                         // missing
        "01",                                       // a negative length
        "feffffff0f 00 00 02 01 01 00",             // longer than the batch
        "0a 00 00 02 01 01 00",                     // shorter than its fields
        "0e 00 00 02 01 01 00 00",                  // longer than its fields
        "0c 00 00 02 03 01 00",                     // a key length of -2
        "0c 00 00 02 01 7e 00",                     // a value past the end
        "0c 00 00 02 01 01 01",                     // a negative header count
        "14 00 00 02 01 01 feffffff0f",             // more headers than bytes
        "10 00 00 02 01 01 02 01 01",               // a null header key
        "14 00 00 8280808010 01 01 00",             // a varint of 33 bits
        "20 00 8080808080808080808000 02 01 01 00", // a varint of 11 bytes
    ] {
        invalid(second(record), MalformedRecord { index: 1 });
        let records = only_batch(second(record)).records(LIMIT).unwrap();
        assert_eq!(records.iter().map(Result::err).collect::<Vec<_>>(), [None, Some(MalformedRecord { index: 1 })]);
    }
}

#[test]
fn topic_rules_name_the_record_at_fault() {
    for codec in Compression::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(NO_TIMESTAMP, Some(b""), None, &[]);
        builder.push(10, None, None, &[]);
        builder.push(20, Some(b"k"), None, &[]);
        let bytes = builder.build().to_bytes();
        assert!(validate(bytes.clone(), &Rules { timestamps_ms: 10..=20, ..RULES }).is_ok());
        for (index, timestamp_ms, min_ms, max_ms) in [(1, 10, 11, 20), (2, 20, 10, 19)] {
            let error = Timestamp { index, timestamp_ms, min_ms, max_ms };
            assert_eq!(error.record_index(), Some(index));
            let rules = Rules { timestamps_ms: min_ms..=max_ms, ..RULES };
            refused(bytes.clone(), &rules, error, ErrorCode::INVALID_TIMESTAMP);
        }
        refused(bytes, &Rules { require_keys: true, ..RULES }, MissingKey { index: 1 }, ErrorCode::INVALID_RECORD);
    }
}

#[test]
fn a_wrong_max_timestamp_and_a_brokers_attributes_are_corrected_in_the_header_alone() {
    for codec in Compression::ALL {
        let right = batch_of(codec, &[2, 8, 4]);
        for (at, patch) in [(35, &[0xff; 8][..]), (42, &[99]), (22, &[0x48 | codec as u8])] {
            let sent = patched(&right, at, patch);
            let corrected = validate(sent.clone(), &RULES).unwrap();
            assert_eq!(corrected, right);
            assert_eq!(corrected.body.as_ptr(), sent[HEADER_BYTES..].as_ptr());
        }
    }
}

#[test]
fn a_warm_thread_validates_without_allocating() {
    for codec in Compression::ALL {
        let bytes = batch_of(codec, &[1; 2000]).to_bytes();
        validate(bytes.clone(), &RULES).unwrap();
        let (result, usage) = measure(|| validate(bytes.clone(), &RULES));
        assert_eq!((result.is_ok(), usage.allocations), (true, 0), "{codec}");
    }
}

#[test]
fn damaged_batches_never_panic_and_accepted_ones_can_be_read() {
    let rng = &mut Rng::with_seed(3);
    for codec in Compression::ALL {
        let original = batch_of(codec, &[5, 1, 9]).to_bytes();
        let mut accepted = 0;
        for _ in 0..4000 {
            let mutant = mutate(rng, &original);
            let mutant = if mutant.len() >= HEADER_BYTES && rng.u8(..8) > 0 { resealed(mutant) } else { mutant.into() };
            if let Ok(batch) = validate(mutant.clone(), &RULES) {
                accepted += 1;
                let offsets: Vec<_> = batch.records(LIMIT).unwrap().iter().map(|r| r.unwrap().offset).collect();
                assert_eq!(offsets, Vec::from_iter(0..batch.header.next_offset()));
                assert_eq!(batch.verify_crc(), Ok(()));
            }
            for batch in Batch::split(mutant).flatten() {
                std::hint::black_box((batch.header.next_offset(), batch.header.last_sequence()));
                if let Ok(kept) = batch.retain(|_| rng.u8(..8) == 0, None, LIMIT) {
                    assert!(kept.records(LIMIT).unwrap().iter().all(|record| record.is_ok()));
                }
            }
        }
        assert!((1..2000).contains(&accepted), "{codec}: {accepted}");
    }
}
