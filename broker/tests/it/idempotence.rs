use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, NO_TIMESTAMP};
use taffrail_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};

use crate::support::*;

const OUT_OF_ORDER: (ErrorCode, i64) = (ErrorCode(45), -1);

pub fn producers_request(topic: &Topic, partition_indexes: Vec<i32>) -> DescribeProducersRequest {
    DescribeProducersRequest { topics: vec![TopicRequest { name: topic.name.clone(), partition_indexes }] }
}

#[test]
fn the_last_five_batches_are_known_again_and_gaps_and_stale_epochs_are_refused() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let (topic, id) = (client.create("t", 1, &[]), client.producer_id());
    let pair = |epoch, sequence| idempotent(id, epoch, sequence, &["a", "b"]);
    for sequence in (0..12).step_by(2).chain((2..12).step_by(2)) {
        assert_eq!(client.produce(&topic, pair(0, sequence)), i64::from(sequence));
    }
    for (epoch, sequence) in [(0, 0), (0, 13), (1, 12)] {
        assert_eq!(client.try_produce(&topic, pair(epoch, sequence)), OUT_OF_ORDER);
    }
    assert_eq!(client.produce(&topic, pair(1, 0)), 12);
    assert_eq!(client.try_produce(&topic, pair(0, 12)), (ErrorCode::INVALID_PRODUCER_EPOCH, -1));
    assert_eq!(client.end_offset(&topic), 14);
}

#[test]
fn a_retry_is_known_after_a_crash_and_after_a_clean_restart() {
    let mut cluster = Cluster::single();
    let mut client = cluster.client(0);
    let (topic, id) = (client.create("t", 1, &[]), client.producer_id());
    let mut ids = vec![id];
    for (sequence, end) in (0..).zip([Cluster::kill, Cluster::stop]) {
        let sent = idempotent(id, 1, sequence, &["once"]);
        client.produce(&topic, sent.clone());
        end(&mut cluster, 0);
        cluster.launch(0);
        client = cluster.client(0);
        assert_eq!(client.end_offset(&topic), i64::from(sequence) + 1);
        assert_eq!(client.produce(&topic, sent), i64::from(sequence));
        assert_eq!(client.try_produce(&topic, idempotent(id, 0, 0, &["x"])).0, ErrorCode::INVALID_PRODUCER_EPOCH);
        ids.push(client.producer_id());
    }
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["once"; 2]);
    assert!(ids.is_sorted_by(|a, b| a < b), "an id was given twice: {ids:?}");
}

#[test]
fn a_retry_is_known_to_the_next_leader() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.replicated_topic("t");
    let id = cluster.client(0).producer_id();
    assert_ne!(cluster.client(1).producer_id(), id);
    let sent = idempotent(id, 1, 0, &["a", "b"]);
    cluster.client(0).produce(&topic, sent.clone());
    cluster.kill(0);
    cluster.wait_for_partition(&topic, |partition| partition.leader_id == 1);
    let mut client = cluster.client(1);
    assert_eq!(client.produce(&topic, sent), 0);
    assert_eq!(client.try_produce(&topic, idempotent(id, 0, 0, &["x"])).0, ErrorCode::INVALID_PRODUCER_EPOCH);
    assert_eq!(client.try_produce(&topic, idempotent(id, 1, 3, &["x"])), OUT_OF_ORDER);
    assert_eq!(client.produce(&topic, idempotent(id, 1, 2, &["c"])), 2);
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["a", "b", "c"]);
}

#[test]
fn a_duplicates_answer_waits_until_the_first_copy_is_committed() {
    let cluster = Cluster::start(2, &[]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    let mut request = produce_request(&topic, [(0, idempotent(client.producer_id(), 0, 0, &["once"]))]);
    cluster.pause(1);
    request.timeout_ms = 1;
    assert_eq!(outcomes(&client.ask(&request)), [(ErrorCode::REQUEST_TIMED_OUT, -1)]);
    request.timeout_ms = DEADLINE_MS;
    let retry = client.send(&request);
    client.assert_silent();
    cluster.resume(1);
    assert_eq!(outcomes(&client.receive(retry)), [(ErrorCode::NONE, 0)]);
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["once"]);
}

