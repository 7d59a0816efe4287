//! Compresses records in the framings that every Kafka client reads.

use std::io::{self, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::Compression;

/// Starts the snappy framing of the xerial library, which Java clients use.
pub(super) const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The format's version, and the oldest that can read it.
pub(super) const XERIAL_VERSIONS: &[u8; 8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

pub(super) fn compress(compression: Compression, plain: Vec<u8>) -> Vec<u8> {
    match compression {
        Compression::None => Ok(plain),
        Compression::Gzip => gzip(&plain),
        Compression::Snappy => snappy(&plain),
        Compression::Lz4 => lz4(&plain),
        Compression::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
    }
    .expect("compressing into memory fails only when memory runs out")
}

fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain)?;
    encoder.finish()
}

fn snappy(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = [*XERIAL_MAGIC, *XERIAL_VERSIONS].concat();
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        out.extend_from_slice(&(block.len() as u32).to_be_bytes());
        out.extend_from_slice(&block);
    }
    Ok(out)
}

fn lz4(plain: &[u8]) -> io::Result<Vec<u8>> {
    // Java clients cannot read linked blocks.
    let frame = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}
