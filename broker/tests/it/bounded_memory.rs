//! Small requests that ask for much, and clients that do not read.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression};
use taffrail_protocol::messages::describe_configs::DescribeConfigsRequest;
use taffrail_protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};

use crate::configs::{BROKER, describe_request};
use crate::support::*;

/// Runs `abuse` on a broker that has a topic, and checks that it still serves and how much its memory grew.
#[track_caller]
fn grows_less_than<T>(limit_mib: usize, abuse: impl FnOnce(&Cluster, &Topic) -> T) {
    let cluster = Cluster::single();
    let mut bystander = cluster.client(0);
    let topic = bystander.create("t", 1, &[]);
    bystander.produce(&topic, sized_batch(1_000_000));
    let before_mib = cluster.peak_mib(0);
    let _still_open = abuse(&cluster, &topic);
    assert_eq!(bystander.produce(&topic, batch(&["undisturbed"])), 1);
    let grown_mib = cluster.peak_mib(0) - before_mib;
    assert!(grown_mib < limit_mib, "the broker grew by {grown_mib} MiB");
}

/// Sends the frame up to `times`, until the broker stops taking more.
fn send_until_blocked(cluster: &Cluster, frame: &[u8], times: usize) -> Client {
    let mut client = cluster.client(0);
    client.stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let _ = (0..times).try_for_each(|_| client.stream.write_all(frame));
    client
}

#[test]
fn announced_lengths_reserve_nothing() {
    grows_less_than(20, |cluster, _| {
        let start = [&100_000_000_i32.to_be_bytes()[..], &[0; 1_000]].concat();
        (0..300).map(|_| send_until_blocked(cluster, &start, 1)).collect::<Vec<_>>()
    });
}

#[test]
fn large_requests_that_never_end_share_one_budget() {
    grows_less_than(300, |cluster, _| {
        let most = [&100_000_000_i32.to_be_bytes()[..], &vec![0; 99_000_000]].concat();
        std::thread::scope(|scope| {
            let senders: Vec<_> = (0..6).map(|_| scope.spawn(|| send_until_blocked(cluster, &most, 1))).collect();
            senders.into_iter().map(|sender| sender.join().unwrap()).collect::<Vec<_>>()
        })
    });
}

#[test]
fn a_consumer_that_never_reads_holds_no_records_in_memory() {
    grows_less_than(20, |cluster, topic| {
        let (frame, _) = cluster.client(0).encode(18, &fetch_request(topic, &[(0, 0)]));
        send_until_blocked(cluster, &frame.repeat(1_000), 1_000)
    });
}

#[test]
fn the_answers_to_failed_writes_do_not_pile_up() {
    grows_less_than(40, |cluster, topic| {
        let mut client = cluster.client(0);
        let (parked, _) = client.encode(18, &parked_fetch(topic, 1));
        let (frame, _) = client.encode(13, &produce_request(topic, vec![(0, Bytes::new()); 10_000]));
        send_until_blocked(cluster, &[&parked[..], &frame.repeat(250)].concat(), 1)
    });
}

#[test]
fn a_partition_that_is_asked_for_many_times_is_sent_once() {
    grows_less_than(30, |cluster, topic| {
        let data = only(cluster.client(0).ask(&fetch_request(topic, &[(0, 0); 20_000])));
        assert_eq!(batches_of(&data).len(), 1);
        assert_eq!(cluster.client(0).metadata(&["t"; 20_000]).topics.len(), 1);
    });
}

#[test]
fn a_resource_that_is_asked_for_many_times_is_described_once() {
    grows_less_than(30, |cluster, _| {
        let spellings = (0..20_000).map(|n| describe_request(BROKER, &"0".repeat(1 + n % 7), &[]).resources.remove(0));
        let request = DescribeConfigsRequest {
            resources: spellings.collect(),
            include_synonyms: true,
            include_documentation: true,
        };
        let results = cluster.client(0).ask(&request).results;
        assert!(results[0].configs.len() > 100);
        assert!(results[1..].iter().all(|result| result.error_code == ErrorCode::INVALID_REQUEST));
    });
}

#[test]
fn a_long_name_is_not_repeated_for_each_of_its_partitions() {
    grows_less_than(30, |cluster, _| {
        let name = "\u{1}".repeat(32_000);
        let elect = |count| ElectLeadersRequest {
            topic_partitions: Some(vec![TopicPartitions { topic: name.clone(), partitions: (0..count).collect() }]),
            ..Default::default()
        };
        let mut client = cluster.client(0);
        let results = client.ask(&elect(8_000)).replica_election_results.remove(0).partition_result;
        assert_eq!(results[7_999].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let results = client.ask(&crate::admin::cancel_request(&name, 8_000)).responses.remove(0).partitions;
        assert_eq!(results[7_999].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        client.send(&elect(9_000));
        client.assert_closed();
    });
}

pub fn bomb() -> Bytes {
    let header = &fill(BatchBuilder::new(Compression::Zstd), &["x"])[..taffrail_protocol::batch::HEADER_BYTES];
    // A zstd frame that declares no size. Each block repeats one byte 128 Ki times: 1 GiB in all.
    let blocks = [[0x02, 0, 0x10, 0].repeat(8_191), vec![0x03, 0, 0x10, 0]].concat();
    crate::produce::resealed([header, &[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58], &blocks].concat())
}

#[test]
fn a_batch_that_decompresses_to_too_much_is_refused() {
    grows_less_than(140, |cluster, topic| {
        assert_eq!(cluster.client(0).try_produce(topic, bomb()), (ErrorCode::MESSAGE_TOO_LARGE, -1));
    });
}