#[test]
fn a_non_zero_first_sequence_on_a_partition_never_written_to_gets_error_45() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let (topic, id) = (client.create("t", 1, &[]), client.producer_id());
    assert_eq!(client.try_produce(&topic, idempotent(id, 0, 1, &["second"])), OUT_OF_ORDER);
    assert_eq!(client.produce(&topic, idempotent(id, 0, 0, &["first"])), 0);
    // Once it has been written to, an unknown producer's state may just have expired.
    assert_eq!(client.produce(&topic, idempotent(id + 1, 0, 7, &["resumed"])), 1);
}

#[test]
fn a_second_batch_is_refused_like_the_first_that_came_before_the_topic_was_known() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let id = client.producer_id();
    let mut send = |sequence| {
        let request = produce_request(&Topic::unknown("t"), [(0, idempotent(id, 0, sequence, &["x"]))]);
        outcomes(&client.ask_at(12, &request))[0]
    };
    let refused = (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, -1);
    assert_eq!(send(0), refused);
    let topic = cluster.client(0).create("t", 1, &[]);
    // With another producer's record there, nothing else would stop the second batch, and the first would be lost.
    cluster.client(0).produce(&topic, batch(&["other"]));
    assert_eq!([1, 0, 1].map(send), [refused, (ErrorCode::NONE, 1), (ErrorCode::NONE, 2)]);
}

#[test]
fn a_second_batch_is_refused_like_the_first_that_came_before_the_new_leader_knew() {
    let cluster = Cluster::start(2, &[]);
    let topic = cluster.replicated_topic("t");
    let mut next_leader = cluster.client(1);
    let (known, new) = (next_leader.producer_id(), next_leader.producer_id());
    cluster.client(0).produce(&topic, idempotent(known, 0, 0, &["x"]));
    let mut send = |(id, sequence)| next_leader.try_produce(&topic, idempotent(id, 0, sequence, &["x"]));
    let (first, second) = ([(known, 1), (new, 0)], [(known, 2), (new, 1)]);
    let refused = [(ErrorCode::NOT_LEADER_OR_FOLLOWER, -1); 2];
    assert_eq!(first.map(&mut send), refused);
    cluster.move_leader(&topic, 1);
    assert_eq!(second.map(&mut send), refused);
    assert_eq!(first.map(&mut send), [(ErrorCode::NONE, 1), (ErrorCode::NONE, 2)]);
    assert_eq!(second.map(&mut send), [(ErrorCode::NONE, 3), (ErrorCode::NONE, 4)]);
    // A real gap is an error again.
    assert_eq!(send((known, 9)), OUT_OF_ORDER);
}

#[test]
fn records_without_a_timestamp_do_not_expire_their_producer_early() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let (topic, id) = (client.create("t", 1, &[]), client.producer_id());
    let mut builder = BatchBuilder::default().producer(id, 0, 0);
    builder.push(NO_TIMESTAMP, None, Some(b"timeless"), &[]);
    let sent = builder.build().to_bytes();
    client.produce(&topic, sent.clone());
    client.await_housekeeping();
    assert_eq!(client.produce(&topic, sent), 0);
    assert_eq!(values_of(&client.fetch(&topic, 0)), ["timeless"]);
}

#[test]
fn describe_producers_gives_each_producers_last_batch_until_it_expires() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 2, &[]);
    client.produce(&topic, idempotent(7, 3, 0, &["a", "b", "c"]));
    client.produce(&topic, batch(&["anonymous"]));
    let timestamp_ms = batches_of(&client.fetch(&topic, 0))[0].header.max_timestamp();
    let request = producers_request(&topic, vec![0, 1, 2]);
    let found = client.ask(&request).topics.remove(0).partitions;
    let [producer] = &found[0].active_producers[..] else { panic!("{found:?}") };
    assert_eq!((producer.producer_id, producer.producer_epoch, producer.last_sequence), (7, 3, 2));
    assert_eq!((producer.last_timestamp, producer.current_txn_start_offset), (timestamp_ms, -1));
    assert_eq!((found[1].error_code, found[1].active_producers.len()), (ErrorCode::NONE, 0));
    assert_eq!(found[2].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);

    client.ask(&crate::configs::edit_request(crate::configs::BROKER, "", &[(0, "producer.id.expiration.ms", "1")]));
    wait_until("it has expired", || client.ask(&request).topics[0].partitions[0].active_producers.is_empty());
}
