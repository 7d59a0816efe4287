use std::path::Path;

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use taffrail_protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use taffrail_protocol::messages::create_topics::{CreatableReplicaAssignment, CreatableTopic, CreateTopicsRequest};
use taffrail_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use taffrail_protocol::messages::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use taffrail_protocol::messages::list_partition_reassignments::ListPartitionReassignmentsRequest;

use crate::support::*;

pub fn grow_request(name: &str, count: i32) -> CreatePartitionsRequest {
    let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }];
    CreatePartitionsRequest { topics, timeout_ms: DEADLINE_MS, validate_only: false }
}

/// Cancels the moves of the first `count` partitions.
pub fn cancel_request(name: &str, count: i32) -> AlterPartitionReassignmentsRequest {
    let partitions = (0..count).map(|partition_index| ReassignablePartition { partition_index, replicas: None });
    let topics = vec![ReassignableTopic { name: name.into(), partitions: partitions.collect() }];
    AlterPartitionReassignmentsRequest { topics, ..Default::default() }
}

#[test]
fn each_new_topic_gets_its_own_result() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.create("a.b", 1, &[]);
    let assigned = |name, partition_index, broker| CreatableTopic {
        assignments: vec![CreatableReplicaAssignment { partition_index, broker_ids: vec![broker] }],
        ..new_topic(name, -1, &[])
    };
    let cases = [
        (new_topic("good", 2, &[("retention.ms", "5000")]), ErrorCode::NONE),
        (new_topic("a.b", 1, &[]), ErrorCode::TOPIC_ALREADY_EXISTS),
        (new_topic("a_b", 1, &[]), ErrorCode::INVALID_TOPIC_EXCEPTION),
        (new_topic("twice", 1, &[]), ErrorCode::INVALID_REQUEST),
        (new_topic("twice", 1, &[]), ErrorCode::INVALID_REQUEST),
        (new_topic("__consumer_offsets", 1, &[]), ErrorCode::INVALID_REQUEST),
        (new_topic("none", 0, &[]), ErrorCode::INVALID_PARTITIONS),
        (new_topic("huge", i32::MAX, &[]), ErrorCode::POLICY_VIOLATION),
        (new_topic("mistyped", 1, &[("retention", "1")]), ErrorCode::INVALID_CONFIG),
        (CreatableTopic { replication_factor: 2, ..new_topic("wide", 1, &[]) }, ErrorCode::INVALID_REPLICATION_FACTOR),
        (assigned("gap", 1, 0), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (assigned("nowhere", 0, 9), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
    ];
    let request = create_request(cases.iter().map(|(topic, _)| topic.clone()));
    for (validate_only, names) in [(true, &["a.b"][..]), (false, &["a.b", "good"])] {
        let results = client.ask(&CreateTopicsRequest { validate_only, ..request.clone() }).topics;
        assert_eq!(results.len(), cases.len());
        for (result, (topic, error)) in results.iter().zip(&cases) {
            assert_eq!((&result.name, result.error_code), (&topic.name, *error));
            assert_eq!(result.error_message.is_some(), *error != ErrorCode::NONE);
        }
        assert_eq!((results[0].num_partitions, results[0].replication_factor), (2, 1));
        let retention = results[0].configs.iter().flatten().find(|config| config.name == "retention.ms").unwrap();
        assert_eq!((retention.value.as_deref(), retention.config_source), (Some("5000"), 1));
        assert_eq!(client.topic_names(), names);
    }
}

#[test]
fn one_request_creates_at_most_10_000_topics() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let results = client.ask(&create_request((0..10_001).map(|n| new_topic(&n.to_string(), 1, &[])))).topics;
    assert_eq!(results.iter().filter(|result| result.error_code == ErrorCode::POLICY_VIOLATION).count(), 10_001);
    assert_eq!(client.topic_names(), [""; 0]);
}

#[test]
fn a_topic_only_grows_and_its_new_partitions_take_writes_at_once() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 2, &[]);
    let cases = [
        (CreatePartitionsRequest { validate_only: true, ..grow_request("t", 9) }, ErrorCode::NONE),
        (grow_request("t", 2), ErrorCode::INVALID_PARTITIONS),
        (grow_request("t", 100_001), ErrorCode::POLICY_VIOLATION),
        (grow_request("missing", 2), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (grow_request("t", 3), ErrorCode::NONE),
    ];
    for (request, error) in cases {
        assert_eq!(client.ask(&request).results[0].error_code, error, "{request:?}");
    }
    assert_eq!(outcomes(&client.ask(&produce_request(&topic, [(2, batch(&["x"]))]))), [(ErrorCode::NONE, 0)]);
}

