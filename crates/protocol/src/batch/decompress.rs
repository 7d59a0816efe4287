//! Decompression in bounded memory.
//!
//! Every codec writes straight into one buffer per thread, which never grows past the caller's limit, whatever sizes
//! the input declares. The gzip and LZ4 framings are read here: the libraries' own readers allocate for each batch,
//! and LZ4's accepts a frame that is cut short, which would then stop every consumer.

use std::cell::Cell;

use flate2::{FlushDecompress, Status};
use twox_hash::XxHash32;
use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::compress::{XERIAL_MAGIC, XERIAL_VERSIONS};
use super::{Batch, BatchError, Compression};

/// A thread keeps a buffer up to this size between batches, and frees a larger one.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

thread_local! {
    static STATE: Cell<Option<Box<State>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct State {
    buffer: Vec<u8>,
    inflate: Option<flate2::Decompress>,
    zstd: Option<DCtx<'static>>,
}

/// Calls `read` with the batch's records, decompressed if need be.
pub(super) fn with_plain_body<T>(
    batch: &Batch,
    max_bytes: usize,
    read: impl FnOnce(&[u8]) -> Result<T, BatchError>,
) -> Result<T, BatchError> {
    let compression = batch.header.compression();
    let decompress = match compression {
        Compression::None => return read(&batch.body),
        Compression::Gzip => |state: &mut State, input: &[u8], max_bytes| {
            let inflate = state.inflate.get_or_insert_with(|| flate2::Decompress::new(false));
            gzip(inflate, input, Output::new(&mut state.buffer, max_bytes))
        },
        Compression::Snappy => {
            |state: &mut State, input: &[u8], max_bytes| snappy(input, Output::new(&mut state.buffer, max_bytes))
        }
        Compression::Lz4 => {
            |state: &mut State, input: &[u8], max_bytes| lz4(input, Output::new(&mut state.buffer, max_bytes))
        }
        Compression::Zstd => |state: &mut State, input: &[u8], max_bytes| {
            zstd(state.zstd.get_or_insert_with(DCtx::create), input, Output::new(&mut state.buffer, max_bytes))
        },
    };
    let mut state = STATE.take().unwrap_or_default();
    let result = match decompress(&mut state, &batch.body, max_bytes) {
        Ok(len) => read(&state.buffer[..len]),
        Err(Fault::TooLarge) => Err(BatchError::DecompressedTooLarge { max_bytes }),
        Err(Fault::Invalid(cause)) => Err(BatchError::Decompression { compression, cause }),
    };
    if state.buffer.capacity() > KEPT_BUFFER_BYTES {
        state.buffer = Vec::new();
    }
    STATE.set(Some(state));
    result
}

enum Fault {
    TooLarge,
    Invalid(&'static str),
}

const CUT_SHORT: Fault = Fault::Invalid("it is cut short");
const DAMAGED: Fault = Fault::Invalid("a block is damaged");
const WRONG_CHECKSUM: &str = "a checksum or size in it is wrong";
const TRAILING_BYTES: &str = "bytes follow its end";

fn require(holds: bool, otherwise: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Invalid(otherwise)) }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Fault> {
    input.split_off(..len).ok_or(CUT_SHORT)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Fault> {
    take(input, N)?.try_into().map_err(|_| CUT_SHORT)
}

fn take_u32_le(input: &mut &[u8]) -> Result<u32, Fault> {
    take_array(input).map(u32::from_le_bytes)
}

/// The first `len` bytes of `buffer` are output. The rest is left from earlier batches, so it is zeroed only once.
struct Output<'a> {
    buffer: &'a mut Vec<u8>,
    len: usize,
    max_bytes: usize,
}

impl<'a> Output<'a> {
    fn new(buffer: &'a mut Vec<u8>, max_bytes: usize) -> Self {
        Self { buffer, len: 0, max_bytes }
    }

    fn allowance(&self) -> usize {
        self.max_bytes - self.len
    }

    /// Room for at least `wanted` more bytes, or for as many as the limit allows.
    fn room(&mut self, wanted: usize) -> &mut [u8] {
        let end = self.len + wanted.min(self.allowance());
        if end > self.buffer.len() {
            let size = end.checked_next_power_of_two().unwrap_or(end).min(self.max_bytes);
            self.buffer.reserve_exact(size - self.buffer.len());
            self.buffer.resize(size, 0);
        }
        let end = self.buffer.len().min(self.max_bytes);
        &mut self.buffer[self.len..end]
    }

    fn exact_room(&mut self, len: usize) -> Result<&mut [u8], Fault> {
        if len > self.allowance() { Err(Fault::TooLarge) } else { Ok(&mut self.room(len)[..len]) }
    }

    fn written(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

/// One gzip member (RFC 1952). librdkafka would not read a second.
fn gzip(inflate: &mut flate2::Decompress, mut input: &[u8], mut out: Output<'_>) -> Result<usize, Fault> {
    skip_gzip_header(&mut input)?;
    inflate.reset(false);
    loop {
        let (read_before, written_before) = (inflate.total_in(), inflate.total_out());
        // At the limit, one more byte tells an overlong stream from one that has only its end mark left.
        let mut overflow = [0];
        let room = if out.allowance() == 0 { &mut overflow } else { out.room(input.len().max(1)) };
        let status = inflate.decompress(input, room, FlushDecompress::None).map_err(|_| DAMAGED)?;
        let read = (inflate.total_in() - read_before) as usize;
        let written = (inflate.total_out() - written_before) as usize;
        if written > out.allowance() {
            return Err(Fault::TooLarge);
        }
        take(&mut input, read)?;
        out.len += written;
        if status == Status::StreamEnd {
            break;
        }
        if read == 0 && written == 0 {
            return Err(CUT_SHORT);
        }
    }
    require(take_u32_le(&mut input)? == crc_fast::crc32_iso_hdlc(out.written()), WRONG_CHECKSUM)?;
    require(take_u32_le(&mut input)? == out.len as u32, WRONG_CHECKSUM)?;
    require(input.is_empty(), TRAILING_BYTES)?;
    Ok(out.len)
}

fn skip_gzip_header(input: &mut &[u8]) -> Result<(), Fault> {
    const HEADER_CRC: u8 = 0x02;
    const EXTRA: u8 = 0x04;
    const NAME: u8 = 0x08;
    const COMMENT: u8 = 0x10;
    const RESERVED: u8 = 0xe0;

    let start = *input;
    let [id1, id2, method, flags, ..] = take_array::<10>(input)?;
    require([id1, id2, method] == [0x1f, 0x8b, 8] && flags & RESERVED == 0, "its header is not gzip's")?;
    if flags & EXTRA != 0 {
        let len = u16::from_le_bytes(take_array(input)?);
        take(input, len.into())?;
    }
    for text in [NAME, COMMENT] {
        if flags & text != 0 {
            take(input, input.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)? + 1)?;
        }
    }
    if flags & HEADER_CRC != 0 {
        let crc = crc_fast::crc32_iso_hdlc(&start[..start.len() - input.len()]);
        require(u16::from_le_bytes(take_array(input)?) == crc as u16, WRONG_CHECKSUM)?;
    }
    Ok(())
}

/// Blocks in xerial's framing, or one raw block.
fn snappy(input: &[u8], mut out: Output<'_>) -> Result<usize, Fault> {
    let Some(mut input) = input.strip_prefix(XERIAL_MAGIC) else {
        snappy_block(input, &mut out)?;
        return Ok(out.len);
    };
    take(&mut input, XERIAL_VERSIONS.len())?;
    while !input.is_empty() {
        let len = u32::from_be_bytes(take_array(&mut input)?);
        snappy_block(take(&mut input, len as usize)?, &mut out)?;
    }
    Ok(out.len)
}

fn snappy_block(block: &[u8], out: &mut Output<'_>) -> Result<(), Fault> {
    /// The densest element copies 64 bytes and takes 3.
    const MAX_RATIO: usize = 22;

    let len = snap::raw::decompress_len(block).map_err(|_| DAMAGED)?;
    require(len / MAX_RATIO <= block.len(), "a block declares more bytes than it can hold")?;
    out.len += snap::raw::Decoder::new().decompress(block, out.exact_room(len)?).map_err(|_| DAMAGED)?;
    Ok(())
}

/// One LZ4 frame, of the kinds that Kafka's Java client can read.
fn lz4(mut input: &[u8], mut out: Output<'_>) -> Result<usize, Fault> {
    const MAGIC: u32 = 0x184d_2204;
    const VERSION_1: u8 = 0x40;
    const INDEPENDENT_BLOCKS: u8 = 0x20;
    const BLOCK_CHECKSUMS: u8 = 0x10;
    const CONTENT_SIZE: u8 = 0x08;
    const CONTENT_CHECKSUM: u8 = 0x04;
    const OPTIONS: u8 = INDEPENDENT_BLOCKS | BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
    const STORED_BLOCK: u32 = 1 << 31;
    const MAX_RATIO: usize = 255;

    let input = &mut input;
    require(take_u32_le(input)? == MAGIC, "it is not an LZ4 frame")?;
    let descriptor = *input;
    let [flags, block_size] = take_array(input)?;
    require(flags & !OPTIONS == VERSION_1 && block_size & !0x30 == 0x40, "its frame has unsupported options")?;
    require(flags & INDEPENDENT_BLOCKS != 0, "its blocks are linked, and Kafka requires independent ones")?;
    let max_block_bytes = 1usize << (8 + 2 * (block_size >> 4));
    let content_size = if flags & CONTENT_SIZE != 0 { u64::from_le_bytes(take_array(input)?) } else { 0 };
    let descriptor_hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
    require(take_array(input)? == [(descriptor_hash >> 8) as u8], WRONG_CHECKSUM)?;

    while let word @ 1.. = take_u32_le(input)? {
        let block = take(input, (word & !STORED_BLOCK) as usize)?;
        require((1..=max_block_bytes).contains(&block.len()), "a block's size is out of range")?;
        if flags & BLOCK_CHECKSUMS != 0 {
            require(take_u32_le(input)? == XxHash32::oneshot(0, block), WRONG_CHECKSUM)?;
        }
        if word & STORED_BLOCK != 0 {
            out.exact_room(block.len())?.copy_from_slice(block);
            out.len += block.len();
            continue;
        }
        let most = max_block_bytes.min(block.len() * MAX_RATIO);
        let allowed = most.min(out.allowance());
        out.len += match lz4_flex::block::decompress_into(block, out.exact_room(allowed)?) {
            Ok(len) => len,
            Err(lz4_flex::block::DecompressError::OutputTooSmall { .. }) if allowed < most => {
                return Err(Fault::TooLarge);
            }
            Err(_) => return Err(DAMAGED),
        };
    }
    // To the reference library, a size of 0 means that it is unknown.
    require(content_size == 0 || content_size == out.len as u64, WRONG_CHECKSUM)?;
    if flags & CONTENT_CHECKSUM != 0 {
        require(take_u32_le(input)? == XxHash32::oneshot(0, out.written()), WRONG_CHECKSUM)?;
    }
    require(input.is_empty(), TRAILING_BYTES)?;
    Ok(out.len)
}

/// Zstandard frames. Decoding a frame in one call uses the output as its window, so a declared window costs nothing.
fn zstd(context: &mut DCtx<'_>, mut input: &[u8], mut out: Output<'_>) -> Result<usize, Fault> {
    let invalid = |code| Fault::Invalid(zstd_safe::get_error_name(code));
    while !input.is_empty() {
        let frame_bytes = zstd_safe::find_frame_compressed_size(input).map_err(invalid)?;
        let frame = take(&mut input, frame_bytes)?;
        check_zstd_window(frame)?;
        if zstd_safe::get_frame_content_size(frame).is_ok_and(|size| size > Some(out.allowance() as u64)) {
            return Err(Fault::TooLarge);
        }
        // Java clients declare no size, and others may lie: guess, and start over with more room if need be.
        let mut wanted = frame.len().saturating_mul(8);
        out.len += loop {
            let allowance = out.allowance();
            let room = out.room(wanted);
            match context.decompress(room, frame) {
                Ok(len) => break len,
                Err(code) if !zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => {
                    return Err(invalid(code));
                }
                Err(_) if room.len() == allowance => return Err(Fault::TooLarge),
                Err(_) => wanted = room.len().saturating_mul(4),
            }
        };
    }
    Ok(out.len)
}

/// Consumers that decode as a stream refuse windows over 128 MiB, so such a frame must not reach the log.
fn check_zstd_window(frame: &[u8]) -> Result<(), Fault> {
    const SINGLE_SEGMENT: u8 = 0x20;
    const WINDOW_OF_128_MIB: u8 = (27 - 10) << 3;

    match *frame {
        [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & SINGLE_SEGMENT == 0 => {
            require(window <= WINDOW_OF_128_MIB, "its window is larger than 128 MiB")
        }
        _ => Ok(()),
    }
}
