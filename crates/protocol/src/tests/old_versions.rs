//! The versions that Kafka 4 dropped, which the oracle lacks. The bytes follow Kafka 3.9's specs.

use super::hex;
use crate::messages::create_topics::{CreateTopicsRequest, CreateTopicsResponse};
use crate::messages::delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse};
use crate::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse};
use crate::messages::describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use crate::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};
use crate::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchResponse};
use crate::messages::offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use crate::messages::produce::{ProduceRequest, ProduceResponse};
use crate::tests::random::Random;
use crate::{ErrorCode, Message};

/// An array of one topic named "t", up to the first field of its one partition.
const TOPIC: &str = "00000001 0001 74 00000001";

#[track_caller]
fn read<M: Message>(version: i16, text: &str) -> M {
    let message = M::decode(hex(text), version).unwrap();
    assert_eq!(message.encode(version), hex(text));
    message
}

fn same_layout<M: Message + Random>(old: i16, new: i16) {
    for seed in 0..20 {
        let message = M::random(&mut fastrand::Rng::with_seed(seed), new);
        assert_eq!(message.encode(old), message.encode(new), "{} v{old}", M::TYPE_NAME);
    }
}

#[test]
fn some_differ_from_a_later_version_only_in_meaning() {
    same_layout::<CreateTopicsRequest>(1, 2);
    same_layout::<DeleteTopicsRequest>(0, 1);
    same_layout::<DescribeLogDirsRequest>(0, 1);
    same_layout::<DescribeLogDirsResponse>(0, 1);
    same_layout::<OffsetCommitResponse>(0, 2);
    same_layout::<OffsetCommitResponse>(1, 2);
    same_layout::<OffsetFetchRequest>(0, 1);
    same_layout::<OffsetFetchResponse>(0, 1);
    same_layout::<ProduceResponse>(2, 3);
}

#[test]
fn produce() {
    for version in 0..=2 {
        let request: ProduceRequest = read(version, &format!("ffff 00000064 {TOPIC} 00000003 00000001 aa"));
        assert_eq!((request.acks, request.timeout_ms, request.topic_data[0].partition_data[0].index), (-1, 100, 3));
    }
    let v0 = format!("{TOPIC} 00000003 0023 ffffffffffffffff");
    let response: ProduceResponse = read(0, &v0);
    assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(read::<ProduceResponse>(1, &format!("{v0} 00000009")).throttle_time_ms, 9);
}

#[test]
fn create_and_delete_topics() {
    let request: CreateTopicsRequest = read(0, "00000001 0001 74 00000006 0003 00000000 00000000 00000064");
    assert_eq!((request.topics[0].num_partitions, request.timeout_ms, request.validate_only), (6, 100, false));
    let response: CreateTopicsResponse = read(0, "00000001 0001 74 0024");
    assert_eq!(response.topics[0].error_code, ErrorCode::TOPIC_ALREADY_EXISTS);
    let response: CreateTopicsResponse = read(1, "00000001 0001 74 0024 0001 78");
    assert_eq!(response.topics[0].error_message.as_deref(), Some("x"));
    let response: DeleteTopicsResponse = read(0, "00000001 0001 74 0003");
    assert_eq!(response.responses[0].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn offset_commit() {
    let request: OffsetCommitRequest = read(0, &format!("0001 67 {TOPIC} 00000003 0000000000000009 ffff"));
    assert_eq!((request.generation_id_or_member_epoch, request.topics[0].partitions[0].committed_offset), (-1, 9));
    let v1 = format!("0001 67 00000002 0001 6d {TOPIC} 00000003 0000000000000009 0000000000000064 0000");
    let request: OffsetCommitRequest = read(1, &v1);
    let partition = &request.topics[0].partitions[0];
    assert_eq!((&*request.member_id, partition.committed_offset, partition.commit_timestamp), ("m", 9, 100));
}

#[test]
fn offset_for_leader_epoch() {
    for version in 0..=1 {
        let request: OffsetForLeaderEpochRequest = read(version, &format!("{TOPIC} 00000003 00000005"));
        assert_eq!(request.topics[0].partitions[0].leader_epoch, 5);
    }
    for (version, field, epoch) in [(0, "", -1), (1, "00000005", 5)] {
        let text = format!("{TOPIC} 0000 00000003 {field} 0000000000000009");
        let response: OffsetForLeaderEpochResponse = read(version, &text);
        let partition = &response.topics[0].partitions[0];
        assert_eq!((partition.partition, partition.leader_epoch, partition.end_offset), (3, epoch, 9));
    }
}

#[test]
fn describe_configs() {
    let request: DescribeConfigsRequest = read(0, "00000001 02 0001 74 ffffffff");
    assert_eq!((request.resources[0].resource_type, &request.resources[0].configuration_keys), (2, &None));
    let response: DescribeConfigsResponse =
        read(0, "00000000 00000001 0000 ffff 02 0001 74 00000001 0001 6b 0001 76 00 01 00");
    let config = &response.results[0].configs[0];
    assert_eq!((config.read_only, config.is_default, config.is_sensitive), (false, true, false));
}
