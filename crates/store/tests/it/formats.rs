//! Heads built from the description in docs/metadata.md alone. Version 1 is frozen: these must always be readable.

use bytes::Bytes;
use taffrail_metadata::{FORMAT_LEVEL, Image, Stamp};
use taffrail_store::{Bundle, FormatError, Halt, MemoryStore, ReadError, Store, read_image};

use crate::support::*;

const HEADER: &str = r#"{"format_level":1,"cluster_id":"00000000-0000-0000-0000-0000000000c1","sequence":1,"snapshot":{"sequence":0,"format_level":1,"history":0,"chunks":[]}}"#;
const SWAP: &str = r#"{"writer":"a","stamp":{"counter":1,"nonce":7},"records":[{"ReserveProducerIds":{"count":5}}]}"#;

fn head(version: u16, text: &str) -> Vec<u8> {
    let payload = zstd::bulk::compress(text.as_bytes(), 1).unwrap();
    let (length, checksum) = (payload.len() as u32, crc_fast::crc32_iscsi(&payload));
    [&b"TFHD"[..], &version.to_be_bytes(), &length.to_be_bytes(), &checksum.to_be_bytes(), &payload].concat()
}

async fn read(head: Vec<u8>) -> Result<Image, FormatError> {
    let store = MemoryStore::new();
    store.write_head(None, 1, head.into()).await.unwrap();
    match read_image(&store).await {
        Err(ReadError::Halted(Halt::Unreadable(error))) => Err(error),
        read => Ok(read.unwrap().unwrap()),
    }
}

#[tokio::test]
async fn version_1_is_read() {
    let image = read(head(1, &format!("{HEADER}\n{SWAP}"))).await.unwrap();
    assert_eq!((image.cluster_id, image.sequence, image.format_level, image.next_producer_id), (CLUSTER, 1, 1, 5));
    assert_eq!(image.writers, [("a".to_owned(), Stamp { counter: 1, nonce: 7 })].into());
}

#[tokio::test]
async fn what_is_not_understood_is_named_and_never_skipped() {
    let text = format!("{HEADER}\n{SWAP}");
    let next_level = FORMAT_LEVEL + 1;
    for (head, expected) in [
        (head(2, &text), "the head has format version 2".to_owned()),
        (head(1, &text.replacen(":1,", &format!(":{next_level},"), 1)), format!("format level {next_level}")),
        (head(1, &text.replace("ReserveProducerIds", "Teleport")), "unknown variant `Teleport`".to_owned()),
        (head(1, HEADER), "its sequence does not match".to_owned()),
        (head(1, &text.replace(r#""sequence":0"#, &format!(r#""sequence":{}"#, u64::MAX))), "sequence".to_owned()),
        (head(1, &" ".repeat(20 << 20)), "larger than its limit of 1048576 bytes".to_owned()),
        (b"something else".to_vec(), "magic".to_owned()),
    ] {
        let message = read(head).await.unwrap_err().to_string();
        assert!(message.contains(&expected) && !message.contains('\n'), "{message}");
    }
}

#[tokio::test]
async fn every_cut_and_every_flipped_bit_is_noticed() {
    let good = head(1, &format!("{HEADER}\n{SWAP}"));
    for position in 0..good.len() {
        assert!(read(good[..position].to_vec()).await.is_err(), "cut at {position}");
        for bit in 0..8 {
            let mut bad = good.clone();
            bad[position] ^= 1 << bit;
            assert!(read(bad).await.is_err(), "bit {bit} of byte {position}");
        }
    }
}

#[test]
fn a_bundle_is_not_sized_by_what_it_claims() {
    let (many_chunks, long_chunk) = (vec![0xff; 4], [&[0, 0, 0, 1][..], &[0xff; 20]].concat());
    for payload in [many_chunks, long_chunk] {
        let (length, checksum) = (payload.len() as u32, crc_fast::crc32_iscsi(&payload));
        let bytes = [&b"TFBN\0\x01"[..], &length.to_be_bytes(), &checksum.to_be_bytes(), &payload].concat();
        assert_eq!(
            Bundle::decode(Bytes::from(bytes)).unwrap_err().to_string(),
            "the bundle is damaged: it is cut short"
        );
    }
}
