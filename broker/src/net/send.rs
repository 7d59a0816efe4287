//! Writes buffers and file ranges to a socket.

use std::io::{self, IoSlice};

use bytes::Bytes;
use rustix::net::SendFlags;
use taffrail_log::Slice;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Stream;

/// Below this, reading a range and sending it with its neighbours is cheaper than a `sendfile` of its own.
const MIN_SENDFILE_BYTES: usize = 8 << 10;
const MAX_GATHERED: usize = 128;
/// About the most that is read from files before it is sent.
const MAX_COPIED_BYTES: usize = 64 << 10;
/// A fast reader never fills its socket, so the thread's other connections get a turn after this much from files.
const BYTES_PER_TURN: usize = 256 << 10;

pub enum Chunk {
    Bytes(Bytes),
    File(Slice),
}

/// The memory that sending these takes for as long as the other side does not read.
pub(super) fn held_bytes(chunks: &[Chunk]) -> usize {
    let (in_memory, in_files) = chunks.iter().fold((0, 0), |(in_memory, in_files), chunk| match chunk {
        Chunk::Bytes(bytes) => (in_memory + bytes.len(), in_files),
        Chunk::File(slice) => (in_memory, in_files + slice.len),
    });
    // One piece that we have read, and one that is encrypted.
    in_memory + in_files.min(2 * MAX_COPIED_BYTES)
}

pub async fn send(stream: &Stream, chunks: impl IntoIterator<Item = Chunk>) -> io::Result<()> {
    let mut gathered = Gathered { stream, buffers: Vec::new(), copied_bytes: 0 };
    let mut turn = Turn::default();
    for chunk in chunks {
        let slice = match chunk {
            // After `MORE`, the kernel holds bytes back until further ones come.
            Chunk::Bytes(bytes) if bytes.is_empty() => continue,
            Chunk::Bytes(bytes) => {
                gathered.make_room().await?;
                gathered.buffers.push(bytes);
                continue;
            }
            Chunk::File(slice) => cached(slice).await?,
        };
        if let Some(socket) = stream.bare().filter(|_| slice.len >= MIN_SENDFILE_BYTES && slice.raw().is_some()) {
            gathered.send(SendFlags::MORE).await?;
            send_file(stream, socket, &slice, &mut turn).await?;
            continue;
        }
        for start in (0..slice.len).step_by(MAX_COPIED_BYTES) {
            gathered.make_room().await?;
            let piece = slice.read_part(start..slice.len.min(start + MAX_COPIED_BYTES))?;
            turn.spend(piece.len()).await;
            gathered.copied_bytes += piece.len();
            gathered.buffers.push(piece);
        }
    }
    gathered.send(SendFlags::empty()).await
}

#[derive(Default)]
struct Turn {
    spent_bytes: usize,
}

impl Turn {
    /// Called before the bytes are sent, so that nothing waits after the last of them.
    async fn spend(&mut self, bytes: usize) {
        self.spent_bytes += bytes;
        if self.spent_bytes > BYTES_PER_TURN {
            self.spent_bytes = bytes;
            tokio::task::yield_now().await;
        }
    }
}

/// Buffers that leave in one system call.
struct Gathered<'a> {
    stream: &'a Stream,
    buffers: Vec<Bytes>,
    copied_bytes: usize,
}

impl Gathered<'_> {
    async fn make_room(&mut self) -> io::Result<()> {
        let is_full = self.buffers.len() == MAX_GATHERED || self.copied_bytes >= MAX_COPIED_BYTES;
        if is_full { self.send(SendFlags::MORE).await } else { Ok(()) }
    }

    async fn send(&mut self, flags: SendFlags) -> io::Result<()> {
        let mut slices: Vec<IoSlice> = self.buffers.iter().map(|bytes| IoSlice::new(bytes)).collect();
        self.stream.write_all(&mut slices, flags).await?;
        self.buffers.clear();
        self.copied_bytes = 0;
        Ok(())
    }
}

/// `sendfile` blocks on cold pages, whatever the socket's mode: another thread brings them in first.
async fn cached(slice: Slice) -> io::Result<Slice> {
    if slice.is_cached() {
        return Ok(slice);
    }
    tokio::task::spawn_blocking(move || slice.warm().map(|()| slice)).await?
}

async fn send_file(stream: &Stream, socket: &TcpStream, slice: &Slice, turn: &mut Turn) -> io::Result<()> {
    let (file, mut position) = slice.raw().ok_or(io::ErrorKind::Unsupported)?;
    let mut unsent = slice.len;
    while unsent > 0 {
        let piece = unsent.min(BYTES_PER_TURN);
        turn.spend(piece).await;
        // A slow reader can keep a range waiting while the log is cut and written again.
        let write = || match slice.is_truncated() {
            true => Ok(0),
            false => Ok(rustix::fs::sendfile(socket, file, Some(&mut position), piece)?),
        };
        match socket.async_io(Interest::WRITABLE, write).await? {
            0 => return Err(io::Error::other("a segment was truncated while it was being sent")),
            sent => unsent -= stream.count(sent),
        }
    }
    Ok(())
}
