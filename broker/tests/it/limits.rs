//! A broker with the memory that it would take in a container of 256 MiB, and clients that try to use it up.
//! docs/testing.md says how to run these under a real limit.

use std::io::Write;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;

use crate::support::*;

/// Runs `abuse` beside a client that writes and reads large batches.
#[track_caller]
fn serves_through(abuse: impl FnOnce(&Cluster, &Topic) -> Vec<Client>) {
    let cluster = Cluster::start(1, &["queued.max.request.bytes=67108864"]);
    let mut bystander = cluster.client(0);
    let topic = bystander.create("t", 1, &[]);
    bystander.produce(&topic, sized_batch(900_000));
    let _still_open = abuse(&cluster, &topic);
    for offset in 1..4 {
        assert_eq!(bystander.produce(&topic, sized_batch(900_000)), offset);
        assert_eq!(batches_of(&bystander.fetch(&topic, offset)).len(), 1);
    }
    assert!(cluster.peak_mib(0) < 200, "the broker took {} MiB", cluster.peak_mib(0));
}

/// Each sends as much of `bytes` as the broker and the kernel take.
fn senders(cluster: &Cluster, count: usize, bytes: &[u8]) -> Vec<Client> {
    let send = |_| {
        let mut client = cluster.client(0);
        client.stream.set_write_timeout(Some(Duration::from_millis(2))).unwrap();
        let _ = client.stream.write_all(bytes);
        client
    };
    (0..count).map(send).collect()
}

#[test]
fn five_thousand_idle_connections() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    serves_through(|cluster, _| {
        let connect = |_| {
            let mut client = cluster.client(0);
            client.ask(&ApiVersionsRequest::default());
            client
        };
        (0..5_000).map(connect).collect()
    });
}

#[test]
fn connections_that_announce_much_and_stall() {
    serves_through(|cluster, _| {
        let start = |announced: i32| [&announced.to_be_bytes()[..], &vec![0; 500_000]].concat();
        let kinds = [(200, 100_000_000), (200, 30_000_000), (60, 1_000_000)];
        kinds.into_iter().flat_map(|(count, announced)| senders(cluster, count, &start(announced))).collect()
    });
}

#[test]
fn consumers_and_others_that_never_read() {
    serves_through(|cluster, topic| {
        let mut client = cluster.client(0);
        client.create("wide", 3_000, &[]);
        let (fetch, _) = client.encode(18, &fetch_request(topic, &[(0, 0)]));
        let (metadata, _) = client.encode(12, &metadata_request(&["wide"]));
        let mut all = senders(cluster, 50, &fetch.repeat(300));
        all.extend(senders(cluster, 4, &metadata.repeat(300)));
        all
    });
}

#[test]
fn batches_that_inflate_to_a_gibibyte() {
    serves_through(|cluster, topic| {
        let mut clients: Vec<_> = (0..4).map(|_| cluster.client(0)).collect();
        let request = produce_request(topic, [(0, crate::bounded_memory::bomb())]);
        let tickets: Vec<_> = clients.iter_mut().map(|client| client.send(&request)).collect();
        for (client, ticket) in clients.iter_mut().zip(tickets) {
            assert_eq!(outcomes(&client.receive(ticket)), [(ErrorCode::MESSAGE_TOO_LARGE, -1)]);
        }
        clients
    });
}

fn is_admitted(client: &mut Client) -> bool {
    let (frame, _) = client.encode(3, &ApiVersionsRequest::default());
    client.stream.write_all(&frame).is_ok() && client.read_frame().is_some()
}

#[test]
fn a_connection_past_a_limit_is_closed_at_once_until_another_has_ended() {
    let cases: [&[&str]; 3] = [
        &["max.connections=3"],
        &["max.connections.per.ip=3"],
        &["max.connections.per.ip=0", "max.connections.per.ip.overrides=[::1]:9, 127.0.0.1:3"],
    ];
    for settings in cases {
        let cluster = Cluster::start(1, settings);
        let admitted = || {
            eventually("there is room", || {
                Some(cluster.client(0)).and_then(|mut client| is_admitted(&mut client).then_some(client))
            })
        };
        let mut open = vec![admitted(), admitted(), admitted()];
        cluster.client(0).assert_closed();
        open.pop();
        admitted();
    }
}

#[test]
fn a_producer_past_a_limit_is_refused_and_the_known_ones_go_on() {
    for setting in ["producer.max.ids.per.partition=2", "producer.max.ids.per.broker=2"] {
        let cluster = Cluster::start(1, &[setting]);
        let mut client = cluster.client(0);
        let topic = client.create("t", 1, &[]);
        let [first, second, third] = [(); 3].map(|()| client.producer_id());
        client.produce(&topic, idempotent(first, 0, 0, &["a"]));
        client.produce(&topic, idempotent(second, 0, 0, &["b"]));
        for sequence in 0..2 {
            let refused = client.try_produce(&topic, idempotent(third, 0, sequence, &["c"]));
            assert_eq!(refused, (ErrorCode::THROTTLING_QUOTA_EXCEEDED, -1));
        }
        assert_eq!(client.produce(&topic, idempotent(first, 0, 1, &["d"])), 2);
        assert_eq!(client.produce(&topic, batch(&["e"])), 3);
    }
}
