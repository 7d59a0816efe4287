//! The input is the text of a metadata head, which is compressed and framed first: a header line, then one line for
//! each swap. Its image must survive a snapshot, and the proposals that brokers make by themselves.

use futures::FutureExt;
use taffrail_metadata::{Image, Swap, proposals};
use taffrail_store::{Bundle, LocalCopy, MemoryCopy, read_copy};

/// Every kind of record.
const STORED: &str = include_str!("../../../crates/metadata/tests/it/level-1.jsonl");

pub fn seeds() -> Vec<Vec<u8>> {
    let swaps: Vec<_> = STORED
        .lines()
        .map(|line| serde_json::to_string(&serde_json::from_str::<(Swap, Option<Image>)>(line).unwrap().0).unwrap())
        .collect();
    let head = |sequence: usize| {
        let snapshot = serde_json::json!({"sequence": 0, "format_level": 1, "history": 0, "chunks": []});
        let cluster_id = uuid::Uuid::nil();
        let header = serde_json::json!({"format_level": 1, "cluster_id": cluster_id, "sequence": sequence, "snapshot": snapshot});
        [&[header.to_string()], &swaps[..sequence]].concat().join("\n").into_bytes()
    };
    (0..=swaps.len()).map(head).collect()
}

fn read(text: &[u8]) -> Option<Image> {
    let payload = zstd::bulk::compress(text, 1).unwrap();
    let (length, crc) = ((payload.len() as u32).to_be_bytes(), crc_fast::crc32_iscsi(&payload).to_be_bytes());
    let bundle = Bundle { head: [&b"TFHD\0\x01"[..], &length, &crc, &payload].concat().into(), ..Default::default() };
    let copy = MemoryCopy::default();
    copy.save(&Bundle::decode(bundle.encode()).unwrap()).now_or_never().unwrap().unwrap();
    read_copy(&copy).now_or_never().unwrap().ok()?
}

pub fn run(input: &[u8]) -> bool {
    let _ = Bundle::decode(input.to_vec().into());
    let Some(image) = read(input) else { return false };
    assert_eq!(serde_json::from_slice::<Image>(&serde_json::to_vec(&image).unwrap()).unwrap(), image);
    let _ = (image.health(), proposals::rebalance(&image));
    for (partition, _) in image.partitions() {
        let _ = (image.partition_name(partition), proposals::elect_preferred(&image, partition));
    }
    true
}
