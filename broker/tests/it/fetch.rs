use std::time::{Duration, Instant};

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression};
use taffrail_protocol::messages::fetch::FetchRequest;

use crate::support::*;

#[test]
fn nothing_to_return_gives_empty_records_never_null() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 2, &[]);
    for version in 4..=18 {
        let all = partitions_of(client.ask_at(version, &fetch_request(&topic, &[(0, 0), (1, 1), (2, 0)])));
        let errors: Vec<ErrorCode> = all.iter().map(|data| data.error_code).collect();
        assert_eq!(errors, [ErrorCode::NONE, ErrorCode::OFFSET_OUT_OF_RANGE, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]);
        assert!(all.iter().all(|data| records_of(data).is_empty()));
    }
}

#[test]
fn the_middle_of_a_batch_or_a_limit_below_its_size_gives_the_whole_batch() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b", "c"]));
    client.produce(&topic, batch(&["d"]));
    assert_eq!(values_of(&client.fetch(&topic, 1)), ["a", "b", "c", "d"]);
    for (max_bytes, partition_max_bytes) in [(1, i32::MAX), (i32::MAX, 1), (0, 0), (-1, -1)] {
        let mut request = FetchRequest { max_bytes, ..fetch_request(&topic, &[(0, 2)]) };
        request.topics[0].partitions[0].partition_max_bytes = partition_max_bytes;
        assert_eq!(values_of(&only(client.ask(&request))), ["a", "b", "c"]);
    }
}

#[test]
fn max_bytes_bounds_the_response_and_each_partition() {
    let cluster = Cluster::start(1, &["fetch.max.bytes=8000"]);
    let mut client = cluster.client(0);
    let topic = client.create("t", 3, &[]);
    client.ask(&produce_request(&topic, (0..12).map(|n| (n % 3, sized_batch(1_000)))));
    let size = sized_batch(1_000).len() as i32;
    let counts = |max_bytes, partition_max_bytes| -> Vec<usize> {
        let mut request = FetchRequest { max_bytes, ..fetch_request(&topic, &[(0, 0), (1, 0), (2, 0)]) };
        request.topics[0].partitions.iter_mut().for_each(|asked| asked.partition_max_bytes = partition_max_bytes);
        partitions_of(cluster.client(0).ask(&request)).iter().map(|data| batches_of(data).len()).collect()
    };
    assert_eq!(counts(5 * size, i32::MAX), [4, 1, 0]);
    assert_eq!(counts(5 * size - 1, i32::MAX), [4, 0, 0]);
    assert_eq!(counts(i32::MAX, 2 * size), [2, 2, 2]);
    assert_eq!(counts(i32::MAX, 1), [1, 0, 0], "only the first batch may break a limit");
    assert_eq!(counts(i32::MAX, i32::MAX), [4, 3, 0], "fetch.max.bytes");
}

#[test]
fn a_fetch_waits_for_its_min_bytes_over_all_partitions() {
    let cluster = Cluster::single();
    let (mut producer, mut consumer) = (cluster.client(0), cluster.client(0));
    let topic = producer.create("t", 2, &[]);
    let min_bytes = 2 * sized_batch(100).len() as i32;
    let parked =
        consumer.send(&FetchRequest { min_bytes, max_wait_ms: FOREVER_MS, ..fetch_request(&topic, &[(0, 0), (1, 0)]) });
    for partition in [1, 0] {
        consumer.assert_silent();
        producer.ask(&produce_request(&topic, [(partition, sized_batch(100))]));
    }
    assert!(partitions_of(consumer.receive(parked)).iter().all(|data| values_of(data).len() == 1));
}

#[test]
fn max_wait_ends_the_wait_with_what_there_is() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["little"]));
    let started = Instant::now();
    let response = client.ask(&FetchRequest { min_bytes: 1 << 20, max_wait_ms: 200, ..parked_fetch(&topic, 0) });
    assert!(started.elapsed() >= Duration::from_millis(200));
    assert_eq!(values_of(&only(response)), ["little"]);
}

#[test]
fn a_fetch_does_not_wait_when_waiting_cannot_help() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.ask(&produce_request(&topic, [(0, batch(&["a"])), (0, batch(&["b"]))]));
    assert_eq!(values_of(&only(client.ask(&FetchRequest { min_bytes: 0, ..parked_fetch(&topic, 2) }))), [""; 0]);
    let full = FetchRequest { min_bytes: 1 << 20, max_bytes: 1, ..parked_fetch(&topic, 0) };
    assert_eq!(values_of(&only(client.ask(&full))), ["a"]);
    for offset in [-1, 3] {
        assert_eq!(only(client.ask(&parked_fetch(&topic, offset))).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    }
}

#[test]
fn deleting_the_topic_wakes_a_parked_fetch() {
    let cluster = Cluster::single();
    let (mut admin, mut consumer) = (cluster.client(0), cluster.client(0));
    for (version, error) in [(12, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), (18, ErrorCode::UNKNOWN_TOPIC_ID)] {
        let topic = admin.create("t", 1, &[]);
        let parked = consumer.send_at(version, &parked_fetch(&topic, 0));
        consumer.assert_silent();
        admin.ask(&delete_request("t"));
        assert_eq!(only(consumer.receive(parked)).error_code, error);
    }
}

