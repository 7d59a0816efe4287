use std::net::Shutdown;

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;

use crate::support::*;

#[test]
fn a_malformed_frame_closes_its_connection_and_no_other() {
    let cluster = Cluster::single();
    let (mut bystander, mut parked) = (cluster.client(0), cluster.client(0));
    let topic = bystander.create("t", 1, &[]);
    let waiting = parked.send(&parked_fetch(&topic, 0));
    let metadata = |version: u8, body: &[u8]| framed(&[&[0, 3, 0, version, 0, 0, 0, 1, 0xff, 0xff], body].concat());
    let cases = [
        ("an empty frame", framed(b"")),
        ("half a header", framed(&[0, 3, 0])),
        ("a negative length", vec![0xff; 4]),
        ("the largest length", i32::MAX.to_be_bytes().to_vec()),
        ("one byte over the limit", 104_857_601_i32.to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec()),
        ("an unknown API", framed(&[0x7f, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff])),
        ("LeaderAndIsr", framed(&[0, 4, 0, 0, 0, 0, 0, 1, 0xff, 0xff])),
        ("no body", metadata(1, b"")),
        ("two billion topics", metadata(1, &i32::MAX.to_be_bytes())),
        ("four billion topics", metadata(12, &[0, 0xff, 0xff, 0xff, 0xff, 0x0f])),
        ("an endless varint", metadata(12, &[0x80; 20])),
        ("a name that runs past the frame", metadata(1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
        ("too many topics", metadata(1, &[&300_000_i32.to_be_bytes()[..], &[0; 600_000]].concat())),
    ];
    for (what, bytes) in cases {
        let mut client = cluster.client(0);
        client.write(&bytes);
        assert_eq!(client.read_frame(), None, "{what}");
    }
    assert_eq!(bystander.produce(&topic, batch(&["fine"])), 0);
    assert_eq!(values_of(&only(parked.receive(waiting))), ["fine"]);
}

#[test]
fn requests_before_a_bad_one_are_answered_and_those_after_it_are_not_run() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let (before, ticket) = client.encode(13, &produce_request(&topic, [(0, batch(&["before"]))]));
    let (after, _) = client.encode(13, &produce_request(&topic, [(0, batch(&["after"]))]));
    client.write(&[&before[..], &framed(b"?"), &after].concat());
    assert_eq!(outcomes(&client.receive(ticket)), [(ErrorCode::NONE, 0)]);
    client.assert_closed();
    assert_eq!(cluster.client(0).produce(&topic, batch(&["next"])), 1);
}

#[test]
fn a_write_that_is_cut_short_anywhere_stores_nothing() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let (frame, _) = client.encode(13, &produce_request(&topic, [(0, batch(&["a"])), (0, batch(&["b"]))]));
    for cut in 4..frame.len() {
        // Once with a length that admits it, and once by hanging up.
        let mut honest = cluster.client(0);
        honest.write(&framed(&frame[4..cut]));
        honest.assert_closed();
        cluster.client(0).write(&frame[..cut]);
    }
    assert_eq!(client.produce(&topic, batch(&["first"])), 0);
}

#[test]
fn the_request_limit_is_exact() {
    let cluster = Cluster::start(1, &["socket.request.max.bytes=2000"]);
    let mut client = cluster.client(0);
    let (frame, ticket) = client.encode(0, &ApiVersionsRequest::default());
    let padded = |size: usize| framed(&[&frame[4..], &vec![0; size + 4 - frame.len()]].concat());
    client.write(&padded(2000));
    assert_eq!(client.receive(ticket).error_code, ErrorCode::NONE);
    client.write(&padded(2001));
    client.assert_closed();
}

const EXTREMES: [&[u8]; 6] = [
    &[0x7f],
    &[0xff; 4],
    &i32::MAX.to_be_bytes(),
    &i32::MIN.to_be_bytes(),
    &i64::MAX.to_be_bytes(),
    &i64::MIN.to_be_bytes(),
];

/// The broker aborts on a panic, and these builds check every overflow.
#[test]
fn no_damage_to_a_request_brings_the_broker_down() {
    let cluster = Cluster::start(1, &["auto.create.topics.enable=false", "durability=Replicated"]);
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["x"]));
    let write = produce_request(&topic, [(0, idempotent(1, 0, 0, &["x"]))]);
    // The partition that does not exist keeps it from being parked.
    let read = fetch_request(&topic, &[(0, 0), (1, 0)]);
    let mut create = create_request([new_topic("new", 1, &[("retention.ms", "1")])]);
    let mut grow = crate::admin::grow_request("t", 2);
    (create.validate_only, grow.validate_only) = (true, true);
    let frames = [
        client.encode(8, &write).0,
        client.encode(13, &write).0,
        client.encode(11, &read).0,
        client.encode(18, &read).0,
        client.encode(10, &offsets_request(&topic, 5)).0,
        client.encode(4, &epoch_request(&topic, 0, 0)).0,
        client.encode(13, &metadata_request(&["t"])).0,
        client.encode(2, &trim_request(&topic, 0)).0,
        client.encode(7, &create).0,
        client.encode(3, &grow).0,
        client.encode(4, &crate::configs::describe_request(crate::configs::TOPIC, "t", &["flush.ms"])).0,
        client.encode(0, &crate::metadata::page_request(&["t"], 1, Some(("t", 0)))).0,
        client.encode(0, &crate::idempotence::producers_request(&topic, vec![0])).0,
    ];
    let (mut answered, mut closed) = (0, 0);
    for frame in &frames {
        // From after the correlation id.
        let places = (12..frame.len()).flat_map(|at| EXTREMES.iter().map(move |extreme| (at, *extreme)));
        for together in places.collect::<Vec<_>>().chunks(200) {
            let send = |&(at, extreme): &(usize, &[u8])| {
                let mut damaged = frame.to_vec();
                damaged[at..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new);
                let mut victim = cluster.client(0);
                victim.write(&damaged);
                // For a write whose acks became 0. This fails if the broker has closed already.
                let _ = victim.stream.shutdown(Shutdown::Write);
                victim
            };
            for mut victim in together.iter().map(send).collect::<Vec<_>>() {
                *(if victim.read_frame().is_some() { &mut answered } else { &mut closed }) += 1;
            }
        }
    }
    assert!(answered > 500 && closed > 500, "{answered} answered, {closed} closed");
    client.produce(&topic, batch(&["still here"]));
}
