//! The stored bytes, spelled out from Kafka's record schemas.

use taffrail_protocol::batch::{Batch, BatchBuilder};

use super::harness::{Harness, WALL_START_MS, now};
use super::requests::*;
use crate::{LoadError, Loader, partition_for};

fn records(batch: &Batch) -> Vec<(Vec<u8>, Vec<u8>)> {
    let records = batch.records(0).unwrap();
    records.iter().map(Result::unwrap).map(|one| (one.key.unwrap().to_vec(), one.value.unwrap().to_vec())).collect()
}

fn batch(key: &[u8], value: &[u8]) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(0, Some(key), Some(value), &[]);
    builder.build()
}

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x02";

fn offset_value() -> Vec<u8> {
    [&b"\0\x03"[..], &77i64.to_be_bytes(), &4i32.to_be_bytes(), b"\0\x02hi", &WALL_START_MS.to_be_bytes()].concat()
}

#[test]
fn an_offset_has_key_version_1_and_value_version_3() {
    let mut h = Harness::new();
    let mut request = commit("", -1, "t", 2, 77);
    request.topics[0].partitions[0].committed_leader_epoch = 4;
    request.topics[0].partitions[0].committed_metadata = Some("hi".into());
    h.commit(request);
    assert_eq!(records(&h.log[0]), [(OFFSET_KEY.to_vec(), offset_value())]);
}

#[test]
fn a_classic_group_has_key_version_2_and_value_version_3() {
    let mut h = Harness::new();
    let id = h.call(static_join("i", "")).member_id;
    h.call(sync(&id, 1, &[(&id, &[0])]));
    let text = |text: &str| [&(text.len() as i16).to_be_bytes()[..], text.as_bytes()].concat();
    let sized = |bytes: &[u8]| [&(bytes.len() as i32).to_be_bytes()[..], bytes].concat();
    let int = |number: i32| number.to_be_bytes().to_vec();
    let value = [
        vec![0, 3],
        text("consumer"),
        int(1),
        text("range"),
        text(&id),
        WALL_START_MS.to_be_bytes().to_vec(),
        int(1),
        text(&id),
        text("i"),
        text("client"),
        text("/127.0.0.1"),
        int(REBALANCE_MS as i32),
        int(SESSION_MS as i32),
        sized(&protocol("range", &["t"], &[]).metadata),
        sized(&assignment(&[0])),
    ];
    assert_eq!(records(h.log.last().unwrap()), [(b"\0\x02\0\x01g".to_vec(), value.concat())]);
}

#[test]
fn a_consumer_group_has_key_versions_3_to_8() {
    let mut h = Harness::new();
    h.delete_topic("t");
    h.create_topic("t", 1);
    h.call(enter("m"));
    let topic = h.topic_id("t").into_bytes();
    let partitions = [&b"\x02"[..], &topic, b"\x02\0\0\0\0\0"].concat();
    let expected: [(&[u8], Vec<u8>); 6] = [
        (b"\0\x03\0\x01g", b"\0\0\0\0\0\x01\0".to_vec()),
        (b"\0\x04\0\x01g", [&b"\0\0\x02"[..], &topic, b"\x02t\0\0\0\x01\x01\0\0"].concat()),
        (b"\0\x05\0\x01g\0\x01m", b"\0\0\0\0\x07client\x0b/127.0.0.1\x02\x02t\0\0\0\x75\x30\0\0".to_vec()),
        (b"\0\x06\0\x01g", b"\0\0\0\0\0\x01\0".to_vec()),
        (b"\0\x07\0\x01g\0\x01m", [&b"\0\0"[..], &partitions, b"\0"].concat()),
        (b"\0\x08\0\x01g\0\x01m", [&b"\0\0\0\0\0\x01\0\0\0\0\0"[..], &partitions, b"\x01\0"].concat()),
    ];
    let mut stored = records(&h.compacted_log()[0]);
    stored.sort();
    assert_eq!((h.log.len(), stored), (1, expected.map(|(key, value)| (key.to_vec(), value)).to_vec()));
}

#[test]
fn an_offset_without_a_topic_id_belongs_to_the_topic_of_its_name() {
    let mut h = Harness::with_log(Harness::new().image, vec![batch(OFFSET_KEY, &offset_value())], 0);
    assert_eq!(h.offsets(), [("t".into(), 2, 77)]);
}

#[test]
fn a_record_that_cannot_be_read_stops_the_load() {
    let load = |batch: Batch| {
        let mut loader = Loader::default();
        loader.replay(&batch)?;
        loader.finish(Harness::new().image, 0, now(0)).map(drop)
    };
    let value = offset_value();
    for len in 0..value.len() {
        assert!(matches!(load(batch(OFFSET_KEY, &value[..len])), Err(LoadError::Value { .. })));
    }
    for len in 0..OFFSET_KEY.len() {
        assert!(matches!(load(batch(&OFFSET_KEY[..len], &value)), Err(LoadError::Key { .. })));
    }
    assert!(matches!(load(batch(OFFSET_KEY, &[&[0, 9], &value[2..]].concat())), Err(LoadError::Value { .. })));
    let damaged = Batch { body: batch(OFFSET_KEY, &vec![0; value.len()]).body, ..batch(OFFSET_KEY, &value) };
    assert!(matches!(load(damaged), Err(LoadError::Batch { .. })));
}

#[test]
fn groups_map_to_partitions_by_javas_string_hash() {
    // The hashes are 0, 99162322, -1906497762, the least integer, and 1772899 from two UTF-16 units.
    for (group_id, partition) in [("", 0), ("hello", 22), ("my-group", 12), ("polygenelubricants", 0), ("😀", 49)] {
        assert_eq!(partition_for(group_id, 50), partition, "{group_id}");
    }
}
