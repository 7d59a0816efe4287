//! Only a holder of the cluster's secret gets a session (rule 14).

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use taffrail_metadata::{BrokerEpoch, BrokerId};
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use uuid::Uuid;

use crate::support::*;

const DIALLER: u32 = 0;

/// The protocol's version, the cluster, from whom, to whom, and a nonce.
type Hello = (u16, Uuid, (BrokerId, BrokerEpoch), (BrokerId, BrokerEpoch), Uuid);

fn put(client: &mut Client, value: &impl serde::Serialize) {
    client.write(&framed(&postcard::to_stdvec(value).unwrap()));
}

fn prove(client: &mut Client, hello: Hello, secret: &[u8]) -> [u8; 32] {
    put(client, &hello);
    let (challenge, _): (Uuid, [u8; 32]) = postcard::from_bytes(&client.read_frame().unwrap()).unwrap();
    let mac = Hmac::<Sha256>::new_from_slice(&Sha256::digest(secret)).unwrap();
    mac.chain_update(postcard::to_stdvec(&(DIALLER, hello, challenge, None::<()>)).unwrap())
        .finalize()
        .into_bytes()
        .into()
}

#[test]
fn the_peer_port_closes_on_garbage_and_on_a_wrong_secret_and_replication_goes_on() {
    let cluster = Cluster::start(2, &["min.insync.replicas=2"]);
    let topic = cluster.replicated_topic("t");
    let image = cluster.stored_image();
    let (leader, follower) = (&image.brokers[&0], &image.brokers[&1]);
    let connect = || Client::connect(&follower.registration.peer.to_string());

    let (kafka_request, _) = connect().encode(0, &ApiVersionsRequest::default());
    let garbage = [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        &[0xff; 64],
        &257_i32.to_be_bytes(),
        &framed(&[]),
        &framed(&[0xff; 200]),
        &kafka_request,
    ];
    for bytes in garbage {
        let mut client = connect();
        client.write(bytes);
        client.assert_closed();
    }

    let hello: Hello = (1, image.cluster_id, (0, leader.epoch), (1, follower.epoch), Uuid::new_v4());
    let (version, cluster_id, from, to, nonce) = hello;
    let misdirected = [
        (99, cluster_id, from, to, nonce),
        (version, Uuid::new_v4(), from, to, nonce),
        (version, cluster_id, (0, leader.epoch - 1), to, nonce),
        (version, cluster_id, from, (1, follower.epoch + 1), nonce),
    ];
    for hello in misdirected {
        let mut client = connect();
        put(&mut client, &hello);
        client.assert_closed();
    }
    let mut client = connect();
    let proof = prove(&mut client, hello, b"not the secret of this cluster");
    put(&mut client, &proof);
    client.assert_closed();

    // The right secret is let in, as a broker that has no partitions. Its proof is good for one connection.
    let secret = std::fs::read(cluster.store_dir().join("peer-secret")).unwrap();
    let newcomer = (version, cluster_id, (7, leader.epoch), to, nonce);
    let (mut admitted, mut replaying) = (connect(), connect());
    let proof = prove(&mut admitted, newcomer, secret.trim_ascii());
    prove(&mut replaying, newcomer, b"");
    put(&mut admitted, &proof);
    put(&mut replaying, &proof);
    assert!(admitted.read_frame().is_some());
    replaying.assert_closed();

    assert_eq!(cluster.client(0).produce(&topic, batch(&["replicated"])), 0);
    assert_eq!(cluster.stored_image().brokers, image.brokers);
}
