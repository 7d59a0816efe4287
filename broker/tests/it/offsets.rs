//! ListOffsets, and the two things that move a log's start.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression};

use crate::configs::{TOPIC, edit_request};
use crate::support::*;

fn look_up(client: &mut Client, topic: &Topic, timestamp: i64) -> (i64, i64) {
    let found = client.list_offset(topic, timestamp);
    assert_eq!(found.error_code, ErrorCode::NONE);
    (found.offset, found.timestamp)
}

#[test]
fn a_time_between_records_finds_the_later_one_and_a_time_after_all_finds_none() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    for (codec, per_batch) in [(Compression::None, 1), (Compression::None, 4), (Compression::Gzip, 4)] {
        let topic = client.create(&format!("{codec}-{per_batch}"), 1, &[]);
        assert_eq!([0, MAX_TIMESTAMP].map(|time| look_up(&mut client, &topic, time)), [(-1, -1); 2]);
        for timestamps in [2, 4, 6, 8].chunks(per_batch) {
            let mut builder = BatchBuilder::new(codec);
            timestamps.iter().for_each(|timestamp| builder.push(*timestamp, None, Some(b"x"), &[]));
            client.produce(&topic, builder.build().to_bytes());
        }
        let found = [3, 9, 8, MAX_TIMESTAMP, EARLIEST, LATEST].map(|time| look_up(&mut client, &topic, time));
        assert_eq!(found, [(1, 4), (-1, -1), (3, 8), (3, 8), (0, -1), (4, -1)]);
    }
}

#[test]
fn a_special_time_needs_its_version_and_a_partition_is_asked_for_once() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    for (timestamp, since) in [(MAX_TIMESTAMP, 7), (-4, 8), (-5, 9)] {
        let mut error =
            |version| client.ask_at(version, &offsets_request(&topic, timestamp)).topics[0].partitions[0].error_code;
        assert_eq!([error(since - 1), error(since)], [ErrorCode::UNSUPPORTED_VERSION, ErrorCode::NONE]);
    }
    let mut twice = offsets_request(&topic, LATEST);
    twice.topics.push(twice.topics[0].clone());
    assert!(client.ask(&twice).topics.iter().all(|t| t.partitions[0].error_code == ErrorCode::INVALID_REQUEST));
    assert_eq!(client.list_offset(&Topic::unknown("u"), LATEST).error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn deleted_records_are_out_of_range_on_the_next_leader_too() {
    let mut cluster = Cluster::start(2, &[]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    client.produce(&topic, batch(&["a", "b", "c"]));
    let trim = |offset| {
        let result = client.ask(&trim_request(&topic, offset)).topics.remove(0).partitions.remove(0);
        (result.error_code, result.low_watermark)
    };
    let (out_of_range, done) = ((ErrorCode::OFFSET_OUT_OF_RANGE, -1), (ErrorCode::NONE, 2));
    assert_eq!([4, -2, 2, 1].map(trim), [out_of_range, out_of_range, done, done]);
    cluster.kill(0);
    let mut client = cluster.client(1);
    assert_eq!(client.end_offset(&topic), 3);
    assert_eq!([EARLIEST, 0].map(|time| look_up(&mut client, &topic, time).0), [2, 2]);
    assert_eq!(client.fetch(&topic, 1).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(client.fetch(&topic, 2).log_start_offset, 2);
}

#[test]
fn a_compacted_topic_refuses_to_delete_records() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[("cleanup.policy", "compact")]);
    assert_eq!(client.ask(&trim_request(&topic, 0)).topics[0].partitions[0].error_code, ErrorCode::POLICY_VIOLATION);
}

#[test]
fn retention_empties_a_quiet_partition_and_its_offsets_go_on() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b"]));
    client.ask(&edit_request(TOPIC, "t", &[(0, "retention.ms", "1")]));
    wait_until("the records are gone", || look_up(&mut client, &topic, EARLIEST).0 == 2);
    assert_eq!(client.fetch(&topic, 0).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(values_of(&client.fetch(&topic, 2)), [""; 0]);
    assert_eq!(client.produce(&topic, batch(&["c"])), 2);
}

#[test]
fn records_that_are_older_than_the_retention_when_they_arrive_can_still_be_read() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let mut builder = BatchBuilder::default();
    builder.push(1_000, None, Some(b"from 1970"), &[]);
    client.produce(&topic, builder.build().to_bytes());
    client.await_housekeeping();
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["from 1970"]);
}
