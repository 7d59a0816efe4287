//! The framings that clients give each codec, and input that tries to exhaust memory.

use std::io::Write;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::allocation::measure;
use super::{LIMIT, RULES, batch_of, hex, only_batch, with_body};
use crate::ErrorCode;
use crate::batch::Compression::{Gzip, Lz4, Snappy, Zstd};
use crate::batch::*;

fn plain() -> Batch {
    batch_of(Compression::None, &[1; 2500])
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// As the Java client writes it: with no content size.
fn zstd_stream(plain: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::stream::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.flush().unwrap();
    let frame = encoder.finish().unwrap();
    assert!(zstd::zstd_safe::get_frame_content_size(&frame).unwrap().is_none());
    frame
}

/// `plain` in each way that a client may compress it.
fn framings(plain: &[u8]) -> Vec<(Compression, Vec<u8>)> {
    let gzip = |builder: flate2::GzBuilder| {
        let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let mut gzip_with_header_crc = gzip(flate2::GzBuilder::new());
    gzip_with_header_crc[3] |= 0x02;
    let crc = crc_fast::crc32_iso_hdlc(&gzip_with_header_crc[..10]) as u16;
    gzip_with_header_crc.splice(10..10, crc.to_le_bytes());

    let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
    let mut xerial = hex("82 534e41505059 00 00000001 00000001").to_vec();
    for block in plain.chunks(32 << 10).map(snappy) {
        xerial.extend((block.len() as u32).to_be_bytes().iter().chain(&block));
    }
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(plain.len() as u64));
    let (front, back) = plain.split_at(plain.len() / 2);
    vec![
        (Gzip, gzip(flate2::GzBuilder::new())),
        (Gzip, gzip(flate2::GzBuilder::new().filename("f").comment("c").extra([1, 0, 2]))),
        (Gzip, gzip_with_header_crc),
        (Snappy, snappy(plain)),
        (Snappy, xerial),
        (Lz4, lz4(FrameInfo::new().block_size(BlockSize::Max64KB), plain)),
        (Lz4, lz4(checked.block_size(BlockSize::Max4MB), plain)),
        (Zstd, zstd::bulk::compress(plain, 1).unwrap()),
        (Zstd, zstd_stream(plain)),
        (Zstd, [zstd_stream(front), zstd_stream(back)].concat()),
    ]
}

#[track_caller]
fn cause(bytes: Bytes) -> &'static str {
    match validate(bytes, &RULES) {
        Err(BatchError::Decompression { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_framing_is_accepted_up_to_exactly_the_limit() {
    let plain = plain();
    let expected = plain.records(0).unwrap();
    let max_bytes = plain.body.len() - 1;
    for (codec, body) in framings(&plain.body) {
        let bytes = with_body(&plain, codec, &body);
        for limit in [plain.body.len(), usize::MAX] {
            let batch = validate(bytes.clone(), &Rules { max_decompressed_bytes: limit, ..RULES }).unwrap();
            assert!(batch.records(limit).unwrap().iter().eq(&expected), "{codec}");
        }
        for max_bytes in [max_bytes, 0] {
            let result = validate(bytes.clone(), &Rules { max_decompressed_bytes: max_bytes, ..RULES });
            assert_eq!(result, Err(BatchError::DecompressedTooLarge { max_bytes }), "{codec}");
        }
    }
}

#[test]
fn blocks_that_did_not_compress_are_accepted() {
    let mut noise = vec![0; 100_000];
    fastrand::Rng::with_seed(4).fill(&mut noise);
    for codec in Compression::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(1, None, Some(&noise), &[]);
        let records = validate(builder.build().to_bytes(), &RULES).unwrap().records(LIMIT).unwrap();
        assert!(records.iter().next().unwrap().unwrap().value == Some(&noise), "{codec}");
    }
}

#[test]
fn a_stream_that_is_cut_or_followed_by_bytes_is_refused() {
    let plain = batch_of(Compression::None, &[1, 2, 3]);
    for (codec, body) in framings(&plain.body) {
        for len in 0..body.len() {
            let error = validate(with_body(&plain, codec, &body[..len]), &RULES).unwrap_err();
            assert_eq!(error.code(), ErrorCode::INVALID_RECORD, "{codec} cut to {len}: {error}");
        }
        cause(with_body(&plain, codec, &[&body[..], &[1]].concat()));
    }
}

#[test]
fn the_checksums_inside_gzip_and_lz4_are_verified() {
    let plain = batch_of(Compression::None, &[1, 2, 3]);
    let framings = framings(&plain.body);
    let (gzip, lz4) = (&framings[2], &framings[6]);
    let (gzip_end, lz4_end) = (gzip.1.len(), lz4.1.len());
    for ((codec, body), at) in
        [(gzip, 10), (gzip, gzip_end - 5), (gzip, gzip_end - 1), (lz4, 14), (lz4, lz4_end - 9), (lz4, lz4_end - 1)]
    {
        let mut body = body.clone();
        body[at] ^= 1;
        assert_eq!(cause(with_body(&plain, *codec, &body)), "a checksum or size in it is wrong", "{codec} at {at}");
    }
}

#[test]
fn what_consumers_could_not_read_is_refused() {
    let plain = plain();
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked), &plain.body);
    assert!(cause(with_body(&plain, Lz4, &linked)).contains("linked"));

    let mut frame = zstd_stream(&plain.body);
    frame[5] = (27 - 10) << 3;
    assert!(validate(with_body(&plain, Zstd, &frame), &RULES).is_ok());
    frame[5] = (31 - 10) << 3;
    assert!(cause(with_body(&plain, Zstd, &frame)).contains("window"));
}

#[test]
fn we_write_independent_lz4_blocks_and_xerial_snappy() {
    assert!(batch_of(Lz4, &[1; 2500]).body.starts_with(&hex("04224d18 60 40 82")));
    assert!(batch_of(Snappy, &[1]).body.starts_with(&hex("82 534e41505059 00 00000001 00000001")));
}

#[test]
fn bombs_are_refused_within_the_limit() {
    const MAX_BYTES: usize = 100_000;
    let batch = batch_of(Compression::None, &[1]);
    for (codec, body) in framings(&vec![0; 2 << 20]) {
        let bomb = only_batch(with_body(&batch, codec, &body));
        // A new thread has no buffer yet.
        let refuse = std::thread::spawn(move || measure(|| bomb.records(MAX_BYTES).unwrap_err()));
        let (error, usage) = refuse.join().unwrap();
        assert_eq!(error, BatchError::DecompressedTooLarge { max_bytes: MAX_BYTES }, "{codec}");
        assert_eq!(error.code(), ErrorCode::MESSAGE_TOO_LARGE);
        assert!(usage.peak_bytes < MAX_BYTES as isize + (64 << 10), "{codec}: {usage:?}");
    }
}

#[test]
fn declared_sizes_are_not_believed() {
    let batch = batch_of(Compression::None, &[1]);
    let rules = Rules { max_decompressed_bytes: 1 << 30, ..RULES };
    for (codec, body) in [
        (Snappy, "8080808002 00 61"),
        (Snappy, "82 534e41505059 00 00000001 00000001 7fffffff 00"),
        (Lz4, "04224d18 60 70 73 ffffff7f 00"),
        (Lz4, "04224d18 60 70 73 05000000 1f610100ff 00000000"),
        (Zstd, "28b52ffd a0 00000020 090000 61"),
        (Zstd, "28b52ffd e0 ffffffffffffff7f 090000 61"),
    ] {
        let bytes = with_body(&batch, codec, &hex(body));
        let (result, usage) = measure(|| validate(bytes, &rules));
        let error = result.unwrap_err();
        assert!(matches!(error, BatchError::Decompression { .. } | BatchError::DecompressedTooLarge { .. }), "{error}");
        assert!(usage.peak_bytes < 4 << 10, "{codec} {body}: {usage:?}");
    }
}

#[test]
fn a_thread_does_not_keep_a_large_buffer() {
    let mut builder = BatchBuilder::new(Zstd);
    builder.push(1, None, Some(&vec![0; 5 << 20]), &[]);
    let bytes = builder.build().to_bytes();
    let rules = Rules { max_decompressed_bytes: 6 << 20, ..RULES };
    let (result, usage) = measure(|| validate(bytes.clone(), &rules));
    assert!(result.is_ok() && usage.peak_bytes > 5 << 20 && usage.kept_bytes < 4 << 10, "{usage:?}");
}