#[test]
fn a_client_port_refuses_a_replicas_fetch() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["x"]));
    let mut request = FetchRequest { replica_id: 1, ..fetch_request(&topic, &[(0, 0)]) };
    request.replica_state.replica_id = 1;
    for version in [14, 15] {
        let data = only(client.ask_at(version, &request));
        assert_eq!((data.error_code, records_of(&data).len()), (ErrorCode::TOPIC_AUTHORIZATION_FAILED, 0));
    }
}

#[test]
fn a_consumer_is_sent_to_the_replica_in_its_rack() {
    let selector = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = Cluster::start(3, &[selector, "broker.rack=rack-{id}"]);
    let topic = cluster.replicated_topic("t");
    let (mut leader, mut follower) = (cluster.client(0), cluster.client(2));
    leader.produce(&topic, batch(&["a"]));
    let from = |rack: &str, offset| FetchRequest { rack_id: rack.into(), ..parked_fetch(&topic, offset) };
    for rack in ["", "rack-0", "elsewhere"] {
        let data = only(leader.ask(&from(rack, 0)));
        assert_eq!((data.preferred_read_replica, values_of(&data)), (-1, vec!["a".into()]), "{rack}");
    }
    let sent_on = only(leader.ask(&from("rack-2", 0)));
    assert_eq!((sent_on.preferred_read_replica, values_of(&sent_on)), (2, vec![]));

    wait_until("the follower serves", || only(follower.ask(&from("rack-2", 0))).high_watermark == 1);
    let parked = follower.send(&from("rack-2", 1));
    follower.assert_silent();
    leader.produce(&topic, batch(&["b"]));
    assert_eq!(values_of(&only(follower.receive(parked))), ["b"]);
    // A follower must not make a consumer reset its position.
    assert_eq!(only(follower.ask(&from("rack-2", 9))).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(only(follower.ask_at(10, &from("rack-2", 0))).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    cluster.stop(2);
    cluster.wait_for_partition(&topic, |partition| partition.isr_nodes == [0, 1]);
    assert_eq!(values_of(&only(leader.ask(&from("rack-2", 0)))), ["a", "b"]);
}

const EAGER_COMPACTION: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "1024"),
    ("min.cleanable.dirty.ratio", "0"),
    ("max.compaction.lag.ms", "1"),
];

fn keyed(mut builder: BatchBuilder, records: &[(&str, &str)]) -> bytes::Bytes {
    records.iter().for_each(|(key, value)| builder.push(now_ms(), Some(key.as_bytes()), Some(value.as_bytes()), &[]));
    builder.build().to_bytes()
}

/// Reads like a consumer whose fetches hold one batch, and fails if a fetch does not move it on.
fn consume(client: &mut Client, topic: &Topic, mut offset: i64) -> Vec<String> {
    let (end, mut values) = (client.end_offset(topic), Vec::new());
    while offset < end {
        let data = only(client.ask(&FetchRequest { max_bytes: 1, ..fetch_request(topic, &[(0, offset)]) }));
        values.extend(values_of(&data));
        let next = batches_of(&data).last().map(|batch| batch.header.next_offset());
        offset = next.filter(|next| *next > offset).unwrap_or_else(|| panic!("stuck at offset {offset}"));
    }
    values
}

#[test]
fn consumers_advance_over_several_batches_that_compaction_emptied() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &EAGER_COMPACTION);
    // Each producer's last batch stays as a bare header, and the others go, whole segments of them.
    let stale = "stale".repeat(60);
    let builder = |n: i64| if n % 8 < 3 { BatchBuilder::default().producer(n, 0, 0) } else { BatchBuilder::default() };
    client.ask(&produce_request(&topic, (0..16).map(|n| (0, keyed(builder(n), &[("k", &stale)])))));
    let last = "z".repeat(1_000);
    client.produce(&topic, keyed(BatchBuilder::default(), &[("k", "latest")]));
    client.produce(&topic, keyed(BatchBuilder::default(), &[("other", &last)]));
    wait_until("the log is compacted", || consume(&mut client, &topic, 0) == ["latest", &last]);
    for offset in 1..=16 {
        assert_eq!(consume(&mut client, &topic, offset), ["latest", &last]);
    }
}

#[test]
fn lz4_that_compaction_writes_has_independent_blocks() {
    const INDEPENDENT_BLOCKS: u8 = 0x20;
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &EAGER_COMPACTION);
    let several_blocks = "kept".repeat(50_000);
    client.produce(&topic, keyed(BatchBuilder::new(Compression::Lz4), &[("k", "stale"), ("k", &several_blocks)]));
    client.produce(&topic, keyed(BatchBuilder::default(), &[("other", &"z".repeat(1_000))]));
    let rewritten = eventually("the batch is rewritten", || {
        batches_of(&client.fetch(&topic, 0)).into_iter().next().filter(|batch| batch.header.record_count() == 1)
    });
    assert_eq!(rewritten.header.compression(), Compression::Lz4);
    assert_eq!(rewritten.body[4] & INDEPENDENT_BLOCKS, INDEPENDENT_BLOCKS);
    assert!(consume(&mut client, &topic, 0)[0] == several_blocks);
}
