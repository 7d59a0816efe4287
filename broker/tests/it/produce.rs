use std::io::Write;

use bytes::Bytes;
use taffrail_metadata::OFFSETS_TOPIC;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression, HEADER_BYTES, TimestampType};
use taffrail_protocol::messages::find_coordinator::FindCoordinatorRequest;
use taffrail_protocol::messages::produce::ProduceRequest;

use crate::support::*;

const CRC: std::ops::Range<usize> = 17..21;

/// Makes a changed batch's length and checksum right again.
pub fn resealed(mut batch: Vec<u8>) -> Bytes {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let step = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    let crc = !batch[CRC.end..].iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step));
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

#[test]
fn each_partition_gets_its_own_result_and_a_failed_one_has_offset_minus_1() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 4, &[("max.message.bytes", "1000")]);
    client.produce(&topic, batch(&["earlier"]));
    let (good, mut corrupt) = (batch(&["good"]), batch(&["corrupt"]).to_vec());
    corrupt[CRC.start] ^= 1;
    let batches = [
        (0, good.clone()),
        (1, corrupt.into()),
        (2, sized_batch(1000)),
        (4, good.clone()),
        (-1, good.clone()),
        (3, good.clone()),
    ];
    let mut request = produce_request(&topic, batches);
    request.topic_data.extend(produce_request(&Topic::unknown("missing"), [(0, good)]).topic_data);
    let response = client.ask_at(12, &request);
    let unknown = (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, -1);
    let (corrupt, too_large) = ((ErrorCode::CORRUPT_MESSAGE, -1), (ErrorCode::MESSAGE_TOO_LARGE, -1));
    let expected = [(ErrorCode::NONE, 1), corrupt, too_large, unknown, unknown, (ErrorCode::NONE, 0), unknown];
    assert_eq!(outcomes(&response), expected);
    let indexes: Vec<i32> = response.responses[0].partition_responses.iter().map(|answer| answer.index).collect();
    assert_eq!(indexes, [0, 1, 2, 4, -1, 3]);
    let stored = partitions_of(client.ask(&fetch_request(&topic, &[(0, 0), (1, 0), (2, 0), (3, 0)])));
    assert_eq!(stored.iter().map(|data| data.high_watermark).collect::<Vec<_>>(), [2, 0, 0, 1]);
    assert_eq!(client.topic_names(), ["t"]);
}

#[test]
fn acks_0_gets_no_answer_and_its_failure_closes_the_connection() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.send(&ProduceRequest { acks: 0, ..produce_request(&topic, [(0, batch(&["silent"]))]) });
    assert_eq!(client.produce(&topic, batch(&["answered"])), 1);
    client.send(&ProduceRequest { acks: 0, ..produce_request(&topic, [(7, batch(&["lost"]))]) });
    client.assert_closed();
}

#[test]
fn unknown_acks_are_refused() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    for acks in [-2, 2] {
        let response = client.ask(&ProduceRequest { acks, ..produce_request(&topic, [(0, batch(&["x"]))]) });
        assert_eq!(outcomes(&response), [(ErrorCode::INVALID_REQUIRED_ACKS, -1)]);
    }
    assert_eq!(client.produce(&topic, batch(&["x"])), 0);
}

#[test]
fn acks_1_is_answered_by_the_leader_alone_and_acks_all_waits_for_the_followers() {
    let cluster = Cluster::start(2, &[]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    cluster.pause(1);
    let request = produce_request(&topic, [(0, batch(&["x"]))]);
    assert_eq!(outcomes(&client.ask(&ProduceRequest { acks: 1, ..request.clone() })), [(ErrorCode::NONE, 0)]);
    let impatient = ProduceRequest { timeout_ms: 50, ..request.clone() };
    assert_eq!(outcomes(&client.ask(&impatient)), [(ErrorCode::REQUEST_TIMED_OUT, -1)]);
    // Between the high watermark and the log's end there is nothing to read, and no error.
    for offset in 0..=2 {
        assert_eq!(values_of(&client.fetch(&topic, offset)), [""; 0]);
    }
    assert_eq!(client.end_offset(&topic), 0);
    let waiting = client.send(&request);
    client.assert_silent();
    cluster.resume(1);
    assert_eq!(outcomes(&client.receive(waiting)), [(ErrorCode::NONE, 2)]);
}

#[test]
fn a_producer_cannot_run_far_ahead_of_the_followers() {
    const BATCHES: i64 = 45;
    let cluster = Cluster::start(2, &["durability=Replicated"]);
    let topic = cluster.replicated_topic("t");
    let (mut producer, mut observer) = (cluster.client(0), cluster.client(0));
    let request = produce_request(&topic, [(0, sized_batch(1_000_000))]);
    let (frames, tickets): (Vec<_>, Vec<_>) = (0..BATCHES).map(|_| producer.encode(13, &request)).unzip();
    cluster.pause(1);
    let mut sender = producer.stream.try_clone().unwrap();
    let sending = std::thread::spawn(move || frames.iter().try_for_each(|frame| sender.write_all(frame)));
    wait_until("the leader has taken what it will", || observer.log_bytes() > 32_000_000);
    (0..5).for_each(|_| producer.assert_silent());
    assert!(observer.log_bytes() < 36_000_000);
    cluster.resume(1);
    for (offset, ticket) in (0..).zip(tickets) {
        assert_eq!(outcomes(&producer.receive(ticket)), [(ErrorCode::NONE, offset)]);
    }
    sending.join().unwrap().unwrap();
}

#[test]
fn every_codec_is_stored_as_it_was_sent() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    for codec in Compression::ALL {
        let sent = fill(BatchBuilder::new(codec), &[codec.name(); 50]);
        let offset = client.produce(&topic, sent.clone());
        // Like Kafka, whatever the version: kafka-python 2.0 reads zstd through Fetch v4.
        let stored = records_of(&only(client.ask_at(4, &fetch_request(&topic, &[(0, offset)]))));
        assert_eq!(stored[16..], sent[16..], "{codec}");
    }
    let zstd = produce_request(&topic, [(0, fill(BatchBuilder::new(Compression::Zstd), &["x"]))]);
    assert_eq!(outcomes(&client.ask_at(6, &zstd)), [(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, -1)]);
}