#[test]
fn topics_are_deleted_by_name_or_by_id_and_the_answer_gives_both() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let [a, b, kept] = ["a", "b", "kept"].map(|name| client.create(name, 1, &[]));
    let (nil, unknown) = (uuid::Uuid::nil(), Topic::unknown("u"));
    let asked = [(Some("a"), nil), (None, b.id), (Some("u"), nil), (None, unknown.id), (Some("kept"), kept.id)];
    let topics = asked.map(|(name, topic_id)| DeleteTopicState { name: name.map(String::from), topic_id }).to_vec();
    let results = client.ask(&DeleteTopicsRequest { topics, ..Default::default() }).responses;
    let results: Vec<_> = results.iter().map(|r| (r.error_code, r.name.as_deref(), r.topic_id)).collect();
    let expected = [
        (ErrorCode::NONE, Some("a"), a.id),
        (ErrorCode::NONE, Some("b"), b.id),
        (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some("u"), nil),
        (ErrorCode::UNKNOWN_TOPIC_ID, None, unknown.id),
        (ErrorCode::INVALID_REQUEST, Some("kept"), kept.id),
    ];
    assert_eq!(results, expected);
    assert_eq!(client.topic_names(), ["kept"]);
}

#[test]
fn describe_log_dirs_gives_real_sizes() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 3, &[("segment.bytes", "1024")]);
    let batches = [(0, sized_batch(5_000)), (0, sized_batch(700)), (2, sized_batch(10))];
    client.ask(&produce_request(&topic, batches.clone()));
    let mut sizes = |topics| -> Vec<(i32, usize)> {
        let dir = client.ask(&DescribeLogDirsRequest { topics }).results.remove(0);
        assert_eq!(Path::new(&dir.log_dir).canonicalize().unwrap(), cluster.data_dir(0).canonicalize().unwrap());
        assert!(0 < dir.usable_bytes && dir.usable_bytes < dir.total_bytes);
        dir.topics.iter().flat_map(|t| &t.partitions).map(|p| (p.partition_index, p.partition_size as usize)).collect()
    };
    let [a, b, c] = batches.map(|(_, batch)| batch.len());
    assert_eq!(sizes(None), [(0, a + b), (1, 0), (2, c)]);
    assert_eq!(sizes(Some(vec![DescribableLogDirTopic { topic: "t".into(), partitions: vec![2, 9] }])), [(2, c)]);
}

#[test]
fn a_move_is_listed_until_it_is_cancelled_or_done() {
    let cluster = Cluster::start(2, &[]);
    let mut client = cluster.client(0);
    let topic = client.create_assigned("t", &[0]);
    client.produce(&topic, batch(&["moved"]));
    let moves = |client: &mut Client| -> Vec<(Vec<i32>, Vec<i32>)> {
        let topics = client.ask(&ListPartitionReassignmentsRequest::default()).topics;
        topics.into_iter().flat_map(|t| t.partitions).map(|p| (p.adding_replicas, p.removing_replicas)).collect()
    };
    for bad in [vec![], vec![0, 0], vec![7]] {
        assert_eq!(client.reassign(&topic, Some(bad)), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    }
    // A throttle of one byte a second keeps the move from finishing.
    client.ask(&produce_request(&topic, vec![(0, sized_batch(1_000_000)); 4]));
    let throttle = |operation| {
        crate::configs::edit_request(
            crate::configs::BROKER,
            "0",
            &[(operation, "leader.replication.throttled.rate", "1")],
        )
    };
    assert_eq!(client.ask(&throttle(0)).responses[0].error_code, ErrorCode::NONE);
    assert_eq!(client.reassign(&topic, Some(vec![1])), ErrorCode::NONE);
    client.assert_silent();
    assert_eq!(moves(&mut client), [(vec![1], vec![0])]);
    assert_eq!(client.reassign(&topic, None), ErrorCode::NONE);
    assert_eq!((moves(&mut client), client.partition(&topic).replica_nodes), (vec![], vec![0]));

    assert_eq!(client.reassign(&topic, Some(vec![1])), ErrorCode::NONE);
    client.ask(&throttle(1));
    cluster.wait_for_partition(&topic, |partition| partition.replica_nodes == [1] && partition.leader_id == 1);
    assert_eq!(moves(&mut client), []);
    assert_eq!(client.fetch(&topic, 0).current_leader.leader_id, 1);
    assert_eq!(cluster.client(1).end_offset(&topic), 5);
    assert_eq!(values_of(&cluster.client(1).fetch(&topic, 0))[0], "moved");
}
