//! Framing, pipelining and the end of a connection.

use std::net::Shutdown;

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use taffrail_protocol::messages::fetch::FetchRequest;
use taffrail_protocol::messages::produce::ProduceRequest;

use crate::support::*;

#[test]
fn pipelined_requests_are_answered_in_order_and_each_sees_the_earlier_ones() {
    // More than the broker lets wait at once, so that it has to stop reading and go on.
    const ROUNDS: i64 = 400;
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let mut tickets = Vec::new();
    let mut frames = Vec::new();
    for round in 0..ROUNDS {
        let (write, written) = client.encode(13, &produce_request(&topic, [(0, batch(&[&round.to_string()]))]));
        let (read, fetched) = client.encode(18, &FetchRequest { max_bytes: 1, ..fetch_request(&topic, &[(0, round)]) });
        frames.extend([write, read].concat());
        tickets.push((written, fetched));
    }
    let mut sender = client.stream.try_clone().unwrap();
    let sending = std::thread::spawn(move || std::io::Write::write_all(&mut sender, &frames));
    for (round, (written, fetched)) in (0..).zip(tickets) {
        assert_eq!(outcomes(&client.receive(written)), [(ErrorCode::NONE, round)]);
        assert_eq!(values_of(&only(client.receive(fetched))), [round.to_string()]);
    }
    sending.join().unwrap().unwrap();
}

#[test]
fn a_parked_fetch_holds_back_later_answers_but_not_later_writes() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let parked = client.send(&parked_fetch(&topic, 0));
    let quick = client.send(&ApiVersionsRequest::default());
    client.assert_silent();
    let written = client.send(&produce_request(&topic, [(0, batch(&["wakes it"]))]));
    assert_eq!(values_of(&only(client.receive(parked))), ["wakes it"]);
    client.receive(quick);
    assert_eq!(outcomes(&client.receive(written)), [(ErrorCode::NONE, 0)]);
}

#[test]
fn a_write_does_not_overtake_the_admin_request_before_it() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = Topic::unknown("t");
    let (create, created) = client.encode(7, &create_request([new_topic("t", 1, &[])]));
    let (first, first_written) = client.encode(12, &produce_request(&topic, [(0, batch(&["trimmed"]))]));
    let (trim, trimmed) = client.encode(2, &trim_request(&topic, LATEST));
    let (second, second_written) = client.encode(12, &produce_request(&topic, [(0, batch(&["kept"]))]));
    client.write(&[create, first, trim, second].concat());
    let topic = Topic { id: client.receive(created).topics[0].topic_id, ..topic };
    assert_eq!(outcomes(&client.receive(first_written)), [(ErrorCode::NONE, 0)]);
    assert_eq!(client.receive(trimmed).topics[0].partitions[0].low_watermark, 1);
    assert_eq!(outcomes(&client.receive(second_written)), [(ErrorCode::NONE, 1)]);
    assert_eq!(values_of(&client.fetch(&topic, 1)), ["kept"]);
}

#[test]
fn a_request_may_be_cut_at_every_byte() {
    let cluster = Cluster::single();
    let (mut client, mut other) = (cluster.client(0), cluster.client(0));
    let topic = client.create("t", 1, &[("durability", "Replicated")]);
    let request = produce_request(&topic, [(0, batch(&["whole"]))]);
    let size = client.encode(13, &request).0.len();
    for cut in 1..size {
        let (frame, ticket) = client.encode(13, &request);
        client.write(&frame[..cut]);
        // A round trip on another connection gives the broker time to read the first part by itself.
        assert_eq!(other.end_offset(&topic), cut as i64 - 1);
        client.write(&frame[cut..]);
        assert_eq!(outcomes(&client.receive(ticket)), [(ErrorCode::NONE, cut as i64 - 1)]);
    }
    assert_eq!(values_of(&client.fetch(&topic, 0)), vec!["whole"; size - 1]);
}

#[test]
fn very_large_requests_between_small_ones_are_stored_and_replicated_intact() {
    let cluster = Cluster::start(2, &["message.max.bytes=50000000", "min.insync.replicas=2"]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String = (0..100_003).map(|_| rng.alphanumeric()).collect();
    let values =
        [10, 24 << 20, 10, 1_179_500, 3 << 20, 10].map(|size| noise.repeat(size / noise.len() + 1)[..size].to_owned());
    let tickets = values.each_ref().map(|value| client.send(&produce_request(&topic, [(0, batch(&[value]))])));
    for (offset, ticket) in (0..).zip(tickets) {
        assert_eq!(outcomes(&client.receive(ticket)), [(ErrorCode::NONE, offset)]);
    }
    assert!(values_of(&client.fetch(&topic, 0)) == values);
    cluster.move_leader(&topic, 1);
    let mut client = cluster.client(1);
    assert_eq!(client.end_offset(&topic), 6);
    assert!(values_of(&client.fetch(&topic, 0)) == values);
}

#[test]
fn a_client_that_has_stopped_sending_still_gets_its_answers() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let asked = client.send(&metadata_request(&["t"]));
    client.send(&parked_fetch(&topic, 0));
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.receive(asked).topics[0].topic_id, topic.id);
    // The parked fetch does not keep the connection.
    client.assert_closed();
}

#[test]
fn writes_with_acks_0_are_stored_though_the_producer_leaves_at_once() {
    let cluster = Cluster::single();
    let mut producer = cluster.client(0);
    let topic = producer.create("t", 1, &[]);
    for _ in 0..600 {
        producer.send(&ProduceRequest { acks: 0, ..produce_request(&topic, [(0, batch(&["x"]))]) });
    }
    drop(producer);
    let mut client = cluster.client(0);
    wait_until("all are stored", || client.end_offset(&topic) == 600);
}

#[test]
fn an_idle_connection_is_closed_even_in_the_middle_of_a_frame() {
    let cluster = Cluster::start(1, &["connections.max.idle.ms=1500"]);
    let (mut silent, mut stalled) = (cluster.client(0), cluster.client(0));
    stalled.write(&[0, 0, 1, 0, 0]);
    silent.assert_closed();
    stalled.assert_closed();
}