#[test]
fn snappy_is_accepted_with_xerial_framing_and_raw() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let plain = batch(&["snappy"]);
    let (mut header, records) = (plain[..HEADER_BYTES].to_vec(), &plain[HEADER_BYTES..]);
    header[22] = Compression::Snappy as u8;
    // The size, and then one literal.
    let raw = [&[records.len() as u8, (records.len() as u8 - 1) << 2], records].concat();
    let xerial = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &framed(&raw)].concat();
    for body in [raw, xerial] {
        client.produce(&topic, resealed([&header[..], &body].concat()));
    }
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["snappy"; 2]);
}

#[test]
fn log_append_time_is_answered_and_stored() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let mut builder = BatchBuilder::default();
    builder.push(i64::MAX, None, Some(b"from the future"), &[]);
    let before_ms = now_ms();
    let response = client.ask(&produce_request(&topic, [(0, builder.build().to_bytes())]));
    let answered_ms = response.responses[0].partition_responses[0].log_append_time_ms;
    assert!((before_ms..=now_ms()).contains(&answered_ms));
    let header = batches_of(&client.fetch(&topic, 0))[0].header;
    assert_eq!((header.timestamp_type(), header.max_timestamp()), (TimestampType::LogAppendTime, answered_ms));
}

#[test]
fn a_topic_that_was_created_again_refuses_its_old_id() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let old = client.create("t", 1, &[]);
    client.produce(&old, batch(&["old"]));
    client.ask(&delete_request("t"));
    let new = client.create("t", 1, &[]);
    assert_eq!(client.try_produce(&old, batch(&["late"])), (ErrorCode::UNKNOWN_TOPIC_ID, -1));
    assert_eq!(client.try_produce(&old, Bytes::new()), (ErrorCode::UNKNOWN_TOPIC_ID, -1));
    assert_eq!(client.fetch(&old, 0).error_code, ErrorCode::UNKNOWN_TOPIC_ID);
    assert_eq!(client.produce(&new, batch(&["new"])), 0);
    assert_eq!(values_of(&client.fetch(&new, 0)), ["new"]);
}

#[test]
fn writes_to_the_offsets_topic_are_refused() {
    let cluster = Cluster::start(1, &["offsets.topic.num.partitions=1"]);
    let mut client = cluster.client(0);
    let offsets = eventually("the offsets topic exists", || {
        client.ask(&FindCoordinatorRequest { coordinator_keys: vec!["g".into()], ..Default::default() });
        let found = client.metadata(&[OFFSETS_TOPIC]).topics.remove(0);
        found.is_internal.then(|| Topic { name: OFFSETS_TOPIC.into(), id: found.topic_id })
    });
    let errors = [
        client.try_produce(&offsets, batch(&["x"])).0,
        client.ask(&trim_request(&offsets, 0)).topics[0].partitions[0].error_code,
        client.ask(&crate::admin::grow_request(OFFSETS_TOPIC, 2)).results[0].error_code,
    ];
    assert_eq!(errors, [ErrorCode::INVALID_TOPIC_EXCEPTION; 3]);
    assert_eq!(client.ask(&delete_request(OFFSETS_TOPIC)).responses[0].error_code, ErrorCode::INVALID_REQUEST);
}
