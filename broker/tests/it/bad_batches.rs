use bytes::Bytes;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression, HEADER_BYTES};

use crate::produce::resealed;
use crate::support::*;

#[test]
fn a_bad_batch_gets_kafkas_error_with_the_cause_and_nothing_is_stored() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let good = batch(&["a", "b"]);
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let (corrupt, invalid) = (ErrorCode::CORRUPT_MESSAGE, ErrorCode::INVALID_RECORD);
    let cases = [
        (with(good.len() - 2, b"c").into(), corrupt, "checksum"),
        (with(8, &[0xff; 4]).into(), corrupt, "length"),
        (with(16, &[9]).into(), corrupt, "magic"),
        (with(8, &[0x70, 0, 0, 0]).into(), invalid, "cut short"),
        (good.slice(..30), invalid, "cut short"),
        (Bytes::new(), invalid, "exactly one"),
        (good.repeat(2).into(), invalid, "exactly one"),
        (resealed(with(57, &i32::MAX.to_be_bytes())), invalid, "declares"),
        (resealed(with(HEADER_BYTES, &[0x7e])), invalid, "malformed"),
        (resealed(with(22, &[Compression::Gzip as u8])), invalid, "gzip"),
        (resealed(with(22, &[7])), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "compression"),
        (fill(BatchBuilder::default().control(), &["x"]), invalid, "control"),
        (idempotent(1, 0, -5, &["x"]), invalid, "sequence"),
        (sized_batch(1_048_588), ErrorCode::MESSAGE_TOO_LARGE, "limit of 1048588"),
    ];
    for (records, code, cause) in cases {
        let response = client.ask(&produce_request(&topic, [(0, records)]));
        assert_eq!(outcomes(&response), [(code, -1)], "{cause}");
        let message = response.responses[0].partition_responses[0].error_message.as_ref().unwrap();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(client.produce(&topic, good), 0);
}

#[test]
fn records_of_magic_0_and_1_get_a_clear_error() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    for magic in [0, 1] {
        // Checksum, magic, attributes, a timestamp since magic 1, a null key and a value.
        let message = [&[0; 4][..], &[magic, 0], &[0; 8][..8 * magic as usize], &[0xff; 4], &framed(b"old")].concat();
        let response = client.ask(&produce_request(&topic, [(0, [&[0; 8][..], &framed(&message)].concat().into())]));
        assert_eq!(outcomes(&response), [(ErrorCode::INVALID_RECORD, -1)]);
        let message = response.responses[0].partition_responses[0].error_message.as_ref().unwrap();
        assert!(message.starts_with(&format!("message format v{magic} is not supported")), "{message}");
    }
}

#[test]
fn a_batch_of_exactly_the_limit_is_taken() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[("max.message.bytes", &sized_batch(500).len().to_string())]);
    assert_eq!(client.try_produce(&topic, sized_batch(501)), (ErrorCode::MESSAGE_TOO_LARGE, -1));
    assert_eq!(client.produce(&topic, sized_batch(500)), 0);
}

#[test]
fn every_record_that_breaks_a_rule_is_named_up_to_a_limit() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 2, &[("cleanup.policy", "compact")]);
    let build = |count, record: &dyn Fn(i32) -> (i64, Option<&'static [u8]>)| {
        let mut builder = BatchBuilder::new(Compression::Zstd);
        (0..count).map(record).for_each(|(time_ms, key)| builder.push(time_ms, key, None, &[]));
        builder.build().to_bytes()
    };
    let mut named = |batches: Vec<Bytes>| -> Vec<(ErrorCode, Vec<i32>)> {
        let answers = client.ask(&produce_request(&topic, (0..).zip(batches))).responses.remove(0).partition_responses;
        answers.iter().map(|a| (a.error_code, a.record_errors.iter().map(|e| e.batch_index).collect())).collect()
    };
    let keyless = build(30, &|index| (0, (index % 10 != 1).then_some(b"k")));
    let early = build(4, &|index| (if index >= 2 { i64::MAX } else { 0 }, Some(b"k")));
    let expected = [(ErrorCode::INVALID_RECORD, vec![1, 11, 21]), (ErrorCode::INVALID_TIMESTAMP, vec![2, 3])];
    assert_eq!(named(vec![keyless, early]), expected);
    let counts: Vec<usize> = named(vec![build(9_000, &|_| (0, None)); 2]).iter().map(|(_, all)| all.len()).collect();
    assert_eq!(counts, [9_000, 1_000]);
    assert_eq!(client.end_offset(&topic), 0);
}
